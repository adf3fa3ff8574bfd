//! One copy of a budget's record, as it lies in a state file and in a process's own memory.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use paceline_core::Moment;
use paceline_core::budget::Record;
use xxhash_rust::xxh3::xxh3_64;

use crate::store::clock;

/// The record's parts, then the anchor.
pub(super) const PARTS: usize = Record::PARTS + 1;
pub(super) const ANCHOR_PART: u64 = 1 << Record::PARTS;
pub(super) const EVERY_PART: u64 = (1 << PARTS) - 1;
pub(super) const WORDS: usize = size_of::<Image>() / 8;

/// Where boots cannot be told apart, the wall clock gaining this much on the machine's is taken for one.
const SIGN_OF_REBOOT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Image {
    /// A checksum of each part, which also tells whether two copies of it are the same.
    pub sums: [u64; PARTS],
    pub anchor: Anchor,
    pub record: Record,
}

/// Ties a record's moments to the wall clock, so that they can be carried over a reboot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Anchor {
    /// Drawn when a record may lack what its users know, and kept when it moves whole to another file.
    pub lineage: u64,
    pub boot: u64,
    pub at: Moment,
    pub wall: Moment,
}

/// Where part `index` lies in [`Image::words`].
#[inline(always)]
pub(super) fn part(index: usize) -> Range<usize> {
    const BOUNDS: [(usize, usize); PARTS] = {
        let (anchor, record) = (offset_of!(Image, anchor) / 8, offset_of!(Image, record) / 8);
        let mut bounds = [(anchor, record); PARTS];
        let mut index = 0;
        while index < Record::PARTS {
            bounds[index] = (record + Record::part(index).start, record + Record::part(index).end);
            index += 1;
        }
        bounds
    };
    BOUNDS[index].0..BOUNDS[index].1
}

/// The indexes of the parts in a set of them.
#[inline]
pub(super) fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        index
    })
}

#[inline(always)]
pub(super) fn checksum(words: &[u64]) -> u64 {
    xxh3_64(bytemuck::cast_slice(words))
}

impl Image {
    /// The image of a budget that has never been used.
    pub(super) fn unused(now: Moment) -> Self {
        let anchor = Anchor { lineage: clock::unique(), boot: clock::boot(), at: now, wall: clock::wall() };
        let mut image = Self { anchor, ..Self::zeroed() };
        (0..PARTS).for_each(|index| image.seal(index));
        image
    }

    /// Has those who knew a later state than this one restore it.
    pub(super) fn begin_lineage(&mut self) {
        self.anchor.lineage = clock::unique();
        self.seal(Record::PARTS);
    }

    pub(super) fn words(&self) -> &[u64; WORDS] {
        bytemuck::cast_ref(self)
    }

    pub(super) fn words_mut(&mut self) -> &mut [u64; WORDS] {
        bytemuck::cast_mut(self)
    }

    /// Brings the checksum of part `index` up to date.
    #[inline(always)]
    pub(super) fn seal(&mut self, index: usize) {
        self.sums[index] = checksum(&self.words()[part(index)]);
    }

    /// Anchors the record at `now`, first moving it to this boot's clock if it is on another's.
    pub(super) fn drop_anchor(&mut self, boot: u64, now: Moment, wall: Moment) {
        let old = self.anchor;
        let then = old.at + wall.since(old.wall);
        let rebooted = old.boot != boot || old.at > now || (boot == 0 && then.since(now) > SIGN_OF_REBOOT);
        if rebooted {
            self.record.rebase(then, now);
        }
        self.anchor = Anchor { boot, at: now, wall, ..old };
    }
}
