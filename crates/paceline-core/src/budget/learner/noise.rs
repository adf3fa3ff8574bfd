//! Refusals that come at any pace, as from a pool that strangers share.
//!
//! Slowing for each of them would end at a standstill. So when several cuts in a row have not helped, the
//! pace is halved as a trial. If the refusals go on, their share is taken as the server's habit, the cuts
//! are undone, and from then on only refusals well above that share count.

use bytemuck::{Pod, Zeroable};

/// The pace of a trial, as a share of the limit.
pub(super) const TRIAL_PACE: f64 = 0.5;

/// What is left of the pace after each surprise in a row. The last one starts a trial.
const CUTS: [f64; 4] = [1.0, 0.97, 0.93, 0.9];

/// A trial lasts until this many refusals would be expected of noise, and this many show that it is noise.
const EXPECTED: f32 = 5.0;
const CONVINCING: u16 = 3;
const LONGEST_TRIAL: f32 = 2000.0;

/// The share of refusals put up with, as a multiple of the share measured, which is rough.
const TOLERANCE: f32 = 1.7;
const MOST_TOLERANCE: f32 = 0.8;

/// Refusals that may bunch up by chance.
const MOST_CREDIT: f32 = 6.0;

/// With no refusal in the time that this many were tolerated, the noise has stopped.
const SILENCE: f32 = 12.0;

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
    /// Replies since the first of the surprises.
    replies: f32,
    /// Replies that the trial has still to run.
    trial_left: f32,
    trial_refusals: u16,
    /// Cycles in a row that were refused under the limit.
    surprises: u16,
    /// Refusals since the last success.
    streak: u16,
    /// Trials that have found nothing since the pace last reached the limit.
    clean_trials: u16,
}

impl Noise {
    pub(super) fn is_on_trial(&self) -> bool {
        self.trial_left > 0.0
    }

    /// Notes a cycle that was refused under `limit`. Returns the most of its pace that may be kept.
    pub(super) fn on_surprise(&mut self, accepted: f64, limit: f64) -> f64 {
        if self.surprises == 0 {
            // This cycle may have begun long before the trouble did.
            (self.limit_before, self.replies) = (limit as f32, 0.0);
        } else {
            self.replies += accepted as f32 + 1.0;
        }
        self.surprises = self.surprises.saturating_add(1);
        let surprises = usize::from(self.surprises);
        if surprises >= CUTS.len() + 2 * usize::from(self.clean_trials) {
            self.trial_left = (EXPECTED * self.replies / (surprises - 1) as f32).min(LONGEST_TRIAL);
            self.trial_refusals = 0;
        }
        CUTS[surprises.min(CUTS.len()) - 1]
    }

    /// Notes that the pace has got back to the limit without a refusal.
    pub(super) fn on_clean_stretch(&mut self) {
        (self.surprises, self.clean_trials) = (0, 0);
    }

    /// Notes that refusals outran the tolerance, which a real limit may be hiding behind.
    pub(super) fn on_new_cycle(&mut self) {
        self.tolerance *= 0.85;
        self.credit = if self.tolerance > 0.0 { MOST_CREDIT / 2.0 } else { 0.0 };
    }

    pub(super) fn on_accepted(&mut self) -> Option<Finding> {
        self.streak = 0;
        if self.tolerance > 0.0 {
            self.earn();
        }
        if !self.is_on_trial() {
            return None;
        }
        (self.replies, self.trial_left) = (self.replies + 1.0, self.trial_left - 1.0);
        (!self.is_on_trial()).then(|| {
            (self.surprises, self.tolerance, self.credit) = (0, 0.0, 0.0);
            self.clean_trials = self.clean_trials.saturating_add(1);
            Finding::Limit
        })
    }

    fn earn(&mut self) {
        self.credit = (self.credit + self.tolerance).min(MOST_CREDIT);
        self.unused += self.tolerance;
        if self.unused > SILENCE {
            (self.tolerance, self.credit, self.unused) = (0.0, 0.0, 0.0);
        }
    }

    /// Says whether this refusal is to be overlooked.
    pub(super) fn on_refused(&mut self) -> (bool, Option<Finding>) {
        (self.streak, self.unused) = (self.streak.saturating_add(1), 0.0);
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
            self.trial_left = if is_chance { self.trial_left } else { 0.0 };
            return (is_chance, None);
        }
        (self.replies, self.trial_refusals) = (self.replies + 1.0, self.trial_refusals.saturating_add(1));
        if self.trial_refusals < CONVINCING {
            return (true, None);
        }
        let refusals = f32::from(self.surprises) - 1.0 + f32::from(self.trial_refusals);
        let limit_before = self.limit_before.into();
        let tolerance = (TOLERANCE * refusals / self.replies).min(MOST_TOLERANCE);
        *self = Self { tolerance, credit: MOST_CREDIT, ..Self::zeroed() };
        (true, Some(Finding::Noise { limit_before }))
    }
}
