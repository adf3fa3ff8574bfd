//! The allowances that a server reports: spending what is left, and stopping before it refuses.

mod allowance;
mod reset;

use bytemuck::{Pod, Zeroable};

use super::stamp::Heard;
use super::{Cost, Limits};
use crate::Moment;
use crate::reading::{Quota, Verdict};
use allowance::Allowance;

/// How many of a server's allowances are followed at once. Those nearest to empty are kept.
pub(super) const ALLOWANCES: usize = 4;

/// What a server's advice has to say about a send.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Room {
    /// One is spent until then.
    pub resets_at: Moment,
    /// There is room, or will soon be, but not before then.
    pub paced_until: Moment,
    /// Only a reply that is on its way can tell whether there is room.
    pub awaits_reply: bool,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Quotas {
    /// A bit for each place that is in use.
    used: u64,
    places: [Allowance; ALLOWANCES],
}

impl Quotas {
    pub(super) fn is_empty(&self) -> bool {
        self.used == 0
    }

    fn used_places(&self) -> impl Iterator<Item = usize> + use<> {
        let used = self.used;
        (0..ALLOWANCES).filter(move |place| used >> place & 1 == 1)
    }

    #[inline]
    pub(super) fn room(&self, now: Moment, cost: &Cost) -> Room {
        if self.is_empty() { Room::default() } else { self.narrowest_room(now, cost) }
    }

    #[inline(never)]
    fn narrowest_room(&self, now: Moment, cost: &Cost) -> Room {
        let mut room = Room::default();
        self.used_places().for_each(|place| self.places[place].narrow(&mut room, now, cost));
        room
    }

    /// Spends `cost`, and returns each allowance's running total.
    pub(super) fn on_send(&mut self, now: Moment, cost: &Cost) -> [u32; ALLOWANCES] {
        self.used_places().for_each(|place| self.places[place].spend(now, cost));
        self.places.each_ref().map(Allowance::spent)
    }

    /// Takes in the allowances of a reply. Returns whether one of them accounts for a refusal.
    pub(super) fn on_reply(&mut self, now: Moment, heard: Heard<'_>, limits: &Limits) -> bool {
        let reading = &heard.report.reading;
        if heard.later_sends().is_none() {
            return false;
        }
        let mut mentioned = 0;
        for quota in &reading.quotas {
            if let Some(place) = self.place_for(quota, heard, mentioned) {
                mentioned |= 1 << place;
                self.places[place].hear(now, quota, heard, place, limits);
            }
        }
        // Otherwise requests that an allowance does not count would go on draining our copy of it.
        if matches!(reading.verdict, Verdict::Ok | Verdict::Absent) {
            for place in self.used_places().filter(|place| mentioned >> place & 1 == 0) {
                if self.places[place].is_outdated_by(heard) {
                    self.used &= !(1 << place);
                }
            }
        }
        let is_short = |quota: &Quota| {
            quota.remaining < quota.cost.unwrap_or_else(|| heard.report.cost.of(quota.unit)).max(1)
        };
        reading.verdict == Verdict::Throttled && reading.quotas.iter().any(is_short)
    }

    fn place_for(&mut self, quota: &Quota, heard: Heard<'_>, mentioned: u64) -> Option<usize> {
        let known = self.used_places().find(|&place| self.places[place].is(quota));
        if let Some(place) = known {
            // Of two that a reply does not tell apart, the emptier counts.
            return (mentioned >> place & 1 == 0 || self.places[place].reported() > quota.remaining)
                .then_some(place);
        }
        let free = (0..ALLOWANCES).find(|place| self.used >> place & 1 == 0);
        let fullest = || {
            let place = self.used_places().max_by_key(|&place| self.places[place].reported())?;
            self.places[place].reported().gt(&quota.remaining).then_some(place)
        };
        let place = free.or_else(fullest)?;
        self.used |= 1 << place;
        self.places[place] = Allowance::new(quota, heard.latest);
        Some(place)
    }

    /// Until when forgetting these would cause a refusal.
    pub(super) fn needed_until(&self) -> Moment {
        self.used_places().map(|place| self.places[place].needed_until()).fold(Moment::NEVER, Moment::max)
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        self.places.iter_mut().for_each(|allowance| allowance.each_moment(change));
    }
}
