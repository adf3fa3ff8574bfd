//! A sliding window kept as a fixed number of slices.
//!
//! A slice remembers its last send and the smallest gap between its sends, which bounds when each earlier
//! one left. Evenly spaced traffic is therefore counted exactly, and any other to the safe side by at most
//! one slice.

use std::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use super::limits::{WindowLimit, stretched};
use crate::Moment;
use crate::rate::Unit;

/// Slices to a window. Uneven traffic can leave up to one of them unused.
const SLICES: u64 = 32;

/// Sends that are remembered together.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slice {
    last: Moment,
    count: u64,
    /// The fewest nanoseconds for each unit between two of its sends.
    gap: u32,
    /// The most units that one of its sends carried, less one: those left together.
    slack: u32,
}

impl Slice {
    fn of(at: Moment, count: u64) -> Self {
        Self { last: at, count, gap: u32::MAX, slack: narrow(count - 1) }
    }

    fn add(&mut self, at: Moment, count: u64) {
        let mut gap = at.nanos_since(self.last);
        if count > 1 {
            cold_path();
            gap = if count > u64::from(u32::MAX) { 0 } else { gap / count };
            self.slack = self.slack.max(narrow(count - 1));
        }
        self.gap = gap.min(self.gap.into()) as u32;
        self.count = self.count.saturating_add(count);
        self.last = self.last.max(at);
    }

    /// No earlier than when the `nth` unit of this slice was sent, counting from 1.
    fn sent_by(&self, nth: u64) -> Moment {
        let behind = (self.count - nth).saturating_sub(self.slack.into());
        self.last.minus_nanos(behind.saturating_mul(self.gap.into()))
    }
}

fn narrow(value: u64) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}

/// What changes in a window about once a slice. The open slice, which every send changes, is kept apart.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Window {
    /// Nanoseconds.
    pub length: u64,
    pub unit: Unit,
    /// The limit last stated for it, for display. Each client applies its own.
    pub most: u64,
    /// No client has stated it since.
    pub stated_until: Moment,
    /// When the open slice closes.
    closes: Moment,
    /// The sum of the closed slices.
    closed_total: u64,
    len: u64,
    /// Oldest first.
    closed: [Slice; SLICES as usize + 2],
}

impl Window {
    pub(super) fn new(limit: &WindowLimit) -> Self {
        Self { length: limit.length, unit: limit.unit, ..Self::zeroed() }
    }

    pub(super) fn limit(&self) -> WindowLimit {
        WindowLimit { unit: self.unit, length: self.length, most: self.most }
    }

    pub(super) fn serves(&self, limit: &WindowLimit) -> bool {
        self.length == limit.length && self.unit == limit.unit
    }

    fn len(&self) -> usize {
        self.len.min(self.closed.len() as u64) as usize
    }

    fn slices<'a>(&'a self, open: &'a Slice) -> impl Iterator<Item = &'a Slice> {
        self.closed[..self.len()].iter().chain([open])
    }

    /// When `amount` more will fit under `most`.
    #[inline]
    pub(super) fn room_at(&self, open: &Slice, most: u64, amount: u64) -> Moment {
        let excess = self.closed_total.saturating_add(open.count).saturating_add(amount).saturating_sub(most);
        if excess == 0 || amount == 0 { Moment::NEVER } else { self.rid_of(open, excess) }
    }

    /// When the oldest `excess` will have left the window.
    #[cold]
    fn rid_of(&self, open: &Slice, mut excess: u64) -> Moment {
        for slice in self.slices(open) {
            if excess <= slice.count {
                return slice.sent_by(excess).plus_nanos(stretched(self.length));
            }
            excess -= slice.count;
        }
        self.empty_at(open)
    }

    pub(super) fn empty_at(&self, open: &Slice) -> Moment {
        let is_empty = self.closed_total == 0 && open.count == 0;
        if is_empty { Moment::NEVER } else { open.last.plus_nanos(stretched(self.length)) }
    }

    /// How much of the window is spent, rounded up to whole slices.
    pub(super) fn used(&self, open: &Slice, now: Moment) -> u64 {
        let live = self.slices(open).filter(|slice| slice.last.plus_nanos(self.length) > now);
        live.fold(0, |sum, slice| sum.saturating_add(slice.count))
    }

    /// Counts a send, and says whether more than the open slice changed.
    #[inline]
    pub(super) fn count(&mut self, open: &mut Slice, at: Moment, amount: u64) -> bool {
        let closing = at >= self.closes && self.close(open, at);
        if closing {
            *open = Slice::of(at, amount);
        } else {
            open.add(at, amount);
        }
        closing
    }

    #[cold]
    fn close(&mut self, open: &Slice, at: Moment) -> bool {
        let (len, span) = (self.len(), stretched(self.length));
        let expired = self.closed[..len].iter().take_while(|slice| slice.last.plus_nanos(span) <= at).count();
        if len - expired == self.closed.len() {
            return false;
        }
        let gone = self.closed[..expired].iter().fold(0, |sum: u64, slice| sum.saturating_add(slice.count));
        self.closed_total = self.closed_total.saturating_sub(gone).saturating_add(open.count);
        self.closed.copy_within(expired..len, 0);
        self.closed[len - expired] = *open;
        self.len = (len - expired + 1) as u64;
        self.closes = at.plus_nanos(span.div_ceil(SLICES));
        true
    }

    /// Takes back part of what was counted at `at`.
    pub(super) fn refund(&mut self, open: &mut Slice, at: Moment, amount: u64) {
        let (len, longest_slice) = (self.len(), stretched(self.length).div_ceil(SLICES));
        let closed = self.closed[..len].iter_mut().find(|slice| slice.last >= at);
        let is_closed = closed.is_some();
        let slice = closed.unwrap_or(open);
        // Once the send's own slice has expired, a later one must not pay.
        if slice.last >= at && slice.last.nanos_since(at) < longest_slice {
            let amount = amount.min(slice.count);
            slice.count -= amount;
            slice.gap = 0;
            if is_closed {
                self.closed_total = self.closed_total.saturating_sub(amount);
            }
        }
    }

    pub(super) fn each_moment(&mut self, open: &mut Slice, change: &impl Fn(&mut Moment)) {
        self.closed.iter_mut().map(|slice| &mut slice.last).for_each(change);
        [&mut self.stated_until, &mut self.closes, &mut open.last].into_iter().for_each(change);
    }
}
