//! What other clients do, for comparison: a pool of workers that back off, with or without the rate
//! limiter of the AWS SDKs' adaptive mode. Both take any failure for a refusal, and never give up.

use std::time::Duration;

use super::Scenario;
use super::events::{Decision, Senders};
use super::service::{Response, Service};

const FEWEST_WORKERS: usize = 4;
const LONGEST_BACKOFF: f64 = 20.0;

#[derive(Clone, Copy, Default)]
struct Worker {
    busy: bool,
    failures: i32,
    resumes: f64,
}

pub(super) struct Workers {
    workers: Vec<Worker>,
    /// One for each process, or none.
    limiters: Vec<Adaptive>,
    chance: fastrand::Rng,
}

impl Workers {
    /// Twice as many workers as the limit needs: a pool sized by someone who roughly knows it.
    pub(super) fn new(scenario: &Scenario, adaptive: bool) -> Self {
        let rate = Service::new(scenario).most_possible() as f64 / scenario.length.as_secs_f64();
        let needed = rate * (scenario.latency.start + scenario.latency.end + scenario.jitter);
        let count = (needed.ceil() as usize).max(FEWEST_WORKERS).max(scenario.clients);
        Self {
            workers: vec![Worker::default(); count],
            limiters: vec![Adaptive::default(); if adaptive { scenario.clients } else { 0 }],
            chance: fastrand::Rng::with_seed(scenario.seed),
        }
    }

    fn limiter(&mut self, worker: usize) -> Option<&mut Adaptive> {
        let process = worker.checked_rem(self.limiters.len())?;
        self.limiters.get_mut(process)
    }
}

impl Senders for Workers {
    type Ticket = ();

    fn count(&self) -> usize {
        self.workers.len()
    }

    fn ask(&mut self, now: Duration, sender: usize) -> Decision<()> {
        let (now, worker) = (now.as_secs_f64(), self.workers[sender]);
        if worker.busy {
            return Decision::AwaitReply;
        }
        let wait = match self.limiter(sender) {
            Some(limiter) if worker.resumes <= now => limiter.take(now),
            _ => worker.resumes - now,
        };
        if wait > 0.0 {
            return Decision::Sleep(Duration::from_secs_f64(wait));
        }
        self.workers[sender].busy = true;
        Decision::Send(())
    }

    fn hear(&mut self, now: Duration, sender: usize, (): (), response: Response) {
        let (now, refused) = (now.as_secs_f64(), !response.status.is_success());
        if let Some(limiter) = self.limiter(sender) {
            limiter.hear(now, refused);
        }
        let failures = self.workers[sender].failures;
        let backoff = self.chance.f64() * 2_f64.powi(failures).min(LONGEST_BACKOFF);
        let resumes = now + response.reading.wait.map_or(backoff, |wait| wait.as_secs_f64());
        self.workers[sender] =
            if refused { Worker { busy: false, failures: failures + 1, resumes } } else { Worker::default() };
    }
}

/// A token bucket whose rate follows CUBIC from the first refusal on, with botocore's constants.
#[derive(Clone, Copy, Default)]
struct Adaptive {
    /// Zero until the first refusal.
    rate: f64,
    tokens: f64,
    filled_at: f64,
    /// The rate at the last refusal, and its time.
    peak: f64,
    refused_at: f64,
    measured: f64,
    replies: f64,
    measured_at: f64,
}

impl Adaptive {
    const CUT: f64 = 0.7;
    const SCALE: f64 = 0.4;
    const SLOWEST: f64 = 0.5;
    const SMOOTHING: f64 = 0.8;
    const SLICE: f64 = 0.5;

    /// Takes a token, or returns how long until there is one.
    fn take(&mut self, now: f64) -> f64 {
        if self.rate == 0.0 {
            return 0.0;
        }
        self.fill(now);
        let wait = (1.0 - self.tokens) / self.rate;
        self.tokens -= f64::from(wait <= 0.0);
        wait
    }

    fn fill(&mut self, now: f64) {
        self.tokens = (self.tokens + (now - self.filled_at) * self.rate).min(self.rate.max(1.0));
        self.filled_at = now;
    }

    fn hear(&mut self, now: f64, refused: bool) {
        self.replies += 1.0;
        let slice = (now / Self::SLICE).floor() * Self::SLICE;
        if slice > self.measured_at {
            let latest = self.replies / (slice - self.measured_at);
            self.measured += (latest - self.measured) * Self::SMOOTHING;
            (self.replies, self.measured_at) = (0.0, slice);
        }
        let wanted = if refused {
            self.peak = if self.rate > 0.0 { self.rate.min(self.measured) } else { self.measured };
            self.refused_at = now;
            self.peak * Self::CUT
        } else if self.rate > 0.0 {
            let regained_after = (self.peak * (1.0 - Self::CUT) / Self::SCALE).cbrt();
            Self::SCALE * (now - self.refused_at - regained_after).powi(3) + self.peak
        } else {
            return;
        };
        self.fill(now);
        self.rate = wanted.min(2.0 * self.measured).max(Self::SLOWEST);
    }
}
