//! Whether and when to send a failed request again.

use std::time::Duration;

use http::Method;

use crate::Moment;

/// Whether sending a request twice has the effect of sending it once (RFC 9110 9.2.2).
pub fn is_idempotent(method: &Method) -> bool {
    method.is_idempotent() || method == "QUERY"
}

/// The settings that govern retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// Attempts after the first.
    pub max_retries: u32,
    /// The first backoff, doubled for each retry.
    pub backoff: Duration,
    /// The longest single wait.
    pub max_backoff: Duration,
    /// The longest total of the waits between attempts.
    pub max_elapsed: Option<Duration>,
}

/// A failed attempt that is safe to repeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setback {
    /// The wait that the server named.
    pub named_wait: Option<Duration>,
    /// The budget is on hold for the named wait, so the queue does the waiting.
    pub held: bool,
    /// It does not use up a retry.
    pub free: bool,
    /// The wait that the host's [`RetryBudget`] asks for.
    pub budget_wait: Duration,
    /// What is left of the request's deadline.
    pub time_left: Option<Duration>,
}

/// Why a request is not tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// `max_retries` is used up.
    Retries,
    /// The server named this wait, past `max_backoff`.
    WaitTooLong(Duration),
    /// The host's retry budget would not allow it within `max_backoff`.
    Budget,
    /// The waits would pass `max_elapsed`.
    Elapsed,
    /// The wait would pass the deadline.
    Deadline,
}

/// One request's retries so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    used: u32,
    waited: Duration,
    /// The part of `waited` that the queue has still to do.
    owed: Duration,
}

impl Retries {
    /// The longest hold or outage that the request will still sit out.
    pub fn patience(&self, policy: &RetryPolicy) -> Duration {
        policy.max_elapsed.map_or(policy.max_backoff, |most| {
            most.saturating_sub(self.waited - self.owed).min(policy.max_backoff)
        })
    }

    /// How long to sleep before queueing again. `chance` is a random number from 0 up to 1.
    pub fn next(&mut self, policy: &RetryPolicy, setback: &Setback, chance: f64) -> Result<Duration, GiveUp> {
        if !setback.free && self.used >= policy.max_retries {
            return Err(GiveUp::Retries);
        }
        let wait = match setback.named_wait {
            Some(named) if named > policy.max_backoff => return Err(GiveUp::WaitTooLong(named)),
            Some(named) if setback.held => named,
            Some(named) => (named + spread(named, chance)).min(policy.max_backoff),
            None => self.backoff(policy, chance),
        };
        if setback.budget_wait > policy.max_backoff {
            return Err(GiveUp::Budget);
        }
        let wait = wait.max(setback.budget_wait);
        if policy.max_elapsed.is_some_and(|most| self.waited.saturating_add(wait) > most) {
            return Err(GiveUp::Elapsed);
        }
        if setback.time_left.is_some_and(|left| wait >= left) {
            return Err(GiveUp::Deadline);
        }
        self.used += u32::from(!setback.free);
        self.waited = self.waited.saturating_add(wait);
        self.owed = if setback.held { wait } else { Duration::ZERO };
        Ok(wait - self.owed)
    }

    /// From a half to the whole of `backoff × 2^retries`, which is capped at `max_backoff`.
    fn backoff(&self, policy: &RetryPolicy, chance: f64) -> Duration {
        let whole = policy.backoff.saturating_mul(2u32.saturating_pow(self.used)).min(policy.max_backoff);
        whole - (whole / 2).mul_f64(chance)
    }
}

/// A little extra after a named wait, so that clients who share nothing do not all return together.
pub fn spread(wait: Duration, chance: f64) -> Duration {
    (wait / 10).min(Duration::from_millis(200)).mul_f64(chance)
}

/// Retries that a host may be sent with no success to pay for them.
const SAVED_RETRIES: f64 = 300.0;

/// With a fifth of attempts failing, retries need a quarter; half leaves room for bad luck.
const RETRIES_FOR_A_SUCCESS: f64 = 0.5;

/// Retries a second that go on even when nothing succeeds.
const TRICKLE: f64 = 10.0;

/// Keeps the retries to one host in proportion to its successes. When it runs dry, retries are spread out
/// rather than dropped, so a storm stops and nothing is lost.
#[derive(Debug, Default)]
pub struct RetryBudget {
    spent: f64,
    at: Moment,
}

impl RetryBudget {
    /// Notes a success.
    pub fn deposit(&mut self) {
        self.spent = (self.spent - RETRIES_FOR_A_SUCCESS).max(0.0);
    }

    /// How long one more retry would have to wait.
    pub fn wait(&self, now: Moment) -> Duration {
        Duration::from_secs_f64((self.spent_at(now) + 1.0 - SAVED_RETRIES).max(0.0) / TRICKLE)
    }

    /// Notes a retry.
    pub fn withdraw(&mut self, now: Moment) {
        *self = Self { spent: self.spent_at(now) + 1.0, at: now };
    }

    fn spent_at(&self, now: Moment) -> f64 {
        (self.spent - now.since(self.at).as_secs_f64() * TRICKLE).max(0.0)
    }
}
