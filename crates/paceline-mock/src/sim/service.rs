//! The simulated server.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use paceline_core::reading::{Reader, Reading, Reply};

use super::{Fate, Scenario};
use crate::{Dialect, Gate};

/// The wall clock at the start of a run, in seconds. It is off the whole second, as a real one would be.
const EPOCH: f64 = 1_800_000_000.37;

/// A reply, already read.
pub(super) struct Response {
    pub status: StatusCode,
    pub reading: Reading,
}

pub(super) struct Service<'a> {
    scenario: &'a Scenario,
    gate: Gate,
    reader: Reader,
    penalised_until: Duration,
    strangers_sent: f64,
    strangers_served: usize,
}

impl<'a> Service<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            gate: scenario.gate.clone(),
            reader: Reader::default(),
            penalised_until: Duration::ZERO,
            strangers_sent: 0.0,
            strangers_served: 0,
        }
    }

    pub(super) fn receive(&mut self, now: Duration, chance: f64) -> (Fate, Response) {
        let (fate, status, headers) = self.answer(now, chance);
        let reply = Reply { method: &Method::GET, status, headers: &headers, body: &[] };
        (fate, Response { status, reading: self.reader.read(&reply, || wall(now, 0.0)) })
    }

    fn answer(&mut self, now: Duration, chance: f64) -> (Fate, StatusCode, HeaderMap) {
        let scenario = self.scenario;
        if let Some(outage) = scenario.outages.iter().find(|outage| outage.during.contains(&now)) {
            return (Fate::Failed, outage.status, retry_after(outage.names_wait, outage.during.end - now));
        }
        self.serve_strangers(now);
        if now >= self.penalised_until {
            let ruling = self.gate.arrive(now);
            let say = |it| scenario.dialect.headers(&it, ruling.refused, wall(now, scenario.skew));
            let headers = ruling.standing.map(say).unwrap_or_default();
            match ruling.refused {
                false if chance < scenario.noise => return (Fate::Unlucky, scenario.refusal, headers),
                false => return (Fate::Served, StatusCode::OK, headers),
                true if scenario.penalty.is_zero() => return (Fate::Refused, scenario.refusal, headers),
                true => self.penalised_until = now + scenario.penalty,
            }
        }
        let headers = retry_after(scenario.dialect != Dialect::Silent, self.penalised_until - now);
        (Fate::Refused, scenario.refusal, headers)
    }

    fn serve_strangers(&mut self, now: Duration) {
        while self.strangers_sent + 1.0 < now.as_secs_f64() * self.scenario.strangers {
            self.strangers_sent += 1.0;
            let at = Duration::from_secs_f64(self.strangers_sent / self.scenario.strangers).min(now);
            self.strangers_served += usize::from(!self.gate.arrive(at).refused);
        }
    }

    /// How many requests a client that knew everything could have had admitted.
    pub(super) fn most_possible(mut self) -> usize {
        let scenario = self.scenario;
        self.serve_strangers(scenario.length);
        let (mut gate, mut now, mut count) = (scenario.gate.clone(), Duration::ZERO, 0_usize);
        while now < scenario.length {
            if let Some(outage) = scenario.outages.iter().find(|outage| outage.during.contains(&now)) {
                now = outage.during.end;
                continue;
            }
            match gate.standing(now) {
                Some(standing) if standing.remaining == 0 => {
                    now += standing.more_in.max(Duration::from_micros(1))
                }
                _ => count += usize::from(!gate.arrive(now).refused),
            }
        }
        count.saturating_sub(self.strangers_served)
    }
}

fn wall(now: Duration, skew: f64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs_f64(EPOCH + skew) + now
}

fn retry_after(named: bool, wait: Duration) -> HeaderMap {
    named.then(|| (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into())).into_iter().collect()
}
