//! Slots taken from Redis ahead of need, so that a fast queue does not make a round trip for each send.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::Moment;
use paceline_core::budget::{Admission, Ask, Cause, Cost, Limits, Slot, Turn, Wait};

use super::account::Account;

/// How long after it was due a slot may be used. It comes out of the margin on every window.
pub(super) const FRESH_FOR: Duration = Duration::from_millis(8);

const LONGEST_RUN: usize = 1024;

/// One queue's slots, which are due by the local clock.
#[derive(Default)]
pub(super) struct Stock {
    slots: VecDeque<Slot>,
    terms: Option<Terms>,
    /// The account's count of alarms before they were asked for.
    alarms: u64,
    interval: Duration,
    /// The length of the last run, how much of it was used, and when it went stale.
    taken: usize,
    used: usize,
    stale_at: Moment,
    wanted: usize,
}

/// What a run was admitted for.
struct Terms {
    limits: Limits,
    cost: Cost,
    tracked: bool,
}

impl Stock {
    /// The answer to `ask`, if there is a slot for it.
    pub(super) fn serve(&mut self, account: &Arc<Account>, ask: &Ask<'_>, now: Moment) -> Option<Admission> {
        let is_void = self.alarms != account.alarms() || !self.suits(ask);
        self.give_back(account, |slot| is_void || is_stale(slot, now));
        let Slot { due, permit } = *self.slots.front()?;
        if due > now || !ask.prepared {
            let (duration, interval) = (due.since(now), self.interval);
            return Some(Admission::Wait(Wait {
                duration,
                cause: Cause::Pace,
                interval,
                turn: Turn::default(),
            }));
        }
        self.slots.pop_front();
        self.used += 1;
        Some(Admission::Go(permit))
    }

    /// How many slots to ask for. An unused slot is wasted, so runs grow only while they are used up.
    pub(super) fn wanted(&mut self, ask: &Ask<'_>, now: Moment) -> usize {
        let taken = std::mem::take(&mut self.taken);
        self.wanted = match taken {
            _ if !self.suits(ask) => 1,
            0 => self.wanted,
            _ if now > self.stale_at => self.used / 2,
            _ if self.used == taken => taken + taken / 4 + 1,
            _ => self.used,
        };
        // A slot in stock counts as in flight, and must leave the others room.
        let room = if ask.tracked { ask.limits.concurrency as usize / 4 } else { LONGEST_RUN };
        self.wanted.min(room).clamp(1, LONGEST_RUN)
    }

    /// Takes in a run, and says when all of it will be stale.
    pub(super) fn fill(
        &mut self,
        account: &Arc<Account>,
        ask: &Ask<'_>,
        (slots, interval): (Vec<Slot>, Duration),
        alarms: u64,
    ) -> Moment {
        self.give_back(account, |_| true);
        if !self.suits(ask) {
            self.terms =
                Some(Terms { limits: ask.limits.clone(), cost: ask.cost.clone(), tracked: ask.tracked });
        }
        self.stale_at = slots.last().map_or(Moment::NEVER, |slot| slot.due + FRESH_FOR);
        (self.taken, self.used, self.interval, self.alarms) = (slots.len(), 0, interval, alarms);
        self.slots = slots.into();
        self.stale_at
    }

    /// Gives back the leading slots that are `unwanted`.
    pub(super) fn give_back(&mut self, account: &Arc<Account>, unwanted: impl Fn(&Slot) -> bool) {
        let count = self.slots.iter().take_while(|slot| unwanted(slot)).count();
        if let Some(Terms { cost, tracked, .. }) = self.terms.as_ref().filter(|_| count > 0) {
            let (slots, cost, tracked) = (Vec::from_iter(self.slots.drain(..count)), cost.clone(), *tracked);
            account.defer(false, move |budget, _| {
                slots.iter().for_each(|slot| budget.give_back(&slot.permit, &cost, tracked));
            });
        }
    }

    fn suits(&self, ask: &Ask<'_>) -> bool {
        let same = |terms: &Terms| {
            terms.tracked == ask.tracked && terms.cost == *ask.cost && terms.limits == *ask.limits
        };
        self.terms.as_ref().is_some_and(same)
    }
}

pub(super) fn is_stale(slot: &Slot, now: Moment) -> bool {
    now > slot.due + FRESH_FOR
}
