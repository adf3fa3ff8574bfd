//! The clock that a local store's records are measured on.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use paceline_core::Moment;

/// Keeps every reading clear of [`Moment::NEVER`].
const ORIGIN: Moment = Moment::from_nanos(1_000_000_000);

#[derive(Clone)]
pub(crate) enum Clock {
    System,
    /// The caller's own, for tests on pretend time.
    Given(Arc<dyn Fn() -> Duration + Send + Sync>),
}

impl Clock {
    pub(crate) fn now(&self) -> Moment {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::System => ORIGIN + START.elapsed(),
            Self::Given(elapsed) => ORIGIN + elapsed(),
        }
    }
}
