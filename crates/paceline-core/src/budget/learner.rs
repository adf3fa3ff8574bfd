//! Finding a server's rate from its refusals.

use bytemuck::{Pod, Zeroable};

use super::{Limits, Report};
use crate::Moment;

const START_INTERVAL: f64 = 1e8;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Learner {
    interval: f64,
}

impl Learner {
    /// Nanoseconds to leave between requests, when that is up to the learner.
    pub(super) fn interval(&self, _now: Moment, limits: &Limits) -> Option<f64> {
        limits.is_auto().then_some(START_INTERVAL)
    }

    pub(super) fn on_reply(&mut self, _now: Moment, _limits: &Limits, _report: &Report) {}

    /// The requests a second that the server was found to allow.
    pub(super) fn learned_rate(&self) -> Option<f64> {
        None
    }

    pub(super) fn each_moment(&mut self, _change: &impl Fn(&mut Moment)) {}
}
