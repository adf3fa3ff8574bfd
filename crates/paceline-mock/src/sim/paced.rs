//! Paceline's clients: the real budget and breaker, with nothing else of the engine.

use std::time::Duration;

use paceline_core::Moment;
use paceline_core::breaker::{Breaker, Gate, Health, Pass, Trail};
use paceline_core::budget::{Admission, Ask, Budget, Cost, Limits, Permit, Record, Report, Turn};
use paceline_core::reading::Verdict;

use super::Scenario;
use super::events::{Decision, Senders};
use super::service::Response;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Paced<'a> {
    record: &'a mut Record,
    limits: &'a Limits,
    start: Moment,
    clients: Vec<(Turn, Breaker)>,
}

impl<'a> Paced<'a> {
    pub(super) fn new(scenario: &'a Scenario, record: &'a mut Record) -> Self {
        let clients = (0..scenario.clients).map(|_| Default::default()).collect();
        Self { start: record.last_send() + DAY, record, limits: &scenario.limits, clients }
    }
}

impl Senders for Paced<'_> {
    type Ticket = (Permit, Pass, Moment);

    fn count(&self) -> usize {
        self.clients.len()
    }

    fn ask(&mut self, now: Duration, sender: usize) -> Decision<Self::Ticket> {
        let (now, (turn, breaker)) = (self.start + now, &mut self.clients[sender]);
        if let Gate::Shut { probe_in, .. } = breaker.gate(now) {
            return probe_in.map_or(Decision::AwaitReply, Decision::Sleep);
        }
        let ask = Ask {
            limits: self.limits,
            cost: &Cost::ONE,
            bypass: false,
            tracked: true,
            prepared: true,
            turn: Some(std::mem::take(turn)),
        };
        match Budget::new(self.record, None).admit(now, &ask).expect("one client's windows fit") {
            Admission::Go(permit) => Decision::Send((permit, breaker.pass(now), now)),
            Admission::Wait(wait) => {
                *turn = wait.turn;
                Decision::Sleep(wait.duration)
            }
        }
    }

    fn hear(&mut self, now: Duration, sender: usize, (permit, pass, sent): Self::Ticket, response: Response) {
        let (now, Response { status, reading }) = (self.start + now, response);
        let health = match reading.verdict {
            Verdict::Throttled => Health::Unknown,
            Verdict::Retry => Health::Unavailable,
            _ => Health::Working,
        };
        self.clients[sender].1.on_result(now, pass, health, &mut Trail::default());
        let report = Report { permit, cost: Cost::ONE, latency: now.since(sent), status, reading };
        let mut budget = Budget::new(self.record, None);
        budget.settle(now, self.limits, &report);
        budget.end(permit.lease);
    }
}
