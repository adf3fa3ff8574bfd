//! The gaps between sends: even spacing, and the token bucket.

use bytemuck::{Pod, Zeroable};

use super::limits::{MARGIN, Spacing};
use crate::Moment;
use crate::moment::nanos;

/// The latest send. It is stored without an interval, so each client applies its own.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LastSend {
    pub at: Moment,
    pub weight: u64,
}

impl LastSend {
    /// When the next may follow, at `interval` nanoseconds for each unit of weight.
    #[inline(never)]
    pub(super) fn next(&self, interval: f64) -> Moment {
        if self.at == Moment::NEVER {
            return Moment::NEVER;
        }
        self.at.plus_nanos((self.weight as f64 * interval) as u64)
    }

    /// When the next may follow at `spacing`.
    #[inline]
    pub(super) fn next_by(&self, spacing: &Spacing) -> Moment {
        if self.weight == 1 { self.at.plus_nanos(spacing.gap) } else { self.next(spacing.interval) }
    }

    pub(super) fn note(&mut self, at: Moment, weight: u64) {
        if weight > 0 {
            *self = Self { at: at.max(self.at), weight };
        }
    }
}

/// Like `f64::min`, in one step, where `b` is known to be a number.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// A token bucket, kept as the tokens missing from it, so that a new rate or size gives none away.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bucket {
    missing: f64,
    refills_from: Moment,
    /// As last stated, for counting the sends of clients that state no bucket.
    interval: f64,
    pub size: u64,
}

impl Bucket {
    /// This bucket as a client with `spacing` sees it. It earns nothing during a hold that ended at
    /// `hold_end`, and comes out of it with one token.
    pub(super) fn seen_by(mut self, spacing: &Spacing, hold_end: Moment) -> Self {
        (self.interval, self.size) = (spacing.interval, spacing.burst);
        self.after_hold(hold_end)
    }

    pub(super) fn after_hold(mut self, hold_end: Moment) -> Self {
        if hold_end > self.refills_from {
            std::hint::cold_path();
            self.missing = self.missing_at(hold_end).max(self.size.saturating_sub(1) as f64);
            self.refills_from = hold_end;
        }
        self
    }

    pub(super) fn ready_at(&self, weight: u64) -> Moment {
        let short = self.missing + weight as f64 - self.size as f64;
        if short > 0.0 { self.refills_from.plus_nanos((short * self.interval) as u64) } else { Moment::NEVER }
    }

    pub(super) fn full_at(&self) -> Moment {
        self.ready_at(self.size)
    }

    pub(super) fn tokens(&self, now: Moment) -> f64 {
        (self.size as f64 - self.missing_at(now)).max(0.0)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, at: Moment, weight: u64) {
        let missing = self.missing_at(at);
        // A full bucket starts to refill only when the server has counted the first request of a burst, so
        // ours may not be full again before that. A small bucket would be stalled by the whole margin.
        let margin = lesser(self.size as f64 * self.interval / 2.0, nanos(MARGIN) as f64);
        let delay = (margin - missing * self.interval) as u32;
        self.refills_from = self.refills_from.max(at.plus_nanos(delay.into()));
        self.missing = lesser(missing + weight as f64, self.size as f64);
    }

    fn missing_at(&self, at: Moment) -> f64 {
        let elapsed = at.nanos_since(self.refills_from) as f64;
        if elapsed < self.missing * self.interval { self.missing - elapsed / self.interval } else { 0.0 }
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        change(&mut self.refills_from);
    }
}
