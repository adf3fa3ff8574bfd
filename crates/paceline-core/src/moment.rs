//! A point on a store's clock.

use std::ops::{Add, Sub};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

/// A point on the clock of the store that keeps a budget. All arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Moment(u64);

impl Moment {
    /// Before everything. In a record it means "not yet", so no clock may read it.
    pub const NEVER: Self = Self(0);

    /// The moment `nanos` after the clock's origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    /// [`Self::since`] in nanoseconds, which spares the admission path a division.
    pub(crate) const fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The moment `nanos` later.
    pub const fn plus_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// The moment `nanos` earlier.
    pub(crate) const fn minus_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_sub(nanos))
    }

    /// Carries this moment to another clock, on which `old` reads as `new`.
    pub fn rebased(self, old: Self, new: Self) -> Self {
        if self == Self::NEVER {
            return self;
        }
        new.plus_nanos(self.nanos_since(old)).minus_nanos(old.nanos_since(self)).max(Self(1))
    }
}

/// A duration in nanoseconds, saturating at 584 years.
pub(crate) const fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos() as u64)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.plus_nanos(nanos(duration))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        self.minus_nanos(nanos(duration))
    }
}
