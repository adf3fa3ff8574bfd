//! Pretend time: a queue of events, and a clock that jumps to the next.

use std::collections::BTreeMap;
use std::time::Duration;

use super::service::{Response, Service};
use super::{Outcome, Scenario};

/// Far more than any scenario needs, so that a livelock fails instead of hanging.
const MOST_STEPS: u64 = 50_000_000;

/// Timers fire up to this many seconds late.
const TIMER_LATENESS: f64 = 0.002;

pub(super) enum Decision<T> {
    Send(T),
    Sleep(Duration),
    /// Ask again after this sender's next reply.
    AwaitReply,
}

/// The clients of a run: some senders, each of which asks for one request at a time.
pub(super) trait Senders {
    /// What is kept of a request until its reply.
    type Ticket;

    fn count(&self) -> usize;
    fn ask(&mut self, now: Duration, sender: usize) -> Decision<Self::Ticket>;
    fn hear(&mut self, now: Duration, sender: usize, ticket: Self::Ticket, response: Response);
}

enum Event<T> {
    Wake,
    Arrive(T),
    Reply(T, Response),
}

/// An event's time, and then its order of scheduling.
type Due = (Duration, u64);

struct Run<'a, S: Senders> {
    scenario: &'a Scenario,
    senders: &'a mut S,
    events: BTreeMap<Due, (usize, Event<S::Ticket>)>,
    scheduled: u64,
    asleep: Vec<bool>,
    /// Pieces of work that are done or in flight.
    taken: usize,
    chance: fastrand::Rng,
}

pub(super) fn run<S: Senders>(scenario: &Scenario, senders: &mut S) -> Outcome {
    let asleep = vec![false; senders.count()];
    let chance = fastrand::Rng::with_seed(scenario.seed);
    let mut run = Run { scenario, senders, events: BTreeMap::new(), scheduled: 0, asleep, taken: 0, chance };
    let (mut service, mut arrivals) = (Service::new(scenario), Vec::new());
    (0..run.asleep.len()).for_each(|sender| run.send_all(Duration::ZERO, sender));

    while let Some(((now, _), (sender, event))) = run.events.pop_first()
        && now < scenario.length
    {
        match event {
            Event::Wake => run.asleep[sender] = false,
            Event::Arrive(ticket) => {
                let (fate, response) = service.receive(now, run.chance.f64());
                arrivals.push((now, fate));
                let latency = &scenario.latency;
                let spread = latency.end - latency.start;
                let at = now + Duration::from_secs_f64(latency.start);
                run.schedule(at, spread, sender, Event::Reply(ticket, response));
                continue;
            }
            Event::Reply(ticket, response) => {
                run.taken -= usize::from(!response.status.is_success());
                run.senders.hear(now, sender, ticket, response);
            }
        }
        run.send_all(now, sender);
    }
    Outcome { arrivals, most_possible: service.most_possible() }
}

impl<S: Senders> Run<'_, S> {
    /// Schedules `event` up to `spread` seconds after `at`.
    fn schedule(&mut self, at: Duration, spread: f64, sender: usize, event: Event<S::Ticket>) {
        self.scheduled += 1;
        assert!(self.scheduled < MOST_STEPS, "the simulation is not getting anywhere");
        let at = at + Duration::from_secs_f64(spread * self.chance.f64());
        self.events.insert((at, self.scheduled), (sender, event));
    }

    fn send_all(&mut self, now: Duration, sender: usize) {
        while !self.asleep[sender] {
            let decision = match self.scenario.work.as_ref().map(|work| work.get(self.taken)) {
                Some(None) => return,
                Some(Some(&ready)) if ready > now => Decision::Sleep(ready - now),
                _ => self.senders.ask(now, sender),
            };
            match decision {
                Decision::Send(ticket) => {
                    self.taken += 1;
                    self.schedule(now, self.scenario.jitter, sender, Event::Arrive(ticket));
                }
                Decision::Sleep(wait) => {
                    self.asleep[sender] = true;
                    self.schedule(now + wait, TIMER_LATENESS, sender, Event::Wake);
                }
                Decision::AwaitReply => return,
            }
        }
    }
}
