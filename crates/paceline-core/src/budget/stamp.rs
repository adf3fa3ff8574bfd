//! What a permit remembers of its send, so that a reply can be placed however late it comes.

use std::time::Duration;

use super::Report;
use super::quota::ALLOWANCES;

/// The circumstances of one send. Only the budget that issued it can read it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    /// Its place among the sends that share the server's advice, from 1.
    pub(super) sequence: u64,
    /// Seconds since the send before it, for each unit of that send's weight.
    pub(super) gap: f32,
    /// The least that the pace allowed that gap to be.
    pub(super) interval: f32,
    /// Requests already in flight.
    pub(super) in_flight: u32,
    /// Each allowance's running total, this send included.
    pub(super) spent: [u32; ALLOWANCES],
}

/// A report, and where the budget stood when it came.
#[derive(Clone, Copy)]
pub(super) struct Heard<'a> {
    pub report: &'a Report,
    /// The sequence number of the latest send.
    pub latest: u64,
    /// No other request is in flight.
    pub is_alone: bool,
}

impl Heard<'_> {
    pub(super) fn stamp(&self) -> &Stamp {
        &self.report.permit.stamp
    }

    /// How many were sent after this one. `None` if the budget has been reset since.
    pub(super) fn later_sends(&self) -> Option<u64> {
        self.latest.checked_sub(self.stamp().sequence)
    }
}

/// Seconds as a duration. A damaged record can hold any number, and none may panic.
pub(super) fn duration(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9) as u64)
}
