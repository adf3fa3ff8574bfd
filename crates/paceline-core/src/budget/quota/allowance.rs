//! Our copy of one allowance: what the server last reported, less what has been sent since.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::Room;
use crate::Moment;
use crate::budget::stamp::{Heard, duration};
use crate::budget::{Cost, MARGIN};
use crate::rate::Unit;
use crate::reading::{Quota, Verdict};

/// A request may be overtaken on its way by those sent up to this much later.
const OVERTAKING: f32 = 0.05;

/// With no reset and no window to go by, an empty allowance is tried again after this long.
const BLIND_WAIT: Duration = Duration::from_secs(1);

/// With no reset, a window up to this long is waited out. A longer one is tried as it would refill.
const WINDOW_WAITED_OUT: Duration = Duration::from_secs(60);

/// A reset this many roundings away is given one more, in case it was rounded down. A nearer one gets it
/// only after a refusal has shown that, since it would cost too much of the window.
const DISTANT: u32 = 30;

/// How long the reply that will tell the new count is awaited before another request goes to ask.
const REPLY_AWAITED: Duration = Duration::from_secs(2);

/// Each send drains more than its cost when others share the allowance. Under this factor, it is only
/// replies out of order.
const SHARED: f32 = 1.15;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Allowance {
    policy: u64,
    unit: Unit,
    /// What may still be spent. For one that refills, as of `at`.
    left: f64,
    /// When it resets, or for one that refills, when `left` was true.
    at: Moment,
    /// When the latest send was.
    last_send: Moment,
    /// The newest send that has been answered, and the count in that answer.
    answered: u64,
    reported: u64,
    /// The latest send before this copy began. Earlier stamps hold another allowance's total.
    begun_after: u64,
    /// Units that it gains a second, if it refills, and the most that it holds.
    refill: f32,
    limit: f32,
    /// A running total of costs, which wraps, and its value at the `answered` send.
    spent: u32,
    spent_when_answered: u32,
    /// How far the count falls for each unit that we spend.
    drain: f32,
    /// What may be spent after a reset before a reply has told the new count.
    opening: f32,
    /// Nonzero once a reset has proved to be rounded down.
    rounds_down: u32,
    /// Nonzero from the first send after a reset to the first reply.
    reopened: u32,
}

impl Allowance {
    pub(super) fn new(quota: &Quota, begun_after: u64) -> Self {
        Self { policy: quota.policy, unit: quota.unit, begun_after, drain: 1.0, ..Self::zeroed() }
    }

    pub(super) fn is(&self, quota: &Quota) -> bool {
        self.policy == quota.policy && self.unit == quota.unit
    }

    pub(super) fn reported(&self) -> u64 {
        self.reported
    }

    pub(super) fn has_more_than(&self, quota: &Quota) -> bool {
        self.reported > quota.remaining
    }

    pub(super) fn spent(&self) -> u32 {
        self.spent
    }

    fn refills(&self) -> bool {
        self.refill > 0.0
    }

    /// How far a send of `amount` is expected to lower the count.
    fn charge(&self, amount: u64) -> f64 {
        amount as f64 * if self.drain > SHARED { self.drain.into() } else { 1.0 }
    }

    pub(super) fn narrow(&self, room: &mut Room, now: Moment, cost: &Cost) {
        // Others may take their share, and as much again, before this send arrives.
        let amount = cost.of(self.unit);
        let needed = (2.0 * self.charge(amount) - amount as f64).max(1.0);
        // A cost beyond the whole allowance is the server's to refuse, not ours to wait on for ever.
        let short = if self.limit > 0.0 { needed.min(self.limit.into()) } else { needed } - self.left;
        if short <= 0.0 {
        } else if self.refills() {
            let at = self.at + duration(short / f64::from(self.refill));
            let bound = if at > now + REPLY_AWAITED { &mut room.resets_at } else { &mut room.refilled_at };
            *bound = at.max(*bound);
        } else if self.reopened == 0 {
            room.resets_at = room.resets_at.max(self.at);
        } else {
            room.awaits_reply |= now < self.last_send + REPLY_AWAITED;
        }
    }

    pub(super) fn spend(&mut self, now: Moment, cost: &Cost) {
        if self.refills() {
            (self.left, self.at) = (self.level_at(now), self.at.max(now));
        } else if now >= self.at && self.reopened == 0 {
            (self.left, self.reopened) = (self.left.max(self.opening.max(1.0).into()), 1);
        }
        let amount = cost.of(self.unit);
        self.left -= self.charge(amount);
        self.spent = self.spent.wrapping_add(amount as u32);
        self.last_send = now;
    }

    fn level_at(&self, now: Moment) -> f64 {
        let gained = now.nanos_since(self.at) as f64 * 1e-9 * f64::from(self.refill);
        (self.left + gained).min(self.limit.into())
    }

    /// Whether a reply that does not mention this allowance shows that it no longer applies.
    pub(super) fn is_outdated_by(&self, heard: Heard<'_>) -> bool {
        let names_others = !heard.report.reading.quotas.is_empty();
        let has_lapsed = heard.report.permit.at >= self.at && !self.refills();
        let is_spent = self.reported == 0 && !has_lapsed && !self.refills();
        heard.stamp().sequence > self.answered
            && (has_lapsed || (names_others && !is_spent) || self.refills())
    }

    /// Takes in a report of this allowance, which is kept at `place`.
    pub(super) fn hear(
        &mut self,
        now: Moment,
        quota: &Quota,
        heard: Heard<'_>,
        place: usize,
        most: Duration,
    ) {
        let (stamp, sent_at) = (heard.stamp(), heard.report.permit.at);
        if stamp.sequence < self.answered {
            return;
        }
        let own = heard.report.cost.of(self.unit);
        let spent_then = if stamp.sequence > self.begun_after {
            stamp.spent[place]
        } else {
            // Sends from before this copy began are taken to have cost what this one did.
            ((self.begun_after - stamp.sequence).saturating_mul(own) as u32).wrapping_neg()
        };
        let is_new = self.answered == 0;
        let was_reset = is_new || (sent_at >= self.at && !self.refills());
        let spent_between = f64::from(spent_then.wrapping_sub(self.spent_when_answered));
        let fall = self.reported as f64 - quota.remaining as f64;
        let refused = heard.report.reading.verdict == Verdict::Throttled;
        if !was_reset && !refused && !quota.refills && spent_between > 0.0 && fall >= 0.0 {
            self.drain += ((fall / spent_between).min(1000.0) as f32 - self.drain) / 8.0;
        }

        // Requests sent just before this one may have arrived after it, so the count is a range. The copy
        // is kept if it lies within that.
        let most_left = quota.remaining as f64 - self.charge(self.spent.wrapping_sub(spent_then).into());
        let overtaken = (OVERTAKING / stamp.gap.max(1e-6)).ceil().min(stamp.in_flight as f32);
        let least_left = most_left - f64::from(overtaken) * self.charge(own);

        self.limit = quota.limit.unwrap_or(0) as f32;
        self.refill = refill_rate(quota, most).unwrap_or(if quota.refills { self.refill } else { 0.0 });
        if self.refills() && self.limit > 0.0 {
            (self.left, self.at, self.reopened) = (least_left, (sent_at + MARGIN).min(now), 0);
        } else {
            self.refill = 0.0;
            if was_reset && !is_new {
                self.opening = (quota.remaining / 2) as f32;
                self.rounds_down |= u32::from(refused && quota.reset.is_some_and(|it| it <= quota.rounding));
            }
            let resets_at = now + self.time_to_reset(quota).min(most);
            // Each report bounds the same reset from above, until the count shows that it has come.
            let same_reset = !was_reset && fall >= spent_between && !refused;
            let earliest = (sent_at + quota.reset.unwrap_or_default()) - 3 * quota.rounding;
            let tightens = same_reset && quota.reset.is_some() && self.at > earliest;
            self.at = if tightens { self.at.min(resets_at) } else { resets_at };
            self.left = if was_reset { least_left } else { self.left.max(least_left).min(most_left) };
            self.reopened = 0;
        }
        (self.answered, self.reported, self.spent_when_answered) =
            (stamp.sequence, quota.remaining, spent_then);
    }

    fn time_to_reset(&self, quota: &Quota) -> Duration {
        let wait = match (quota.reset, quota.window) {
            (Some(reset), _) if self.rounds_down > 0 || reset > quota.rounding.saturating_mul(DISTANT) => {
                reset.saturating_add(quota.rounding)
            }
            (Some(reset), _) => reset,
            (None, Some(window)) if window <= WINDOW_WAITED_OUT => window,
            (None, Some(window)) => window.div_f64(quota.limit.unwrap_or(1).max(1) as f64 + 1e-3),
            (None, None) => BLIND_WAIT,
        };
        wait.saturating_add(MARGIN / 4)
    }

    pub(super) fn needed_until(&self) -> Moment {
        if self.refills() {
            return self.at + duration((f64::from(self.limit) - self.left) / f64::from(self.refill));
        }
        self.at
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        [&mut self.at, &mut self.last_send].into_iter().for_each(change);
    }
}

/// The least that a refilling allowance can be gaining a second. It fills within `most` at the slowest.
fn refill_rate(quota: &Quota, most: Duration) -> Option<f32> {
    let limit = quota.limit.filter(|_| quota.refills)?;
    let (amount, time) = match (quota.window, quota.reset) {
        (Some(window), _) => (limit, window),
        // The count is rounded down, so up to one unit less is missing than it says.
        (None, Some(reset)) if limit > quota.remaining => {
            ((limit - quota.remaining - 1).max(1), reset.saturating_add(quota.rounding))
        }
        _ => return None,
    };
    Some(amount as f32 / time.min(most).as_secs_f32().max(1e-3))
}
