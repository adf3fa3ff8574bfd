//! Spotting replies so late that their request may have been counted late.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::limits::MARGIN;

/// Replies needed before "unusual" means anything.
const WARM_UP: u32 = 4;

/// Late replies cost at most one slot in this many, so that an erratic server keeps its quota.
const REPLIES_FOR_A_SLOT: u32 = 100;

/// Slots that one stall may cost.
const SAVED_SLOTS: u32 = 3;

/// The usual reply time and its spread, smoothed as TCP does (RFC 6298).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Lateness {
    mean: f32,
    deviation: f32,
    replies: u32,
    owed: u32,
}

impl Lateness {
    /// Notes a reply, and says whether its request should be counted a second time, now.
    pub(super) fn is_suspect(&mut self, latency: Duration) -> bool {
        let seconds = latency.as_secs_f32();
        if self.replies == 0 {
            (self.mean, self.deviation) = (seconds, seconds / 4.0);
        }
        let excess = seconds - self.mean;
        let late = self.replies >= WARM_UP && excess > MARGIN.as_secs_f32().max(4.0 * self.deviation);
        self.replies = self.replies.saturating_add(1);
        self.mean += excess / 8.0;
        self.deviation += (excess.abs() - self.deviation) / 8.0;
        self.owed = self.owed.saturating_sub(1);
        let affordable = self.owed <= (SAVED_SLOTS - 1) * REPLIES_FOR_A_SLOT;
        if late && affordable {
            self.owed += REPLIES_FOR_A_SLOT;
        }
        late && affordable
    }
}
