//! An origin's breaker and retry budget.
//!
//! Both are the client's own and not in the store: one machine's bad network must not stop the others.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::Moment;
use paceline_core::breaker::{self, Breaker, Gate, Pass, Trail};
use paceline_core::retry::RetryBudget;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Blocked, Patience, after};

/// A host that has never answered is more likely mistyped than briefly down.
const PATIENCE_WITH_A_STRANGER: Duration = Duration::from_secs(15);

pub(crate) struct Health {
    born: Instant,
    state: Mutex<State>,
    probe_ended: Notify,
}

#[derive(Default)]
struct State {
    breaker: Breaker,
    retries: RetryBudget,
    has_answered: bool,
    last_failure: Arc<str>,
}

impl Default for Health {
    fn default() -> Self {
        Self { born: Instant::now(), state: Mutex::default(), probe_ended: Notify::new() }
    }
}

/// What the host's record means for a request that has just failed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub successes: u64,
    pub is_outage: bool,
}

impl Health {
    fn moment(&self, now: Instant) -> Moment {
        Moment::from_nanos(1) + (now - self.born)
    }

    /// Leave to make an attempt, unless the breaker is shut.
    pub(crate) fn clear(&self, now: Instant) -> Option<Clearance<'_>> {
        let (now, mut state) = (self.moment(now), self.state.lock());
        let is_shut = matches!(state.breaker.gate(now), Gate::Shut { .. });
        (!is_shut).then(|| Clearance { health: self, pass: Some(state.breaker.pass(now)) })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().breaker.is_open()
    }

    pub(crate) fn probe_position(&self) -> Option<f64> {
        self.state.lock().breaker.probe_position()
    }

    /// Whether the breaker would let a request go. If not, this first waits until that may have changed.
    pub(crate) async fn wait(&self, patience: &Patience) -> Result<bool, Blocked> {
        let mut probe_ended = pin!(self.probe_ended.notified());
        probe_ended.as_mut().enable();
        let now = Instant::now();
        let (gate, has_answered, cause) = {
            let state = self.state.lock();
            (state.breaker.gate(self.moment(now)), state.has_answered, state.last_failure.clone())
        };
        let Gate::Shut { probe_in, outage } = gate else { return Ok(true) };
        let longest = if has_answered {
            patience.longest_pause
        } else {
            patience.longest_pause.min(PATIENCE_WITH_A_STRANGER)
        };
        let given_up = Blocked::Outage { lasted: outage, probe_in: probe_in.unwrap_or_default(), cause };
        // While a probe is out, the host may well be back, so its answer is worth waiting for.
        let until = match probe_in {
            Some(wait) if outage >= longest || patience.passed_by(now, wait).is_some() => {
                return Err(given_up);
            }
            Some(wait) => Some(after(now, wait.min(longest - outage))),
            None if patience.passed_by(now, Duration::from_nanos(1)).is_some() => return Err(given_up),
            None => patience.end().map(|(end, _)| end),
        };
        match until {
            Some(until) => _ = timeout_at(until, probe_ended).await,
            None => probe_ended.await,
        }
        Ok(false)
    }

    /// Takes in what an attempt found. A dial that failed while the breaker was shut has no clearance.
    pub(crate) fn note(
        &self,
        clearance: Option<Clearance<'_>>,
        now: Instant,
        found: breaker::Health,
        answered: bool,
        trail: &mut Trail,
    ) -> Standing {
        let pass = clearance.and_then(|mut clearance| clearance.pass.take());
        let mut state = self.state.lock();
        if let Some(pass) = pass {
            state.breaker.on_result(self.moment(now), pass, found, trail);
        }
        state.has_answered |= answered;
        if found == breaker::Health::Working {
            state.retries.deposit();
        }
        let was_probe = pass.is_some_and(|pass| pass.is_probe());
        let standing =
            Standing { successes: state.breaker.successes(), is_outage: state.breaker.is_outage() };
        drop(state);
        if was_probe {
            self.probe_ended.notify_waiters();
        }
        standing
    }

    /// Keeps `cause` for the errors of requests that an outage leaves unsent.
    pub(crate) fn explain(&self, cause: String) {
        self.state.lock().last_failure = cause.into();
    }

    /// How long the retry budget would make one more retry wait.
    pub(crate) fn retry_wait(&self, now: Instant) -> Duration {
        self.state.lock().retries.wait(self.moment(now))
    }

    pub(crate) fn spend_retry(&self, now: Instant) {
        self.state.lock().retries.withdraw(self.moment(now));
    }
}

/// Leave for one attempt. If it is the probe and is dropped unanswered, another may go.
pub(crate) struct Clearance<'a> {
    health: &'a Health,
    pass: Option<Pass>,
}

impl Drop for Clearance<'_> {
    fn drop(&mut self) {
        if let Some(pass) = self.pass.filter(Pass::is_probe) {
            let unanswered = Self { health: self.health, pass: Some(pass) };
            self.health.note(
                Some(unanswered),
                Instant::now(),
                breaker::Health::Unknown,
                false,
                &mut Trail::default(),
            );
        }
    }
}
