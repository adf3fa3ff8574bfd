//! Requests in flight, counted so that those of a killed process come back by themselves.
//!
//! Each request is counted under the second in which it was admitted or last renewed, and old seconds are
//! forgotten. That needs no process identities, and the same space for any number of machines.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::Moment;
use crate::moment::nanos;

/// How often a request in flight renews its lease.
pub const LEASE_RENEWAL: Duration = Duration::from_secs(1);

/// A lease lapses between three and four renewals after its last one.
const PERIODS: usize = 4;

/// One request's claim on the in-flight cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    period: u64,
}

impl Lease {
    /// The lease of a request admitted or renewed at `now`.
    pub fn at(now: Moment) -> Self {
        Self { period: now.as_nanos() / nanos(LEASE_RENEWAL) }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Leases {
    latest: u64,
    /// Indexed by periods before the latest.
    counts: [u32; PERIODS],
}

impl Leases {
    pub(super) fn in_flight(&self, now: Moment) -> u32 {
        let live = PERIODS - self.age(Lease::at(now));
        // A loop of fixed length compiles to no branches.
        let sum: u64 = (0..PERIODS).map(|age| u64::from(self.counts[age]) * u64::from(age < live)).sum();
        sum.min(u32::MAX.into()) as u32
    }

    pub(super) fn take(&mut self, lease: Lease) {
        let age = self.age(lease);
        if age > 0 {
            std::hint::cold_path();
            self.counts.rotate_right(age);
            self.counts[..age].fill(0);
            self.latest = lease.period;
        }
        if let Some(count) = self.count_of(lease) {
            *count = count.saturating_add(1);
        }
    }

    pub(super) fn give_back(&mut self, lease: Lease) {
        if let Some(count) = self.count_of(lease) {
            *count = count.saturating_sub(1);
        }
    }

    pub(super) fn lapse_at(&self) -> Moment {
        if self.counts == [0; PERIODS] {
            return Moment::NEVER;
        }
        Moment::from_nanos(self.latest.saturating_add(PERIODS as u64).saturating_mul(nanos(LEASE_RENEWAL)))
    }

    fn age(&self, lease: Lease) -> usize {
        lease.period.saturating_sub(self.latest).min(PERIODS as u64) as usize
    }

    fn count_of(&mut self, lease: Lease) -> Option<&mut u32> {
        self.counts.get_mut(usize::try_from(self.latest.checked_sub(lease.period)?).ok()?)
    }
}
