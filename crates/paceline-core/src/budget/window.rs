//! A sliding window kept as a fixed number of slices.
//!
//! A slice remembers its last send and the smallest gap between its sends, which bounds when each earlier
//! one left. Evenly spaced traffic is therefore counted exactly, and any other to the safe side by at most
//! one slice.

use bytemuck::{Pod, Zeroable};

use super::limits::{WindowLimit, stretched};
use crate::Moment;
use crate::rate::Unit;

/// Slices to a window. Uneven traffic can leave up to one of them unused.
const SLICES: u64 = 32;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Slice {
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
        let elapsed = at.nanos_since(self.last);
        let gap = if count == 1 { elapsed } else { elapsed / count };
        self.gap = if count > u64::from(u32::MAX) { 0 } else { self.gap.min(narrow(gap)) };
        self.slack = self.slack.max(narrow(count - 1));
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

/// The part of a window that every send changes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Window {
    /// Nanoseconds; zero marks a free place in the table.
    pub length: u64,
    pub unit: Unit,
    /// The limit last stated for it, for display. Each client applies its own.
    pub most: u64,
    pub stated_at: Moment,
    total: u64,
    closes: Moment,
    open: Slice,
}

/// The closed slices of a window, oldest first. They change once a slice.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct History {
    len: u64,
    slices: [Slice; SLICES as usize + 2],
}

impl History {
    fn len(&self) -> usize {
        self.len.min(self.slices.len() as u64) as usize
    }

    fn closed(&self) -> &[Slice] {
        &self.slices[..self.len()]
    }
}

impl Window {
    pub(super) fn new(limit: &WindowLimit) -> Self {
        Self { length: limit.length, unit: limit.unit, ..Self::zeroed() }
    }

    pub(super) fn serves(&self, limit: &WindowLimit) -> bool {
        self.length == limit.length && self.unit == limit.unit
    }

    /// When `amount` more will fit under `most`.
    pub(super) fn room_at(&self, history: &History, most: u64, amount: u64) -> Moment {
        let mut excess = self.total.saturating_add(amount).saturating_sub(most);
        if excess == 0 || amount == 0 {
            return Moment::NEVER;
        }
        for slice in history.closed().iter().chain([&self.open]) {
            if excess <= slice.count {
                return slice.sent_by(excess).plus_nanos(stretched(self.length));
            }
            excess -= slice.count;
        }
        self.empty_at()
    }

    pub(super) fn empty_at(&self) -> Moment {
        if self.total == 0 { Moment::NEVER } else { self.open.last.plus_nanos(stretched(self.length)) }
    }

    /// How much of the window is spent, rounded up to whole slices.
    pub(super) fn used(&self, history: &History, now: Moment) -> u64 {
        let live = |slice: &&Slice| slice.last.plus_nanos(self.length) > now;
        history
            .closed()
            .iter()
            .chain([&self.open])
            .filter(live)
            .fold(0, |sum, slice| sum.saturating_add(slice.count))
    }

    /// Counts a send, and says whether `history` changed.
    pub(super) fn count(&mut self, history: &mut History, at: Moment, amount: u64) -> bool {
        self.total = self.total.saturating_add(amount);
        let closing = at >= self.closes && self.close(history, at);
        if closing {
            self.open = Slice::of(at, amount);
            self.closes = at.plus_nanos(stretched(self.length).div_ceil(SLICES));
        } else {
            self.open.add(at, amount);
        }
        closing
    }

    fn close(&mut self, history: &mut History, at: Moment) -> bool {
        let (len, span) = (history.len(), stretched(self.length));
        let expired = history.closed().iter().take_while(|slice| slice.last.plus_nanos(span) <= at).count();
        if len - expired == history.slices.len() {
            return false;
        }
        self.total =
            history.slices[..expired].iter().fold(self.total, |sum, slice| sum.saturating_sub(slice.count));
        history.slices.copy_within(expired..len, 0);
        history.slices[len - expired] = self.open;
        history.len = (len - expired + 1) as u64;
        true
    }

    /// Takes back part of what was counted at `at`.
    pub(super) fn refund(&mut self, history: &mut History, at: Moment, amount: u64) {
        let len = history.len();
        let mut slices = history.slices[..len].iter_mut().chain([&mut self.open]);
        let longest_slice = stretched(self.length).div_ceil(SLICES);
        // Once the send's own slice has expired, a later one must not pay.
        if let Some(slice) =
            slices.find(|slice| slice.last >= at).filter(|s| s.last.nanos_since(at) < longest_slice)
        {
            let amount = amount.min(slice.count);
            slice.count -= amount;
            slice.gap = 0;
            self.total = self.total.saturating_sub(amount);
        }
    }

    pub(super) fn each_moment(&mut self, history: &mut History, change: &impl Fn(&mut Moment)) {
        history.slices.iter_mut().map(|slice| &mut slice.last).for_each(change);
        [&mut self.stated_at, &mut self.closes, &mut self.open.last].into_iter().for_each(change);
    }
}
