//! The allowances that a server reports.

use bytemuck::{Pod, Zeroable};

use super::{Cost, Report};
use crate::Moment;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Quotas {
    resets: Moment,
}

impl Quotas {
    /// When every allowance will have room for `cost`.
    pub(super) fn room_at(&self, _now: Moment, _cost: &Cost) -> Moment {
        self.resets
    }

    pub(super) fn on_send(&mut self, _at: Moment, _cost: &Cost) {}

    pub(super) fn on_reply(&mut self, _now: Moment, _report: &Report) {}

    /// Until when forgetting these would cause a refusal.
    pub(super) fn needed_until(&self) -> Moment {
        self.resets
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        change(&mut self.resets);
    }
}
