//! One budget's file: a state word, two images of the record, and a label.
//!
//! A writer locks the state word, brings the spare image up to date, and with one compare-and-swap makes it
//! the published one and unlocks. Nobody ever takes over a lock. A waiter that loses patience retires the
//! whole file and replaces it from the published image, so a holder that was only stopped wakes to write
//! in a dead file, and finds that it cannot publish. Damage is mended the same way.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use paceline_core::Moment;
use paceline_core::budget::Record;

use super::brief_lock::pause;
use super::image::{self, EVERY_PART, Image, checksum, each_bit, part};
use crate::store::clock;
use crate::system::Mapping;

/// The state word has a cache line to itself.
const FIRST_IMAGE: usize = 8;
const PAGE_WORDS: usize = 4096 / 8;
const WORDS: usize = FIRST_IMAGE + 2 * image::WORDS;

/// The label is the file's id and the budget's name. It comes last, so a truncation always shows in it.
const LABEL_AT: u64 = WORDS as u64 * 8;
const ID_LENGTH: usize = 8;
pub(super) const LONGEST_NAME: usize = 4096;

/// Ends the name of a file that is not in place yet.
pub(super) const DRAFT: &str = "draft";

/// A tag, a number and four flags. The number counts changes, or in a retired file names its successor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StateWord(u64);

impl StateWord {
    const LOCKED: u64 = 1;
    const RETIRED: u64 = 2;
    const SECOND_IMAGE: u64 = 4;
    /// The word was damaged before the file was retired, so `SECOND_IMAGE` may be wrong.
    const WAS_DAMAGED: u64 = 8;
    const ONE: u64 = 16;
    const TAG: u64 = 0xb7 << 56;

    /// A file's id, which is also where its count starts, with room left to count.
    fn new_id() -> u64 {
        clock::unique() >> 13
    }

    fn first(id: u64) -> Self {
        Self(Self::TAG | (id * Self::ONE))
    }

    fn is_sound(self) -> bool {
        self.0 >> 56 == Self::TAG >> 56
    }

    fn is_live(self) -> bool {
        self.is_sound() && self.0 & Self::RETIRED == 0
    }

    fn retired(self, successor: u64) -> Self {
        let damage = if self.is_sound() { self.0 & Self::WAS_DAMAGED } else { Self::WAS_DAMAGED };
        Self(Self::first(successor).0 | Self::RETIRED | damage | self.0 & Self::SECOND_IMAGE)
    }

    fn successor(self) -> u64 {
        (self.0 & !Self::TAG) / Self::ONE
    }

    fn next(self) -> Self {
        Self((self.0 + Self::ONE) ^ Self::SECOND_IMAGE)
    }

    fn locked(self) -> Self {
        Self(self.0 | Self::LOCKED)
    }

    fn published(self, words: &[AtomicU64; WORDS]) -> &[AtomicU64; image::WORDS] {
        &words[FIRST_IMAGE..].as_chunks().0[usize::from(self.0 & Self::SECOND_IMAGE != 0)]
    }
}

pub(super) struct StateFile {
    mapping: Mapping<WORDS>,
    label: Vec<u8>,
    /// Its device and inode, which no other file can be given while this one is mapped.
    #[cfg(unix)]
    identity: (u64, u64),
}

impl StateFile {
    /// The file at `path`, made or replaced if need be. `None` if it has just changed, and so should be
    /// opened again.
    pub(super) fn open(path: &Path, name: &str, now: Moment) -> io::Result<Option<Self>> {
        let Some(found) = Self::map(path)? else {
            let draft = write_draft(path, StateWord::new_id(), &Image::unused(now), name)?;
            // Unlike a rename, this cannot displace a file that another process has just made.
            let linked = fs::hard_link(&draft, path);
            fs::remove_file(draft)?;
            return unless(ErrorKind::AlreadyExists, linked).map(|_| None);
        };
        if found.word().is_live() && found.label.get(ID_LENGTH..) == Some(name.as_bytes()) {
            return Ok(Some(found));
        }
        found.retire();
        found.replace(path, name, now).map(|()| None)
    }

    fn map(path: &Path) -> io::Result<Option<Self>> {
        let opened = OpenOptions::new().read(true).write(true).open(path);
        let Some(file) = unless(ErrorKind::NotFound, opened)? else { return Ok(None) };
        let label = read_label(&file)?;
        if label.is_empty() {
            file.set_len(LABEL_AT)?;
        }
        Ok(Some(Self {
            mapping: Mapping::new(&file)?,
            label,
            #[cfg(unix)]
            identity: identity(&file.metadata()?),
        }))
    }

    /// Puts a successor in the place of this retired file. The state word elects one draft, and a draft
    /// can be renamed only once, so any number of processes may try, and may stop at any point.
    fn replace(&self, path: &Path, name: &str, now: Moment) -> io::Result<()> {
        let install = |id| unless(ErrorKind::NotFound, fs::rename(draft_path(path, id), path));
        let word = self.word();
        if install(word.successor())?.is_some() || !self.is_at(path) {
            return Ok(());
        }
        let mut image = Image::zeroed();
        let whole = [word, word.next()].into_iter().find(|word| self.load(*word, &mut image, EVERY_PART));
        let is_latest = whole == Some(word) && word.0 & StateWord::WAS_DAMAGED == 0;
        if whole.is_none() {
            image = Image::unused(now);
        } else if !is_latest {
            image.begin_lineage();
        }
        let id = StateWord::new_id();
        let draft = write_draft(path, id, &image, name)?;
        if !self.swap(word, word.retired(id)) {
            return fs::remove_file(draft);
        }
        if !is_latest {
            tracing::warn!(budget = name, "{} was damaged, and has been rebuilt", path.display());
        }
        install(id).map(drop)
    }

    /// Whether `path` still leads to this file, and it has its full length.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        // One system call in place of five, and a slow budget asks on every send. A file that is longer, or on
        // a file system whose inode numbers change, is still known by its label.
        #[cfg(unix)]
        if fs::metadata(path).is_ok_and(|found| {
            identity(&found) == self.identity && found.len() == LABEL_AT + self.label.len() as u64
        }) {
            return true;
        }
        File::open(path).and_then(|file| read_label(&file)).is_ok_and(|label| label == self.label)
    }

    /// Writes to each page, changing nothing. The first write after a page has been saved can wait on the
    /// disk, and must not do so between counting a send and making it.
    pub(super) fn touch(&self) {
        self.mapping.access(|words| {
            words
                .iter()
                .step_by(PAGE_WORDS)
                .for_each(|word| _ = word.fetch_add(std::hint::black_box(0), Relaxed));
        });
    }

    fn word(&self) -> StateWord {
        StateWord(self.mapping.access(|words| words[0].load(Acquire)))
    }

    #[inline]
    fn swap(&self, old: StateWord, new: StateWord) -> bool {
        self.mapping.access(|words| words[0].compare_exchange(old.0, new.0, AcqRel, Acquire).is_ok())
    }

    /// Locks the file if nothing has changed since `seen`.
    #[inline]
    pub(super) fn lock_unchanged(&self, seen: StateWord) -> bool {
        self.swap(seen, seen.locked())
    }

    /// Locks the file, unless it is retired or damaged, or one holder keeps it for longer than `patience`.
    pub(super) fn lock(&self, patience: Duration) -> Option<StateWord> {
        let mut waiting: Option<(StateWord, Instant)> = None;
        loop {
            let word = self.word();
            if !word.is_live() {
                return None;
            }
            if word != word.locked() {
                if self.lock_unchanged(word) {
                    return Some(word);
                }
                continue;
            }
            let (_, since) =
                *waiting.insert(waiting.filter(|(held, _)| *held == word).unwrap_or((word, Instant::now())));
            pause(Some(since.elapsed()).filter(|waited| *waited <= patience)?);
        }
    }

    /// Sends every user of this file to look for its successor.
    pub(super) fn retire(&self) {
        loop {
            let word = self.word();
            if (word.is_sound() && !word.is_live()) || self.swap(word, word.retired(0)) {
                return;
            }
        }
    }

    /// Retires this file, and brings `image` up to its last state if that is whole.
    pub(super) fn leave(self, image: &mut Image) {
        self.retire();
        let word = self.word();
        if word.0 & StateWord::WAS_DAMAGED == 0 {
            self.load(word, image, 0);
        }
    }

    /// Copies into `image` the published parts that differ from its own, and those in `forced`. If any is
    /// damaged, it changes nothing and returns false.
    pub(super) fn load(&self, word: StateWord, image: &mut Image, forced: u64) -> bool {
        let differing = forced | self.mapping.access(|words| differing(word.published(words), image));
        if differing == 0 {
            return true;
        }
        let mut staged = Image::zeroed();
        self.mapping.access(|words| {
            let published = word.published(words);
            for range in each_bit(differing).flat_map(|index| [index..index + 1, part(index)]) {
                let copies = staged.words_mut()[range.clone()].iter_mut().zip(&published[range]);
                copies.for_each(|(own, shared)| *own = shared.load(Relaxed));
            }
        });
        if each_bit(differing).any(|index| checksum(&staged.words()[part(index)]) != staged.sums[index]) {
            return false;
        }
        for index in each_bit(differing) {
            image.sums[index] = staged.sums[index];
            image.words_mut()[part(index)].copy_from_slice(&staged.words()[part(index)]);
        }
        true
    }

    /// Publishes `image` and unlocks the file, which was locked at `word`. `None` if it has been retired
    /// meanwhile, in which case nobody will see the change. `stale` are the parts in which the spare image is
    /// out of date, if that is known.
    #[inline(always)]
    pub(super) fn publish(
        &self,
        word: StateWord,
        image: &mut Image,
        changed: u64,
        stale: Option<u64>,
    ) -> Option<StateWord> {
        if changed == 0 {
            return self.swap(word.locked(), word).then_some(word);
        }
        let next = word.next();
        self.mapping.access(
            #[inline(always)]
            |words| {
                let spare = next.published(words);
                let outdated = changed | stale.unwrap_or_else(|| differing(spare, image));
                // Named one by one, these parts have lengths that are known when compiling, so their loops unroll.
                let [head, bucket, leases] = Record::BUSIEST_PARTS;
                if outdated & 1 << head != 0 {
                    write_part(spare, image, head, changed);
                }
                if outdated & 1 << bucket != 0 {
                    write_part(spare, image, bucket, changed);
                }
                if outdated & 1 << leases != 0 {
                    write_part(spare, image, leases, changed);
                }
                let others = outdated & !(1 << head | 1 << bucket | 1 << leases);
                if others != 0 {
                    write_parts(spare, image, others, changed);
                }
                words[0].compare_exchange(word.locked().0, next.0, Release, Relaxed).is_ok().then_some(next)
            },
        )
    }
}

#[inline(never)]
fn write_parts(shared: &[AtomicU64; image::WORDS], image: &mut Image, parts: u64, changed: u64) {
    each_bit(parts).for_each(|index| write_part(shared, image, index, changed));
}

/// Copies one part of `image` to `shared`, with a new checksum if it is among the `changed`.
#[inline(always)]
fn write_part(shared: &[AtomicU64; image::WORDS], image: &mut Image, index: usize, changed: u64) {
    if changed & 1 << index != 0 {
        image.seal(index);
    }
    shared[index].store(image.sums[index], Relaxed);
    let copies = shared[part(index)].iter().zip(&image.words()[part(index)]);
    copies.for_each(|(shared, own)| shared.store(*own, Relaxed));
}

/// A bit for each part of `shared` that is not the same in `image`.
#[cold]
fn differing(shared: &[AtomicU64; image::WORDS], image: &Image) -> u64 {
    let sums = image.sums.iter().zip(shared).enumerate();
    sums.fold(0, |bits, (index, (own, shared))| bits | u64::from(*own != shared.load(Relaxed)) << index)
}

#[cfg(unix)]
fn identity(file: &fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// The name in the label of the file at `path`.
pub(super) fn read_name(path: &Path) -> Option<String> {
    let label = read_label(&File::open(path).ok()?).ok()?;
    String::from_utf8(label.get(ID_LENGTH..)?.to_vec()).ok()
}

fn read_label(mut file: &File) -> io::Result<Vec<u8>> {
    let mut label = Vec::with_capacity(128);
    file.seek(SeekFrom::Start(LABEL_AT))?;
    file.take((ID_LENGTH + LONGEST_NAME + 1) as u64).read_to_end(&mut label)?;
    Ok(label)
}

fn draft_path(path: &Path, id: u64) -> PathBuf {
    path.with_added_extension(format!("{id:x}.{DRAFT}"))
}

/// Every block is written, so that a full disk shows here and not as a fault in the mapping.
fn write_draft(path: &Path, id: u64, image: &Image, name: &str) -> io::Result<PathBuf> {
    let mut head = [0; FIRST_IMAGE];
    head[0] = StateWord::first(id).0;
    let image = bytemuck::bytes_of(image);
    let contents = [bytemuck::cast_slice(&head), image, image, &id.to_ne_bytes(), name.as_bytes()].concat();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let draft = draft_path(path, id);
    let written = options.write(true).create_new(true).open(&draft)?.write_all(&contents);
    written.inspect_err(|_| drop(fs::remove_file(&draft))).map(|()| draft)
}

/// `None` in place of an error of the `expected` kind.
pub(super) fn unless<T>(expected: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == expected { Ok(None) } else { Err(error) })
}
