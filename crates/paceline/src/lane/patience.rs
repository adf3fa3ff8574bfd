//! How long a caller will wait, and the errors for when that is not long enough.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use paceline_core::budget::HoldCause;
use paceline_core::duration::{LONGEST, display};
use tokio::time::Instant;

use crate::store::StoreError;
use crate::{Error, ErrorKind, SendError};

/// A server rounds its reset up, so a one-minute quota can be spent for a little over a minute.
const RESET_ROUNDING: Duration = Duration::from_secs(2);

/// `from` plus `duration`, or ten years if that is less: an `Instant` can overflow.
pub(crate) fn after(from: Instant, duration: Duration) -> Instant {
    from + duration.min(LONGEST)
}

/// The setting that a wait would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    MaxWait,
    Deadline,
    MaxBackoff,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    max_wait: Option<Instant>,
    pub deadline: Option<Instant>,
    /// The longest hold or outage to sit out.
    pub longest_pause: Duration,
}

impl Patience {
    pub(crate) fn new(
        now: Instant,
        max_wait: Option<Duration>,
        deadline: Option<Instant>,
        longest_pause: Duration,
    ) -> Self {
        Self { max_wait: max_wait.map(|max_wait| after(now, max_wait)), deadline, longest_pause }
    }

    /// When the caller stops waiting, if ever.
    pub(crate) fn end(&self) -> Option<(Instant, Bound)> {
        let bounds = [self.max_wait.zip(Some(Bound::MaxWait)), self.deadline.zip(Some(Bound::Deadline))];
        bounds.into_iter().flatten().min_by_key(|(end, _)| *end)
    }

    /// The bound that waiting for `wait` from `now` would pass.
    pub(crate) fn passed_by(&self, now: Instant, wait: Duration) -> Option<Bound> {
        self.end().filter(|(end, _)| after(now, wait) > *end).map(|(_, bound)| bound)
    }

    pub(super) fn check_turn(&self, now: Instant, wait: Duration) -> Result<(), Blocked> {
        self.passed_by(now, wait).map_or(Ok(()), |bound| Err(Blocked::Turn { wait, bound }))
    }

    pub(super) fn check_hold(&self, now: Instant, left: Duration, cause: HoldCause) -> Result<(), Blocked> {
        let grace = if cause == HoldCause::Quota { RESET_ROUNDING } else { Duration::ZERO };
        let too_long = (left.saturating_sub(grace) > self.longest_pause).then_some(Bound::MaxBackoff);
        self.passed_by(now, left)
            .or(too_long)
            .map_or(Ok(()), |bound| Err(Blocked::Held { left, cause, bound }))
    }
}

/// Why a waiter left the queue without a permit.
pub(crate) enum Blocked {
    /// Its turn is at least `wait` away.
    Turn {
        wait: Duration,
        bound: Bound,
    },
    Held {
        left: Duration,
        cause: HoldCause,
        bound: Bound,
    },
    /// The host's breaker is open.
    Outage {
        lasted: Duration,
        probe_in: Duration,
        cause: Arc<str>,
    },
    QueueFull(usize),
    Store(StoreError),
    /// No connection could be made. This one is an attempt, and may be retried.
    Dial(SendError),
    Other(Error),
}

impl Blocked {
    pub(crate) fn into_error(self, budget: &str) -> Error {
        match self {
            Self::Turn { wait, bound } => {
                let kind = if bound == Bound::Deadline { ErrorKind::Timeout } else { ErrorKind::RateLimited };
                let message = match wait {
                    Duration::ZERO => format!("{budget} had no turn free within {}", bound.name()),
                    _ => format!(
                        "{budget} has no turn free for {}, which is past {}",
                        display(wait),
                        bound.name()
                    ),
                };
                Error::new(kind, message)
                    .with(|error| error.retry_after = Some(wait).filter(|wait| !wait.is_zero()))
            }
            Self::Held { left, cause, bound } => held(budget, left, cause, bound),
            Self::Outage { lasted, probe_in, cause } => {
                let message = format!(
                    "{budget} has been failing for {} ({cause}), so the request was not sent",
                    display(lasted)
                );
                Error::new(ErrorKind::Exhausted, message)
                    .with(|error| (error.outage, error.retry_after) = (true, Some(probe_in)))
            }
            Self::QueueFull(most) => Error::new(
                ErrorKind::RateLimited,
                format_args!("{budget} already has {most} waiting, which is max_queue"),
            ),
            Self::Store(error) => error.into(),
            Self::Dial(error) => Error::new(ErrorKind::Exhausted, error),
            Self::Other(error) => error,
        }
    }
}

impl Bound {
    fn name(self) -> &'static str {
        match self {
            Self::MaxWait => "max_wait",
            Self::Deadline => "the deadline",
            Self::MaxBackoff => "max_backoff",
        }
    }
}

/// The error for a hold that the caller will not sit out. It says when the hold ends and how to clear it.
pub(crate) fn held(budget: &str, left: Duration, cause: HoldCause, bound: Bound) -> Error {
    let until = SystemTime::now() + left.min(LONGEST);
    let date = jiff::Timestamp::try_from(until).unwrap_or_default();
    let host = budget.split(['/', '#']).next().unwrap_or(budget);
    let message = format!(
        "{budget} is on hold for another {}, until {date:.0} ({cause}), which is past {}; `paceline release {host}` clears it",
        display(left),
        bound.name(),
    );
    Error::new(ErrorKind::RateLimited, message)
        .with(|error| (error.retry_after, error.held_until) = (Some(left), Some(until)))
}
