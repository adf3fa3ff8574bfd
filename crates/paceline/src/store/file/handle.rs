//! One process's way to a record, through whichever file holds it at the moment.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, mem};

use bytemuck::Zeroable;
use paceline_core::Moment;
use paceline_core::budget::Record;

use super::folder::Folder;
use super::image::{ANCHOR_PART, EVERY_PART, Image};
use super::state_file::{StateFile, StateWord, unless};
use crate::store::{Clock, StoreError, clock};

/// How long a lock may be held before its file is replaced. Doing so needlessly costs only a new file. The
/// wait doubles each time, so that on a very slow disk someone still gets through.
const FIRST_PATIENCE: Duration = Duration::from_millis(20);
const MOST_PATIENCE: Duration = Duration::from_millis(320);

/// How often a file in use is checked for having been deleted, which would split the budget.
const CHECK_EVERY: Duration = Duration::from_millis(100);

const MOST_TRIES: usize = 64;

pub(super) struct Handle {
    folder: Arc<Folder>,
    path: PathBuf,
    name: Arc<str>,
    /// The file, and its state word when `image` last matched it.
    file: Option<(StateFile, StateWord)>,
    image: Box<Image>,
    /// Parts changed under the present lock, besides those that the record reports.
    changed: u64,
    /// The parts that the file's last change touched, while that change is our own.
    last_changed: Option<u64>,
    check_at: Moment,
}

impl Handle {
    pub(super) fn new(folder: Arc<Folder>, path: PathBuf, name: Arc<str>) -> Self {
        let image = Box::new(Image::zeroed());
        Self {
            folder,
            path,
            name,
            file: None,
            image,
            changed: 0,
            last_changed: None,
            check_at: Moment::NEVER,
        }
    }

    /// The record, which may be used between [`Self::lock`] and [`Self::publish`].
    pub(super) fn record(&mut self) -> &mut Record {
        &mut self.image.record
    }

    /// Locks the record, and tells the time. A send must not be counted before a wait for the lock.
    #[inline(always)]
    pub(super) fn lock(&mut self, clock: &Clock) -> Result<Moment, StoreError> {
        let is_locked = self.file.as_ref().is_some_and(|(file, seen)| file.lock_unchanged(*seen));
        match is_locked.then(|| clock.now()) {
            Some(now) if now < self.check_at => Ok(now),
            _ => self.lock_and_load(clock, is_locked),
        }
    }

    /// Unlocks the record, and says whether its changes stand.
    #[inline(always)]
    pub(super) fn publish(&mut self) -> bool {
        let changed = self.image.record.take_changed() | mem::take(&mut self.changed);
        let Some((file, seen)) = &mut self.file else { return false };
        let stale = if changed == 0 { None } else { self.last_changed.replace(changed) };
        file.publish(*seen, &mut self.image, changed, stale).map(|word| *seen = word).is_some()
    }

    /// Deletes the locked record.
    pub(super) fn evict(mut self) {
        // In the other order, the file deleted could be the successor.
        drop(fs::remove_file(&self.path));
        self.leave();
    }

    #[cold]
    fn lock_and_load(&mut self, clock: &Clock, is_locked: bool) -> Result<Moment, StoreError> {
        if is_locked {
            self.publish();
        }
        self.last_changed = None;
        let check_due = clock.now() >= self.check_at;
        if check_due && self.file.as_ref().is_some_and(|(file, _)| !file.is_at(&self.path)) {
            self.leave();
        }
        let mut patience = FIRST_PATIENCE;
        for _ in 0..MOST_TRIES {
            if let Some((file, seen)) = &mut self.file {
                if check_due {
                    file.touch();
                }
                if let Some(word) = file.lock(patience).filter(|word| file.load(*word, &mut self.image, 0)) {
                    let now = clock.now();
                    *seen = word;
                    if check_due {
                        self.image.drop_anchor(clock::boot(), now, clock::wall());
                        (self.changed, self.check_at) = (ANCHOR_PART, now + CHECK_EVERY);
                    }
                    return Ok(now);
                }
                self.leave();
                patience = (patience * 2).min(MOST_PATIENCE);
            }
            // The folder may be deleted under us too.
            let attached = unless(ErrorKind::NotFound, self.attach(clock, patience));
            attached.map_err(|error| self.fault(&error))?;
        }
        Err(StoreError::Unreachable(format!("{} keeps being replaced or damaged", self.path.display())))
    }

    fn leave(&mut self) {
        if let Some((file, _)) = self.file.take() {
            file.leave(&mut self.image);
        }
    }

    /// Takes one step toward having a file.
    fn attach(&mut self, clock: &Clock, patience: Duration) -> io::Result<()> {
        self.folder.secure()?;
        let Some(file) = StateFile::open(&self.path, &self.name, clock.now())? else { return Ok(()) };
        let mut found = Image::zeroed();
        let Some(word) = file.lock(patience).filter(|word| file.load(*word, &mut found, EVERY_PART)) else {
            file.retire();
            return Ok(());
        };
        found.drop_anchor(clock::boot(), clock.now(), clock::wall());
        if ![0, found.anchor.lineage].contains(&self.image.anchor.lineage) {
            found.record.absorb(&self.image.record, clock.now());
        }
        let changed = found.record.take_changed() | ANCHOR_PART;
        if let Some(word) = file.publish(word, &mut found, changed, None) {
            (self.file, *self.image) = (Some((file, word)), found);
        }
        Ok(())
    }

    fn fault(&self, error: &io::Error) -> StoreError {
        let message = format!("cannot use the budget file {}: {error}", self.path.display());
        let lasting = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::IsADirectory];
        if lasting.contains(&error.kind()) || error.raw_os_error().is_none() {
            StoreError::Unusable(message)
        } else {
            StoreError::Unreachable(message)
        }
    }
}
