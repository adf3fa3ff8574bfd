//! Our copy of one allowance: what the server last reported, less what has been sent since.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::{Room, reset};
use crate::Moment;
use crate::budget::stamp::{Heard, duration};
use crate::budget::{Cost, Limits, MARGIN};
use crate::rate::{Pace, Unit};
use crate::reading::{Quota, Verdict};

/// A request may be overtaken on its way by those sent up to this many seconds later.
const OVERTAKING: f32 = 0.05;

/// How long the reply that will tell the count is awaited before we act without it.
const REPLY_AWAITED: Duration = Duration::from_secs(3);

/// A refill that is further off than this is a hold, which callers can see and need not sit out.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// Each send drains more than its cost when others share the allowance. Under this factor, it is only
/// replies out of order.
const SHARED: f32 = 1.15;

/// A reset that brings back this much of an allowance is a fixed window's.
const RENEWED: f64 = 0.75;

/// A reset has proved to be rounded down.
const ROUNDS_DOWN: u32 = 1;
/// A reset has brought back the whole allowance.
const RENEWS: u32 = 2;
/// A reset has brought back only a part.
const TRICKLES: u32 = 4;
/// The reset has passed, and no reply has yet told the new count.
const REOPENED: u32 = 8;
/// Replies are still to come that may show more left than the copy does.
const UNSETTLED: u32 = 16;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Allowance {
    policy: u64,
    unit: Unit,
    /// What may still be spent. For one that refills, as of `at`.
    left: f64,
    /// When it resets, or for one that refills, when `left` was true.
    at: Moment,
    last_send: Moment,
    /// The newest send that has been answered, and the count in that answer.
    answered: u64,
    reported: u64,
    /// The latest send before this copy began. Earlier stamps hold another allowance's total.
    begun_after: u64,
    /// The lowest count since it last rose.
    lowest: f32,
    /// Its size as stated, or else as large as it has been seen.
    size: f32,
    /// Units that it gains a second, if it refills.
    refill: f32,
    /// Seconds to leave between sends.
    braking: f32,
    /// How far the count falls for each unit that we spend.
    drain: f32,
    /// A running total of costs, which wraps, and its value at the `answered` send.
    spent: u32,
    spent_when_answered: u32,
    flags: u32,
}

/// One report, set against the copy.
struct Update<'a> {
    quota: &'a Quota,
    sent_at: Moment,
    refused: bool,
    /// Its request was sent after the reset that the copy was waiting for.
    after_reset: bool,
    /// Since the last report, the count has fallen by all that was spent.
    only_fell: bool,
    /// The range in which what is left now must lie.
    least_left: f64,
    most_left: f64,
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

    pub(super) fn spent(&self) -> u32 {
        self.spent
    }

    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn refills(&self) -> bool {
        self.refill > 0.0
    }

    /// How far a send of `amount` is expected to lower the count.
    fn charge(&self, amount: u64) -> f64 {
        amount as f64 * if self.drain > SHARED { self.drain.into() } else { 1.0 }
    }

    pub(super) fn narrow(&self, room: &mut Room, now: Moment, cost: &Cost) {
        if self.braking > 0.0 {
            room.paced_until = room.paced_until.max(self.last_send + duration(self.braking.into()));
        }
        // Others may take their share, and as much again, before this send arrives.
        let amount = cost.of(self.unit);
        let needed = 2.0 * self.charge(amount) - amount as f64;
        // A cost beyond the whole allowance is the server's to refuse, not ours to wait on for ever.
        let short = needed.min(self.size.into()).max(1.0) - self.left;
        if short <= 0.0 {
            return;
        }
        let reply_is_due = now < self.last_send + REPLY_AWAITED;
        if self.refills() {
            let at = self.at + duration(short / f64::from(self.refill));
            let bound = if at > now + LONGEST_GAP { &mut room.resets_at } else { &mut room.paced_until };
            *bound = at.max(*bound);
        } else if self.has(REOPENED) {
            room.awaits_reply |= reply_is_due;
        } else if self.has(UNSETTLED) && self.lowest > 0.0 && reply_is_due && now < self.at {
            room.awaits_reply = true;
        } else {
            room.resets_at = room.resets_at.max(self.at);
        }
    }

    pub(super) fn spend(&mut self, at: Moment, cost: &Cost) {
        if self.refills() {
            let gained = at.since(self.at).as_secs_f64() * f64::from(self.refill);
            (self.left, self.at) = ((self.left + gained).min(self.size.into()), self.at.max(at));
        } else if at >= self.at && !self.has(REOPENED) {
            // One request goes to ask what is there, unless resets are known to bring it all back.
            let opening = if self.has(RENEWS) && !self.has(TRICKLES) { self.size / 2.0 } else { 1.0 };
            self.left = self.left.max(opening.into());
            self.flags |= REOPENED;
        }
        let amount = cost.of(self.unit);
        self.left -= self.charge(amount);
        self.spent = self.spent.wrapping_add(amount as u32);
        (self.last_send, self.flags) = (at, self.flags | UNSETTLED);
    }

    /// Whether a reply that does not mention this allowance shows that it no longer applies.
    pub(super) fn is_outdated_by(&self, heard: Heard<'_>) -> bool {
        let names_others = !heard.report.reading.quotas.is_empty();
        let has_lapsed = self.refills() || heard.report.permit.at >= self.at;
        heard.stamp().sequence > self.answered && (has_lapsed || (names_others && self.reported > 0))
    }

    /// Takes in a report of this allowance, which is kept at `place`.
    pub(super) fn hear(
        &mut self,
        now: Moment,
        quota: &Quota,
        heard: Heard<'_>,
        place: usize,
        limits: &Limits,
    ) {
        if heard.stamp().sequence >= self.answered {
            let update = self.compare(quota, heard, place);
            let seen = quota.remaining.saturating_add(heard.report.cost.of(self.unit)) as f32;
            self.size = quota.limit.map_or(self.size.max(seen), |limit| limit as f32);
            let known_refill = if quota.refills && quota.limit.is_some() { self.refill } else { 0.0 };
            self.refill = reset::refill_rate(quota, limits.max_hold).unwrap_or(known_refill);
            if self.refills() {
                (self.left, self.at, self.braking) =
                    (update.least_left, (update.sent_at + MARGIN).min(now), 0.0);
            } else {
                self.follow_window(now, &update, limits);
            }
            (self.answered, self.reported) = (heard.stamp().sequence, quota.remaining);
        }
        self.lowest = self.lowest.min(quota.remaining as f32);
        if heard.is_alone && !self.refills() && !self.has(REOPENED) {
            // Every request has been answered, so the lowest count has counted them all.
            self.left = self.left.max(self.lowest.into());
            self.flags &= !UNSETTLED;
        }
    }

    fn compare<'a>(&mut self, quota: &'a Quota, heard: Heard<'_>, place: usize) -> Update<'a> {
        let (stamp, sent_at) = (heard.stamp(), heard.report.permit.at);
        let own = heard.report.cost.of(self.unit);
        let spent_then = match self.begun_after.checked_sub(stamp.sequence) {
            // Sends from before this copy began are taken to have cost what this one did.
            Some(between) => (between.saturating_mul(own) as u32).wrapping_neg(),
            None => stamp.spent[place],
        };
        let spent_between = f64::from(spent_then.wrapping_sub(self.spent_when_answered));
        self.spent_when_answered = spent_then;
        let fall = self.reported as f64 - quota.remaining as f64;
        let after_reset = sent_at >= self.at;
        let refused = heard.report.reading.verdict == Verdict::Throttled;
        // Requests sent just before this one may have arrived after it, and be missing from its count.
        let overtaken = (OVERTAKING / stamp.gap.max(1e-6)).ceil().min(stamp.in_flight as f32);
        if !after_reset && !refused && spent_between > 0.0 && fall >= -f64::from(overtaken) {
            let sends = (stamp.sequence - self.answered) as f32;
            let weight = sends / (sends + 7.0 + 8.0 * overtaken);
            self.drain += ((fall / spent_between).min(1000.0) as f32 - self.drain) * weight;
        }
        if after_reset || quota.remaining as f32 > self.lowest + overtaken {
            self.lowest = quota.remaining as f32;
        }
        let most_left = quota.remaining as f64 - self.charge(self.spent.wrapping_sub(spent_then).into());
        let least_left = most_left - f64::from(overtaken) * self.charge(own);
        Update {
            quota,
            sent_at,
            refused,
            after_reset,
            only_fell: fall >= spent_between,
            least_left,
            most_left,
        }
    }

    fn follow_window(&mut self, now: Moment, update: &Update<'_>, limits: &Limits) {
        let &Update { quota, refused, after_reset, least_left, most_left, .. } = update;
        if after_reset && self.answered > 0 {
            let is_whole = quota.remaining as f64 + 1.0 >= RENEWED * f64::from(self.size);
            let was_early = refused && quota.reset.is_some_and(|reset| reset <= quota.rounding);
            self.flags |= if is_whole { RENEWS } else { TRICKLES } | if was_early { ROUNDS_DOWN } else { 0 };
        }
        let resets_at = now + reset::time_to_reset(quota, self.has(ROUNDS_DOWN)).min(limits.max_hold);
        // Each report bounds the same reset from above, until the count shows that it has come.
        let could_be_same = |reset| self.at + quota.rounding.saturating_mul(3) > update.sent_at + reset;
        let is_same = !after_reset && update.only_fell && !refused && quota.reset.is_some_and(could_be_same);
        self.at = if is_same { self.at.min(resets_at) } else { resets_at };
        self.left = if after_reset { least_left } else { self.left.max(least_left).min(most_left) };
        self.flags = self.flags & !REOPENED | UNSETTLED;
        let brakes = *limits.pace() != Pace::Off;
        self.braking = if brakes { reset::braking(quota, self.size.into()) as f32 } else { 0.0 };
    }

    pub(super) fn needed_until(&self) -> Moment {
        let refilling =
            if self.refills() { (f64::from(self.size) - self.left) / f64::from(self.refill) } else { 0.0 };
        self.at + duration(refilling)
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        [&mut self.at, &mut self.last_send].into_iter().for_each(change);
    }
}
