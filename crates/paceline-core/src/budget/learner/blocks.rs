//! Long runs of refusals: a long window if they recur, and an accident if they do not.

use bytemuck::{Pod, Zeroable};

use super::cycle::{Cycle, Kind};

/// Two windows' counts differ by no more than this factor, where two outages' would by chance.
const ALIKE: f32 = 1.3;

/// A block that takes less than this share of the time since the last is not worth slowing for.
const NEGLIGIBLE: f64 = 0.1;

/// Shorter waits are alike through rounding alone.
const SHORTEST_PENALTY: f64 = 3.0;

/// A limit that the server counts over longer than a second.
pub(super) struct LongWindow {
    pub rate: f64,
    pub length: f64,
}

/// The traffic since the last block ended, over however many cycles.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Blocks {
    accepted: f32,
    time: f32,
    /// What was accepted before the last block; zero if there has been none.
    accepted_before: f32,
    /// The length of the last run of refusals.
    last_run: f32,
}

impl Blocks {
    /// Adds a cycle, and says whether it ended in a penalty: a block of a set length, which unlike a window's
    /// has nothing to do with how long the traffic before it lasted.
    pub(super) fn add(&mut self, cycle: &Cycle, idle: f64) -> bool {
        if cycle.kind() == Kind::Explained {
            return false;
        }
        self.accepted += cycle.accepted() as f32;
        self.time += (cycle.length() + idle / 2.0) as f32;
        let run = cycle.blocked_for();
        let last_run = f64::from(std::mem::replace(&mut self.last_run, run as f32));
        cycle.kind() == Kind::Named
            && run > SHORTEST_PENALTY
            && (run - last_run).abs() < run / 20.0
            && cycle.length() > 3.0 * run
    }

    /// Judges the block that ended `cycle`. `searching` says that the pace was rising to find a limit.
    pub(super) fn on_block(&mut self, cycle: &Cycle, searching: bool) -> Option<LongWindow> {
        let Self { accepted, time, accepted_before: before, last_run } = *self;
        *self = Self { accepted_before: accepted, last_run, ..Self::zeroed() };
        let is_window = match cycle.kind() {
            Kind::Unavailable => accepted <= before * ALIKE && before <= accepted * ALIKE,
            // Checking a named wait costs one more refusal. Checking a bare one would cost a dozen.
            Kind::Bare if searching => true,
            _ => before > 0.0,
        };
        let time = f64::from(time);
        (is_window && cycle.blocked_for() > NEGLIGIBLE * time).then(|| LongWindow {
            rate: f64::from(accepted) / time,
            length: time.min(3.0 * cycle.blocked_for()),
        })
    }
}
