//! What a server says outright about its pace: a rate, an in-flight cap, or that it is strained.

use bytemuck::{Pod, Zeroable};

use crate::budget::limits::{ALLOWANCE, stretched};
use crate::moment::nanos;
use crate::rate::Unit;
use crate::reading::{Reading, Strain};

/// Replies without a rate or cap after which the last one lapses. Some servers leave them off errors.
const REPLIES_REMEMBERED: u32 = 100;

/// What is left of a slowdown after each reply that shows no need of it. Servers report strain for one
/// machine of many, so a single calm reply means little.
const RECOVERY: f32 = 0.9;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Told {
    interval: f32,
    /// The share by which gaps are stretched.
    strain: f32,
    concurrency: u32,
    replies_left: u32,
}

impl Told {
    /// Seconds between requests at the rate that the server stated, or zero.
    pub(super) fn interval(&self) -> f64 {
        self.interval.into()
    }

    pub(super) fn concurrency(&self) -> Option<u32> {
        (self.concurrency > 0).then_some(self.concurrency)
    }

    /// Whether it has nothing to say of the gap between requests.
    pub(super) fn is_silent(&self) -> bool {
        self.interval.to_bits() | self.strain.to_bits() == 0
    }

    pub(super) fn is_strained(&self) -> bool {
        self.strain > 0.0
    }

    pub(super) fn slowdown(&self) -> f64 {
        1.0 + f64::from(self.strain)
    }

    /// Returns the rate that the reading states, if it is a new one.
    pub(super) fn hear(&mut self, reading: &Reading) -> Option<f64> {
        let called_for = match reading.strain {
            Strain::None => 0.0,
            Strain::Moderate => 0.5,
            Strain::Severe => 3.0,
        };
        let fading = if self.strain > 0.02 { self.strain * RECOVERY } else { 0.0 };
        self.strain = fading.max(called_for);

        // A long allowance is there to be spent, not spread over its hours.
        let rate = reading.rate.filter(|rate| rate.unit() == Unit::REQUESTS && rate.window() < ALLOWANCE);
        if rate.is_none() && reading.concurrency.is_none() {
            self.replies_left = self.replies_left.saturating_sub(1);
            if self.replies_left == 0 {
                (self.interval, self.concurrency) = (0.0, 0);
            }
            return None;
        }
        (self.concurrency, self.replies_left) = (reading.concurrency.unwrap_or(0), REPLIES_REMEMBERED);
        let seconds = rate.map_or(0.0, |rate| stretched(nanos(rate.window())) as f64 * 1e-9 / rate.amount());
        let interval = seconds.min(super::LONGEST_GUESS) as f32;
        (std::mem::replace(&mut self.interval, interval) != interval && interval > 0.0).then(|| 1.0 / seconds)
    }
}
