//! Refusals that come at any pace, as from a pool that strangers share.
//!
//! Slowing for each of them would end at a standstill. So when several cuts have not helped, the pace is
//! halved as a trial. If the refusals go on, their share is taken as the server's habit, the cuts are
//! undone, and from then on only refusals well above that share count.

use bytemuck::{Pod, Zeroable};

/// The pace of a trial, as a share of the limit.
pub(super) const TRIAL_PACE: f64 = 0.5;

/// How far surprises must outnumber confirmations to start a trial.
const DOUBTS_FOR_A_TRIAL: u32 = 3;

/// A trial costs much, so the cuts must first have left less than this share of the limit.
const WORTH_A_TRIAL: f64 = 0.8;

/// A trial ends when noise would have caused this many refusals since the last, or when this many have come.
const EXPECTED: f32 = 5.0;
const CONVINCING: u16 = 3;
const SHORTEST_TRIAL: f32 = 20.0;
const LONGEST_TRIAL: f32 = 2000.0;

/// The share of refusals put up with, as a multiple of the share measured, which is rough.
const TOLERANCE: f32 = 1.6;
const LEAST_TOLERANCE: f32 = 1.1;
const MOST_TOLERANCE: f32 = 0.8;

/// Refusals that may bunch up by chance.
const MOST_CREDIT: f32 = 8.0;

/// With no refusal in the time that this many were tolerated, the noise has stopped.
const SILENCE: f32 = 12.0;

/// The share is measured over about this many refusals.
const REMEMBERED: f32 = 40.0;

/// How a trial ended.
pub(super) enum Finding {
    /// The refusals went on, and the limit is as it was before they began.
    Noise { limit_before: f64 },
    /// They stopped, so the pace was the cause.
    Limit,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Noise {
    /// The share of replies that may be refusals without meaning anything.
    tolerance: f32,
    credit: f32,
    /// What tolerance has earned since the last refusal.
    unused: f32,
    limit_before: f32,
    /// Counted from the first doubt until there is a tolerance, and after that only in trials.
    replies: f32,
    refusals: f32,
    /// Replies that the trial has still to run.
    trial_left: u32,
    trial_refusals: u16,
    /// Refusals since the last success.
    streak: u16,
    doubts: u32,
    /// Trials that have found nothing since the limit was last confirmed.
    clean_trials: u32,
}

impl Noise {
    pub(super) fn is_on_trial(&self) -> bool {
        self.trial_left > 0
    }

    /// Notes a cycle that cut `limit` to `cut_to`, which may start a trial.
    pub(super) fn on_surprise(&mut self, limit: f64, cut_to: f64) {
        if self.doubts == 0 {
            if self.clean_trials == 0 {
                self.limit_before = limit as f32;
            }
            if self.tolerance == 0.0 {
                (self.replies, self.refusals) = (0.0, 0.0);
            }
        }
        self.doubts = self.doubts.saturating_add(1);
        if cut_to < WORTH_A_TRIAL * f64::from(self.limit_before)
            && self.doubts >= self.clean_trials.saturating_add(DOUBTS_FOR_A_TRIAL)
        {
            (self.trial_left, self.trial_refusals) = (self.trial_length(), 0);
        }
    }

    fn share(&self) -> f32 {
        self.refusals / self.replies.max(1.0)
    }

    fn trial_length(&self) -> u32 {
        (EXPECTED * self.replies / self.refusals.max(1.0)).clamp(SHORTEST_TRIAL, LONGEST_TRIAL) as u32
    }

    /// Notes a cycle that was refused just where the limit was thought to be.
    pub(super) fn on_confirmation(&mut self) {
        self.on_overrun();
        self.doubts = self.doubts.saturating_sub(1);
        self.clean_trials = self.clean_trials.saturating_sub(1);
    }

    /// Notes that refusals outran the tolerance at a pace past the limit, so some of those overlooked were real.
    pub(super) fn on_overrun(&mut self) {
        self.tolerance = (self.tolerance * 0.88).max(self.tolerance.min(LEAST_TOLERANCE * self.share()));
    }

    pub(super) fn on_new_cycle(&mut self) {
        self.credit = if self.tolerance > 0.0 { MOST_CREDIT / 2.0 } else { 0.0 };
    }

    pub(super) fn on_accepted(&mut self) -> Option<Finding> {
        self.streak = 0;
        self.count(0.0);
        if self.tolerance > 0.0 {
            self.earn();
        }
        self.trial_left = self.trial_left.checked_sub(1)?;
        (self.trial_left == 0).then(|| {
            (self.doubts, self.clean_trials) = (0, self.clean_trials.saturating_add(1));
            Finding::Limit
        })
    }

    fn count(&mut self, refusals: f32) {
        if self.tolerance == 0.0 || self.is_on_trial() {
            let kept = if self.refusals >= REMEMBERED { 0.5 } else { 1.0 };
            (self.replies, self.refusals) = (self.replies * kept + 1.0, self.refusals * kept + refusals);
        }
    }

    fn earn(&mut self) {
        self.credit = (self.credit + self.tolerance).min(MOST_CREDIT);
        self.unused += self.tolerance;
        if self.unused > SILENCE {
            (self.tolerance, self.credit, self.unused) = (0.0, 0.0, 0.0);
        }
    }

    /// Counts a refusal that follows another. Only a short run can be chance.
    pub(super) fn on_repeat(&mut self, repeats: u32) {
        if repeats <= 3 {
            self.count(1.0);
        }
    }

    /// Says whether this refusal is to be overlooked.
    pub(super) fn on_refused(&mut self) -> (bool, Option<Finding>) {
        (self.streak, self.unused) = (self.streak.saturating_add(1), 0.0);
        self.count(1.0);
        if self.is_on_trial() {
            return self.on_refused_in_trial();
        }
        let excused = self.credit >= 1.0;
        if excused {
            self.credit += self.tolerance - 1.0;
        }
        (excused, None)
    }

    fn on_refused_in_trial(&mut self) -> (bool, Option<Finding>) {
        // A run is one piece of evidence, and a long one is a limit after all.
        if self.streak > 1 {
            let is_chance = f32::from(self.streak) <= MOST_CREDIT;
            self.trial_left = if is_chance { self.trial_left } else { 0 };
            return (is_chance, None);
        }
        self.trial_refusals = self.trial_refusals.saturating_add(1);
        if self.trial_refusals < CONVINCING {
            self.trial_left = self.trial_length().max(1);
            return (true, None);
        }
        self.tolerance = (TOLERANCE * self.share()).min(MOST_TOLERANCE);
        (self.credit, self.trial_left, self.doubts, self.clean_trials) = (MOST_CREDIT, 0, 0, 0);
        (true, Some(Finding::Noise { limit_before: self.limit_before.into() }))
    }
}
