//! Everything known about one budget, as plain data that any store can keep.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::cost::Cost;
use super::lateness::Lateness;
use super::learner::Learner;
use super::leases::Leases;
use super::limits::{Limits, WindowLimit};
use super::line::Line;
use super::pacer::{Bucket, LastSend};
use super::quota::Quotas;
use super::window::{History, Window};
use crate::Moment;
use crate::moment::nanos;

/// The most windows, of different lengths or units, that one budget can have in use.
pub(super) const WINDOWS: usize = 8;

/// A window keeps its place at least this long after a client last stated it.
const WINDOW_TENURE: Duration = Duration::from_secs(60);

/// Clients have stated more different windows than a budget has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the clients sharing this budget state more than {WINDOWS} different windows between them")]
pub struct TooManyWindows;

/// What every send changes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    pub last: LastSend,
    pub bucket: Bucket,
    pub line: Line,
    pub leases: Leases,
    pub sent: u64,
    /// Places of the window table that have been used. None is ever emptied, only taken over.
    windows: u64,
}

/// What the server, or an operator, has said.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Advice {
    pub server_hold: Moment,
    pub manual_hold: Moment,
    /// Nobody is paced to go before this, while those who remember a lost record restore it.
    pub restored_by: Moment,
    pub refused: u64,
    /// Sends that were counted and then not made. They keep their sequence numbers.
    pub given_back: u64,
    /// The spacing rate last stated, as an amount and nanoseconds, for display.
    pub stated_amount: f64,
    pub stated_window: u64,
    pub lateness: Lateness,
    pub learner: Learner,
}

/// The state of one budget. All zeroes is a budget that has never been used, and no bit pattern can cause
/// a panic.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    changed: u64,
    head: Head,
    advice: Advice,
    /// A part of its own, since it is large and many servers report none.
    quotas: Quotas,
    windows: [Window; WINDOWS],
    histories: [History; WINDOWS],
}

const HEAD: usize = 0;
const ADVICE: usize = 1;
const QUOTAS: usize = 2;
const FIRST_WINDOW: usize = 3;
const FIRST_HISTORY: usize = FIRST_WINDOW + WINDOWS;

impl Default for Record {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Record {
    /// The version of this layout. A store must not read one version's words as another's.
    pub const VERSION: u32 = 1;

    /// How many parts a record has. A change touches few of them, and a store need only write those.
    pub const PARTS: usize = FIRST_HISTORY + WINDOWS;

    /// The parts that nearly every send changes.
    pub const BUSIEST_PARTS: [usize; 2] = [HEAD, FIRST_WINDOW];

    /// Where part `index` lies in [`Self::words`].
    pub const fn part(index: usize) -> Range<usize> {
        let (start, size) = match index {
            HEAD => (offset_of!(Self, head), size_of::<Head>()),
            ADVICE => (offset_of!(Self, advice), size_of::<Advice>()),
            QUOTAS => (offset_of!(Self, quotas), size_of::<Quotas>()),
            FIRST_WINDOW..FIRST_HISTORY => (
                offset_of!(Self, windows) + (index - FIRST_WINDOW) * size_of::<Window>(),
                size_of::<Window>(),
            ),
            _ => (
                offset_of!(Self, histories) + (index - FIRST_HISTORY) * size_of::<History>(),
                size_of::<History>(),
            ),
        };
        start / 8..(start + size) / 8
    }

    /// The record as words. Only those inside a [part](Self::part) need keeping.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }

    /// The record as words, for loading it.
    pub fn words_mut(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(std::slice::from_mut(self))
    }

    /// A bit for each part that may have changed since the last call.
    pub fn take_changed(&mut self) -> u64 {
        std::mem::take(&mut self.changed)
    }

    /// Until when forgetting this record could let a limit be exceeded or a hold be broken.
    pub fn needed_until(&self) -> Moment {
        let Self { head, advice, .. } = self;
        let spaced = head.last.next(advice.stated_window as f64 / advice.stated_amount.min(1.0));
        let windows = self.windows().map(|(window, _)| window.empty_at());
        [advice.server_hold, advice.manual_hold, self.quotas.needed_until(), head.leases.lapse_at()]
            .into_iter()
            .chain([spaced, head.bucket.full_at()])
            .chain(windows)
            .fold(Moment::NEVER, Moment::max)
    }

    /// When the last send was, or [`Moment::NEVER`].
    pub fn last_send(&self) -> Moment {
        self.head.last.at
    }

    /// Whether it holds a learned rate, which is worth keeping well past [`Self::needed_until`].
    pub fn has_learned(&self) -> bool {
        self.advice.learner.learned_rate().is_some()
    }

    /// Moves the record to another clock, on which `old` reads as `new`, as after a reboot. Nothing is in
    /// flight any more.
    pub fn rebase(&mut self, old: Moment, new: Moment) {
        let change = |moment: &mut Moment| *moment = moment.rebased(old, new);
        let Self { head, advice, .. } = self;
        [&mut head.last.at, &mut advice.server_hold, &mut advice.manual_hold, &mut advice.restored_by]
            .into_iter()
            .for_each(change);
        head.bucket.each_moment(&change);
        head.line.each_moment(&change);
        head.leases = Leases::zeroed();
        self.quotas.each_moment(&change);
        for (window, history) in self.windows.iter_mut().zip(&mut self.histories) {
            window.each_moment(history, &change);
        }
        self.changed = (1 << Self::PARTS) - 1;
    }

    /// Delays sends until `until`, since others may know of later ones than this copy of a lost record does.
    pub fn await_other_accounts(&mut self, until: Moment) {
        self.advice_mut().restored_by = until;
    }

    /// Whether it goes back to a copy of a lost record, and not only to a fresh start.
    pub fn was_restored(&self) -> bool {
        self.advice.restored_by != Moment::NEVER
    }

    /// Takes in another account of the same budget, after a store has lost one of them. The better informed
    /// is kept, with every hold and the fuller of each window. Sends that only the other knew of are lost:
    /// adding them up would count the shared ones again for each process that remembers them.
    pub fn absorb(&mut self, other: &Self, now: Moment) {
        let informed = |it: &Self| (it.head.sent, it.has_learned(), it.quotas.needed_until());
        let mut other = *other;
        if informed(&other) > informed(self) {
            std::mem::swap(self, &mut other);
        }
        if other.head.last.at > self.head.last.at {
            self.head.last = other.head.last;
        }
        if other.head.bucket.full_at() > self.head.bucket.full_at() {
            self.head.bucket = other.head.bucket;
        }
        self.advice.server_hold = self.advice.server_hold.max(other.advice.server_hold);
        self.advice.manual_hold = self.advice.manual_hold.max(other.advice.manual_hold);
        self.advice.restored_by = self.advice.restored_by.max(other.advice.restored_by);
        for (window, history) in other.windows() {
            let limit = WindowLimit { unit: window.unit, length: window.length, most: window.most };
            let known = self.windows().position(|(own, _)| own.serves(&limit));
            let Some(index) = known.or_else(|| self.add_window(now, &limit).ok()) else { continue };
            if window.used(history, now) > self.windows[index].used(&self.histories[index], now) {
                (self.windows[index], self.histories[index]) = (*window, *history);
            }
        }
        self.changed = (1 << Self::PARTS) - 1;
    }

    /// Brings each window up to the sum of two accounts that have no send in common. What was missing is
    /// counted at `now`, which is the safe side.
    pub fn top_up(&mut self, accounts: [&Self; 2], now: Moment) {
        for (window, history) in self.windows.iter_mut().zip(&mut self.histories) {
            let limit = WindowLimit { unit: window.unit, length: window.length, most: window.most };
            let same = accounts.into_iter().flat_map(Self::windows).filter(|(other, _)| other.serves(&limit));
            let sum = same.fold(0, |sum: u64, (other, history)| sum.saturating_add(other.used(history, now)));
            let missing = sum.saturating_sub(window.used(history, now));
            if missing > 0 {
                window.count(history, now, missing);
            }
        }
        self.changed = (1 << Self::PARTS) - 1;
    }

    pub(super) fn clear(&mut self) {
        *self = Self { changed: (1 << Self::PARTS) - 1, ..Self::zeroed() };
    }

    pub(super) fn head(&self) -> &Head {
        &self.head
    }

    pub(super) fn head_mut(&mut self) -> &mut Head {
        self.changed |= 1 << HEAD;
        &mut self.head
    }

    pub(super) fn advice(&self) -> &Advice {
        &self.advice
    }

    pub(super) fn advice_mut(&mut self) -> &mut Advice {
        self.changed |= 1 << ADVICE;
        &mut self.advice
    }

    pub(super) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub(super) fn quotas_mut(&mut self) -> &mut Quotas {
        self.changed |= 1 << QUOTAS;
        &mut self.quotas
    }

    fn window_count(&self) -> usize {
        self.head.windows.min(WINDOWS as u64) as usize
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = (&Window, &History)> {
        self.windows[..self.window_count()].iter().zip(&self.histories)
    }

    /// When every one of `limits`' windows will have room for `cost`.
    pub(super) fn room_at(&self, limits: &Limits, cost: &Cost) -> Moment {
        let room = |limit: &WindowLimit| {
            let (window, history) = self.windows().find(|(window, _)| window.serves(limit))?;
            Some(window.room_at(history, limit.most, cost.of(limit.unit)))
        };
        limits.windows.iter().filter_map(room).fold(Moment::NEVER, Moment::max)
    }

    /// Makes sure that `limits`' windows count everyone's sends from now on.
    pub(super) fn register(&mut self, now: Moment, limits: &Limits) -> Result<(), TooManyWindows> {
        for limit in &limits.windows {
            let known = self.windows().position(|(window, _)| window.serves(limit));
            let index = match known {
                Some(index) => index,
                None => self.add_window(now, limit)?,
            };
            (self.windows[index].most, self.windows[index].stated_at) = (limit.most, now);
            self.changed |= 1 << (FIRST_WINDOW + index);
        }
        if let Some(spacing) = &limits.spacing {
            let stated = (spacing.rate.amount(), nanos(spacing.rate.window()));
            if stated != (self.advice.stated_amount, self.advice.stated_window) {
                let advice = self.advice_mut();
                (advice.stated_amount, advice.stated_window) = stated;
            }
        }
        Ok(())
    }

    #[cold]
    fn add_window(&mut self, now: Moment, limit: &WindowLimit) -> Result<usize, TooManyWindows> {
        let abandoned =
            |window: &Window| now.nanos_since(window.stated_at) > window.length.max(nanos(WINDOW_TENURE));
        let index = match self.window_count() {
            WINDOWS => self.windows.iter().position(abandoned).ok_or(TooManyWindows)?,
            free => {
                self.head_mut().windows = free as u64 + 1;
                free
            }
        };
        (self.windows[index], self.histories[index]) = (Window::new(limit), History::zeroed());
        self.changed |= 1 << (FIRST_HISTORY + index);
        Ok(index)
    }

    /// Counts a send in every window, whoever stated it.
    pub(super) fn count(&mut self, at: Moment, cost: &Cost) {
        for index in 0..self.window_count() {
            let window = &mut self.windows[index];
            let amount = cost.of(window.unit);
            if amount > 0 {
                let closed = window.count(&mut self.histories[index], at, amount);
                self.changed |= 1 << (FIRST_WINDOW + index) | u64::from(closed) << (FIRST_HISTORY + index);
            }
        }
    }

    /// Takes `surplus` back from the send made at `at`, in the windows of more than `longer_than` nanoseconds.
    pub(super) fn refund(&mut self, at: Moment, surplus: &Cost, longer_than: u64) {
        for index in 0..self.window_count() {
            let window = &mut self.windows[index];
            let amount = surplus.of(window.unit);
            if amount > 0 && window.length > longer_than {
                window.refund(&mut self.histories[index], at, amount);
                self.changed |= 1 << (FIRST_WINDOW + index) | 1 << (FIRST_HISTORY + index);
            }
        }
    }
}
