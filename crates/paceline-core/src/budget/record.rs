//! Everything known about one budget, as plain data that any store can keep.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::cost::Cost;
use super::lateness::Lateness;
use super::learner::Learner;
use super::leases::Leases;
use super::limits::{Limits, Spacing, StatedRate, WindowLimit};
use super::line::Line;
use super::pacer::{Bucket, LastSend};
use super::quota::Quotas;
use super::window::{Slice, Window};
use crate::Moment;
use crate::moment::nanos;

/// The most windows, of different lengths or units, that one budget can have in use.
pub(super) const WINDOWS: usize = 8;

/// A window keeps its place at least this long after a client last stated it.
const WINDOW_TENURE: Duration = Duration::from_secs(60);

/// A window is marked as stated this far ahead, so that few sends need to mark it.
const STATED_AHEAD: Duration = Duration::from_secs(1);

/// Clients have stated more different windows than a budget has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the clients sharing this budget state more than {WINDOWS} different windows between them")]
pub struct TooManyWindows;

/// What every send changes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    pub last: LastSend,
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
    /// The spacing rate last stated.
    pub stated: StatedRate,
}

/// What every reply changes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Experience {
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
    /// Each window's open slice. The first shares a part with the head, since a send changes both.
    open: [Slice; WINDOWS],
    bucket: Bucket,
    line: Line,
    leases: Leases,
    advice: Advice,
    experience: Experience,
    quotas: Quotas,
    windows: [Window; WINDOWS],
}

const HEAD: usize = 0;
const FIRST_OPEN: usize = HEAD;
const BUCKET: usize = FIRST_OPEN + WINDOWS;
const LINE: usize = BUCKET + 1;
const LEASES: usize = LINE + 1;
const ADVICE: usize = LEASES + 1;
const EXPERIENCE: usize = ADVICE + 1;
const QUOTAS: usize = EXPERIENCE + 1;
const FIRST_WINDOW: usize = QUOTAS + 1;

/// Reading a part, and changing it, which marks it as changed.
macro_rules! accessors {
    ($($field:ident $field_mut:ident: $type:ty = $part:ident;)+) => {$(
        pub(super) fn $field(&self) -> &$type {
            &self.$field
        }

        pub(super) fn $field_mut(&mut self) -> &mut $type {
            self.changed |= 1 << $part;
            &mut self.$field
        }
    )+};
}

impl Default for Record {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Record {
    /// The version of this layout. A store must not read one version's words as another's.
    pub const VERSION: u32 = 2;

    /// How many parts a record has. A change touches few of them, and a store need only write those.
    pub const PARTS: usize = FIRST_WINDOW + WINDOWS;

    /// The small parts that most changes touch.
    pub const BUSIEST_PARTS: [usize; 3] = [HEAD, BUCKET, LEASES];

    /// Where part `index` lies in [`Self::words`].
    pub const fn part(index: usize) -> Range<usize> {
        Self::offset_of_part(index) / 8..Self::offset_of_part(index + 1) / 8
    }

    const fn offset_of_part(index: usize) -> usize {
        match index {
            HEAD => offset_of!(Self, head),
            1..BUCKET => offset_of!(Self, open) + (index - FIRST_OPEN) * size_of::<Slice>(),
            BUCKET => offset_of!(Self, bucket),
            LINE => offset_of!(Self, line),
            LEASES => offset_of!(Self, leases),
            ADVICE => offset_of!(Self, advice),
            EXPERIENCE => offset_of!(Self, experience),
            QUOTAS => offset_of!(Self, quotas),
            _ => offset_of!(Self, windows) + (index - FIRST_WINDOW) * size_of::<Window>(),
        }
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
        let spaced = head.last.next(advice.stated.window as f64 / advice.stated.amount.min(1.0));
        let windows = self.windows().map(|(window, open)| window.empty_at(open));
        [advice.server_hold, advice.manual_hold, self.quotas.needed_until(), self.leases.lapse_at()]
            .into_iter()
            .chain([spaced, self.bucket.full_at()])
            .chain(windows)
            .fold(Moment::NEVER, Moment::max)
    }

    /// When the last send was, or [`Moment::NEVER`].
    pub fn last_send(&self) -> Moment {
        self.head.last.at
    }

    /// Whether it holds a learned rate, which is worth keeping well past [`Self::needed_until`].
    pub fn has_learned(&self) -> bool {
        self.experience.learner.learned_rate().is_some()
    }

    /// Moves the record to another clock, on which `old` reads as `new`, as after a reboot. Nothing is in
    /// flight any more.
    pub fn rebase(&mut self, old: Moment, new: Moment) {
        let change = |moment: &mut Moment| *moment = moment.rebased(old, new);
        let Self { head, advice, .. } = self;
        [&mut head.last.at, &mut advice.server_hold, &mut advice.manual_hold, &mut advice.restored_by]
            .into_iter()
            .for_each(change);
        self.bucket.each_moment(&change);
        self.line.each_moment(&change);
        self.leases = Leases::zeroed();
        self.quotas.each_moment(&change);
        for (window, open) in self.windows.iter_mut().zip(&mut self.open) {
            window.each_moment(open, &change);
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
        if other.bucket.full_at() > self.bucket.full_at() {
            self.bucket = other.bucket;
        }
        self.advice.server_hold = self.advice.server_hold.max(other.advice.server_hold);
        self.advice.manual_hold = self.advice.manual_hold.max(other.advice.manual_hold);
        self.advice.restored_by = self.advice.restored_by.max(other.advice.restored_by);
        for (window, open) in other.windows() {
            let limit = window.limit();
            let Some(index) = self.window_for(&limit).or_else(|| self.add_window(now, &limit).ok()) else {
                continue;
            };
            if window.used(open, now) > self.windows[index].used(&self.open[index], now) {
                (self.windows[index], self.open[index]) = (*window, *open);
            }
        }
        self.changed = (1 << Self::PARTS) - 1;
    }

    /// Brings each window up to the sum of two accounts that have no send in common. What was missing is
    /// counted at `now`, which is the safe side.
    pub fn top_up(&mut self, accounts: [&Self; 2], now: Moment) {
        for (window, open) in self.windows.iter_mut().zip(&mut self.open) {
            let limit = window.limit();
            let same = accounts.into_iter().flat_map(Self::windows).filter(|(other, _)| other.serves(&limit));
            let sum = same.fold(0, |sum: u64, (other, open)| sum.saturating_add(other.used(open, now)));
            let missing = sum.saturating_sub(window.used(open, now));
            if missing > 0 {
                window.count(open, now, missing);
            }
        }
        self.changed = (1 << Self::PARTS) - 1;
    }

    pub(super) fn clear(&mut self) {
        *self = Self { changed: (1 << Self::PARTS) - 1, ..Self::zeroed() };
    }

    accessors! {
        head head_mut: Head = HEAD;
        bucket bucket_mut: Bucket = BUCKET;
        line line_mut: Line = LINE;
        leases leases_mut: Leases = LEASES;
        advice advice_mut: Advice = ADVICE;
        experience experience_mut: Experience = EXPERIENCE;
        quotas quotas_mut: Quotas = QUOTAS;
    }

    fn window_count(&self) -> usize {
        self.head.windows.min(WINDOWS as u64) as usize
    }

    /// Each window, with its open slice.
    pub(super) fn windows(&self) -> impl Iterator<Item = (&Window, &Slice)> {
        self.windows[..self.window_count()].iter().zip(&self.open)
    }

    #[inline(always)]
    fn window_for(&self, limit: &WindowLimit) -> Option<usize> {
        (0..self.window_count()).find(|&index| self.windows[index].serves(limit))
    }

    /// Makes sure that `limits`' windows count everyone's sends from now on, and says when every one of them
    /// will have room for `cost`.
    #[inline(always)]
    pub(super) fn room_at(
        &mut self,
        now: Moment,
        limits: &Limits,
        cost: &Cost,
    ) -> Result<Moment, TooManyWindows> {
        let mut room_at = Moment::NEVER;
        for limit in &limits.windows {
            let is_current = |window: &Window| window.most == limit.most && window.stated_until >= now;
            let index = match self.window_for(limit).filter(|&index| is_current(&self.windows[index])) {
                Some(index) => index,
                None => self.state_window(now, limit)?,
            };
            let (window, open) = (&self.windows[index], &self.open[index]);
            room_at = room_at.max(window.room_at(open, limit.most, cost.of(limit.unit)));
        }
        Ok(room_at)
    }

    /// Notes the spacing rate of the client that is asking.
    #[inline]
    pub(super) fn state_spacing(&mut self, spacing: &Spacing) {
        if bytes_of(&spacing.stated) != bytes_of(&self.advice.stated) {
            self.advice_mut().stated = spacing.stated;
        }
    }

    #[cold]
    fn state_window(&mut self, now: Moment, limit: &WindowLimit) -> Result<usize, TooManyWindows> {
        let index = self.window_for(limit).map_or_else(|| self.add_window(now, limit), Ok)?;
        (self.windows[index].most, self.windows[index].stated_until) = (limit.most, now + STATED_AHEAD);
        self.changed |= 1 << (FIRST_WINDOW + index);
        Ok(index)
    }

    fn add_window(&mut self, now: Moment, limit: &WindowLimit) -> Result<usize, TooManyWindows> {
        let abandoned =
            |window: &Window| now.nanos_since(window.stated_until) > window.length.max(nanos(WINDOW_TENURE));
        let index = match self.window_count() {
            WINDOWS => self.windows.iter().position(abandoned).ok_or(TooManyWindows)?,
            free => {
                self.head_mut().windows = free as u64 + 1;
                free
            }
        };
        (self.windows[index], self.open[index]) = (Window::new(limit), Slice::zeroed());
        self.changed |= 1 << (FIRST_OPEN + index) | 1 << (FIRST_WINDOW + index);
        Ok(index)
    }

    /// Counts a send in every window, whoever stated it.
    #[inline(always)]
    pub(super) fn count(&mut self, at: Moment, cost: &Cost) {
        let mut changed = self.changed;
        for index in 0..self.window_count() {
            let window = &mut self.windows[index];
            let amount = cost.of(window.unit);
            if amount > 0 {
                let closed = window.count(&mut self.open[index], at, amount);
                changed |= 1 << (FIRST_OPEN + index) | u64::from(closed) << (FIRST_WINDOW + index);
            }
        }
        self.changed = changed;
    }

    /// Takes `surplus` back from the send made at `at`, in the windows of more than `longer_than` nanoseconds.
    pub(super) fn refund(&mut self, at: Moment, surplus: &Cost, longer_than: u64) {
        for index in 0..self.window_count() {
            let window = &mut self.windows[index];
            let amount = surplus.of(window.unit);
            if amount > 0 && window.length > longer_than {
                window.refund(&mut self.open[index], at, amount);
                self.changed |= 1 << (FIRST_OPEN + index) | 1 << (FIRST_WINDOW + index);
            }
        }
    }
}
