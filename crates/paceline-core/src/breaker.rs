//! Leaving a failing host alone, and finding out promptly when it is back.

use std::time::Duration;

use crate::Moment;

/// Failures in a row that open the breaker.
const FAILURES_TO_OPEN: u32 = 5;

/// A host that fails a fifth of its requests at random would reach that once in 3,000. So a host must fail
/// for twice as long as it has ever done by chance, up to this.
const MOST_FAILURES_TO_OPEN: u32 = 10;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A host that answers with errors of its own making may only dislike the requests at hand, and long pauses
/// would then drag out the end of a job.
const LONGEST_PAUSE_AFTER_ERRORS: Duration = Duration::from_secs(1);

/// What one attempt says about its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It answered the request, if only to say no.
    Working,
    /// Nothing either way: a refusal, a cancelled attempt, a stale connection.
    Unknown,
    /// It could not be reached, did not answer, or said that it is unavailable.
    Unavailable,
    /// It answered with a passing error.
    Erring,
}

/// Whether a request may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// It may.
    Open,
    /// It may, as the one probe.
    Probe,
    /// It may not.
    Shut {
        /// The time until the next probe; `None` while one is out.
        probe_in: Option<Duration>,
        /// How long the host has been failing.
        outage: Duration,
    },
}

/// Marks an attempt, so that the breaker can tell a probe, and replies from before it opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    generation: u64,
    probe: bool,
    started: Moment,
}

impl Pass {
    /// Whether this attempt is the probe of an open breaker.
    pub fn is_probe(&self) -> bool {
        self.probe
    }
}

/// What the breaker remembers about one request's earlier failures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trail {
    /// The host's successes when this request first failed.
    successes: Option<u64>,
}

/// One host's breaker.
#[derive(Debug, Default)]
pub struct Breaker {
    generation: u64,
    successes: u64,
    failures: u32,
    /// The longest run of failures that has ended without opening the breaker.
    longest_by_chance: u32,
    /// Different requests among the failures.
    victims: u32,
    failing_since: Moment,
    next_probe: Option<Moment>,
    probing: bool,
    probes: u64,
}

impl Breaker {
    /// Whether requests are being held back.
    pub fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether so many different requests have failed that the host, not the request, must be at fault.
    pub fn is_outage(&self) -> bool {
        self.is_open() && self.victims >= FAILURES_TO_OPEN
    }

    /// How many attempts have found the host working.
    pub fn successes(&self) -> u64 {
        self.successes
    }

    /// How far back in the queue the next probe should be taken from, as a share of its length; `None` when
    /// no probe is needed. Sampling the whole queue gets past a run of requests that fail for their own reasons.
    pub fn probe_position(&self) -> Option<f64> {
        const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
        self.is_open().then(|| (self.probes as f64 * GOLDEN_RATIO).fract())
    }

    /// Whether a request may go at `now`.
    pub fn gate(&self, now: Moment) -> Gate {
        let Some(due) = self.next_probe else { return Gate::Open };
        if !self.probing && now >= due {
            return Gate::Probe;
        }
        Gate::Shut {
            probe_in: (!self.probing).then(|| due.since(now)),
            outage: now.since(self.failing_since),
        }
    }

    /// Starts an attempt that [`Self::gate`] allowed. Its pass must come back through [`Self::on_result`].
    pub fn pass(&mut self, now: Moment) -> Pass {
        self.probing = self.is_open();
        Pass { generation: self.generation, probe: self.probing, started: now }
    }

    /// Takes in how an attempt ended.
    pub fn on_result(&mut self, now: Moment, pass: Pass, health: Health, trail: &mut Trail) {
        if pass.generation != self.generation {
            return;
        }
        if pass.probe {
            self.probing = false;
        }
        match health {
            Health::Unknown => {}
            Health::Working => {
                if !self.is_open() {
                    self.longest_by_chance = self.longest_by_chance.max(self.failures);
                }
                (self.successes, self.failures, self.victims) = (self.successes + 1, 0, 0);
                self.next_probe = None;
            }
            Health::Unavailable | Health::Erring => self.on_failure(now, pass, health, trail),
        }
    }

    fn on_failure(&mut self, now: Moment, pass: Pass, health: Health, trail: &mut Trail) {
        let first = trail.successes.is_none();
        // A request that goes on failing while others succeed says nothing about the host.
        if *trail.successes.get_or_insert(self.successes) != self.successes && !pass.probe {
            return;
        }
        if self.failures == 0 {
            self.failing_since = pass.started;
        }
        self.failures = self.failures.saturating_add(1);
        self.victims = self.victims.saturating_add(first.into());
        if self.failures < (2 * self.longest_by_chance + 1).clamp(FAILURES_TO_OPEN, MOST_FAILURES_TO_OPEN) {
            return;
        }
        self.probes += 1;
        if !self.is_open() {
            self.generation += 1;
        }
        let longest = if health == Health::Erring { LONGEST_PAUSE_AFTER_ERRORS } else { LONGEST_PAUSE };
        // Recovery is noticed within a quarter of the outage's length.
        self.next_probe = Some(now + (now.since(self.failing_since) / 4).clamp(SHORTEST_PAUSE, longest));
    }
}
