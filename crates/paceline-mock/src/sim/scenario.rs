//! Describing a run. Times are seconds from its start.

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;
use paceline_core::budget::{Limits, Record};

use super::paced::Paced;
use super::peers::Workers;
use super::{Outcome, events};
use crate::{Dialect, Gate, Limit};

/// How the clients decide when to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// One budget that all of them share, and a breaker each.
    Paceline,
    /// No pacing. A worker that is refused obeys `Retry-After`, or else sleeps for up to 1 s, doubling to 20 s.
    Backoff,
    /// The same workers behind the client-side rate limiter of the AWS SDKs' adaptive retry mode.
    AwsAdaptive,
}

/// A time in which the server answers every request with one status.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub during: Range<Duration>,
    pub status: StatusCode,
    pub names_wait: bool,
}

/// A server, the network to it, and the clients that call it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    pub(super) gate: Gate,
    pub(super) dialect: Dialect,
    pub(super) refusal: StatusCode,
    pub(super) penalty: Duration,
    pub(super) noise: f64,
    pub(super) outages: Vec<Outage>,
    pub(super) strangers: f64,
    pub(super) skew: f64,
    pub(super) latency: Range<f64>,
    pub(super) jitter: f64,
    pub(super) clients: usize,
    pub(super) limits: Limits,
    pub(super) work: Option<Vec<Duration>>,
    pub(super) length: Duration,
    pub(super) seed: u64,
}

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).expect("a status has three digits")
}

impl Scenario {
    /// One client with endless work and no settings, for a minute, against a server that refuses past
    /// `limit` with a bare 429. Replies take 20 to 40 ms, requests arrive up to 3 ms unevenly, and timers
    /// fire up to 2 ms late.
    pub fn new(limit: Limit) -> Self {
        Self {
            gate: Gate::default().with(limit),
            dialect: Dialect::Silent,
            refusal: StatusCode::TOO_MANY_REQUESTS,
            penalty: Duration::ZERO,
            noise: 0.0,
            outages: Vec::new(),
            strangers: 0.0,
            skew: 0.0,
            latency: 0.02..0.04,
            jitter: 0.003,
            clients: 1,
            limits: Limits::default(),
            work: None,
            length: Duration::from_secs(60),
            seed: 1,
        }
    }

    /// Adds a second limit.
    pub fn and(self, limit: Limit) -> Self {
        Self { gate: self.gate.with(limit), ..self }
    }

    /// How the server speaks of its limits.
    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// The status of a refusal.
    pub fn refusing_with(self, code: u16) -> Self {
        Self { refusal: status(code), ..self }
    }

    /// Going over the limit blocks the client for `seconds`.
    pub fn penalty(self, seconds: f64) -> Self {
        Self { penalty: Duration::from_secs_f64(seconds), ..self }
    }

    /// A `share` of the requests within the limit get the refusal's status anyway, at random.
    pub fn noise(self, share: f64) -> Self {
        Self { noise: share, ..self }
    }

    /// Everything gets a bare `code` `during` this time.
    pub fn outage(self, during: Range<f64>, code: u16) -> Self {
        self.interrupted(during, status(code), false)
    }

    /// Everything gets 429, with the time left as `Retry-After`, `during` this time.
    pub fn blocked(self, during: Range<f64>) -> Self {
        self.interrupted(during, StatusCode::TOO_MANY_REQUESTS, true)
    }

    fn interrupted(mut self, during: Range<f64>, status: StatusCode, names_wait: bool) -> Self {
        let during = Duration::from_secs_f64(during.start)..Duration::from_secs_f64(during.end);
        self.outages.push(Outage { during, status, names_wait });
        self
    }

    /// Others spend `per_second` of the same limit, evenly, without sharing our budget.
    pub fn strangers(self, per_second: f64) -> Self {
        Self { strangers: per_second, ..self }
    }

    /// The server's wall clock is this far ahead of the clients', or behind if negative.
    pub fn skew(self, seconds: f64) -> Self {
        Self { skew: seconds, ..self }
    }

    /// The time from a request's arrival to its reply's.
    pub fn latency(self, seconds: Range<f64>) -> Self {
        Self { latency: seconds, ..self }
    }

    /// A request arrives up to this long after it is sent.
    pub fn jitter(self, seconds: f64) -> Self {
        Self { jitter: seconds, ..self }
    }

    /// How many processes share the work.
    pub fn clients(self, clients: usize) -> Self {
        Self { clients, ..self }
    }

    /// Paceline's `rate` setting. Panics if it is not one.
    pub fn stating(self, rate: &str) -> Self {
        self.limits(Limits::new(rate.parse().expect("a valid rate"), 1).expect("valid limits"))
    }

    /// All of Paceline's limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// One request becomes ready at each of these times, which are in order, in place of endless work.
    pub fn work(self, ready: impl IntoIterator<Item = f64>) -> Self {
        Self { work: Some(ready.into_iter().map(Duration::from_secs_f64).collect()), ..self }
    }

    /// When the run is cut off.
    pub fn lasting(self, seconds: f64) -> Self {
        Self { length: Duration::from_secs_f64(seconds), ..self }
    }

    /// The seed of every random draw.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs it from a fresh start. Panics if the clients spin without time passing.
    pub fn run(&self, strategy: Strategy) -> Outcome {
        match strategy {
            Strategy::Paceline => self.resume(&mut Record::default()),
            Strategy::Backoff => events::run(self, &mut Workers::new(self, false)),
            Strategy::AwsAdaptive => events::run(self, &mut Workers::new(self, true)),
        }
    }

    /// Runs Paceline on `record`, starting a day after its last send, and leaves in it what was learned.
    pub fn resume(&self, record: &mut Record) -> Outcome {
        events::run(self, &mut Paced::new(self, record))
    }
}
