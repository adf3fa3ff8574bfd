//! Budgets that every process of one user shares, in one small mapped file each.

mod brief_lock;
mod folder;
mod handle;
mod image;
mod state_file;
#[cfg(test)]
mod tests;

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io};

use futures_util::future::BoxFuture;
use paceline_core::Moment;
use paceline_core::budget::Budget;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Clock, KEPT_WHEN_IDLE, Key, Ledger, LocalLedger, Store, StoreError, clock, layout, wanted_until,
};
use brief_lock::BriefLock;
use folder::Folder;
use handle::Handle;
use state_file::{DRAFT, LONGEST_NAME, read_name, unless};

/// The version of what this module adds to a record's own layout.
const FORMAT: u32 = 1;

/// A sweep follows one new record in this many, at random, and looks at four times as many files. It grows
/// with the folder, so that listing it costs the same for each new record.
static SWEEP_PERIOD: AtomicUsize = AtomicUsize::new(SHORTEST_SWEEP_PERIOD);
const SHORTEST_SWEEP_PERIOD: usize = 16;

/// A draft this old was left by a killed process.
const DRAFT_LIFE: Duration = Duration::from_secs(60);

/// Another version's file, or an unreadable one, is left alone for this long after its last change.
const STRANGER_LIFE: Duration = Duration::from_secs(32 * 24 * 3600);

pub(crate) struct FileStore {
    folder: Arc<Folder>,
    clock: Clock,
    /// Ends every file's name, so that versions do not read each other's.
    extension: String,
}

impl FileStore {
    pub(crate) fn new(state_dir: Option<&Path>, clock: Clock) -> Result<Self, StoreError> {
        let folder = Arc::new(Folder::find(state_dir)?);
        Ok(Self { folder, clock, extension: layout(FORMAT) })
    }

    fn path(&self, key: &Key) -> PathBuf {
        let credential = key.credential.map(|hash| format!("-{hash:x}")).unwrap_or_default();
        let name = xxh3_128(key.name.as_bytes());
        self.folder.path().join(format!("{name:032x}{credential}.{}", self.extension))
    }

    /// The key of a file of this version whose label agrees with its name.
    fn key_of(&self, path: &Path) -> Option<Key> {
        let credential = path.file_stem()?.to_str()?.split_once('-').map(|(_, hash)| hash);
        let credential = credential.and_then(|hash| u64::from_str_radix(hash, 16).ok());
        Some(Key { name: read_name(path)?.into(), credential }).filter(|key| self.path(key) == path)
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let entries = unless(io::ErrorKind::NotFound, fs::read_dir(self.folder.path()))?;
        entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
    }

    fn handle(&self, key: &Key) -> Handle {
        let (path, period) = (self.path(key), SWEEP_PERIOD.load(Relaxed));
        if (clock::unique() as usize).is_multiple_of(period) && !path.exists() {
            self.sweep(KEPT_WHEN_IDLE, 4 * period);
        }
        Handle::new(self.folder.clone(), path, key.name.clone())
    }

    /// If there are more than `kept` files, evicts those that can go among a random `sample`.
    fn sweep(&self, kept: usize, sample: usize) {
        let mut files = self.files().unwrap_or_default();
        SWEEP_PERIOD.store((files.len() / 128).max(SHORTEST_SWEEP_PERIOD), Relaxed);
        fastrand::Rng::with_seed(clock::unique()).shuffle(&mut files);
        let (crowded, mut excess) = (files.len() > 2 * kept, files.len().saturating_sub(kept));
        for path in files.into_iter().take(sample) {
            if excess > 0 && self.evict(path, crowded) {
                excess -= 1;
            }
        }
    }

    /// A `crowded` folder gives up learned rates too.
    fn evict(&self, path: PathBuf, crowded: bool) -> bool {
        let Some(key) = self.key_of(&path) else {
            let life = if path.extension() == Some(DRAFT.as_ref()) { DRAFT_LIFE } else { STRANGER_LIFE };
            let age = fs::metadata(&path).and_then(|file| file.modified()).map(|time| time.elapsed());
            return matches!(age, Ok(Ok(age)) if age > life) && fs::remove_file(path).is_ok();
        };
        let mut handle = Handle::new(self.folder.clone(), path, key.name);
        let Ok(now) = handle.lock(&self.clock) else { return false };
        let idle =
            now >= if crowded { handle.record().needed_until() } else { wanted_until(handle.record()) };
        if idle {
            handle.evict();
        } else {
            handle.publish();
        }
        idle
    }
}

impl Store for FileStore {
    fn open(&self, key: &Key) -> Result<Box<dyn Ledger>, StoreError> {
        if key.name.len() > LONGEST_NAME {
            return Err(StoreError::Unusable(format!("a budget's name may be {LONGEST_NAME} bytes at most")));
        }
        let handles = (self.handle(&key.shared()), key.credential.map(|_| self.handle(key)));
        Ok(Box::new(FileLedger { clock: self.clock.clone(), handles: BriefLock::new(handles) }))
    }

    fn keys(&self) -> BoxFuture<'_, Result<Vec<Key>, StoreError>> {
        let folder = self.folder.path().display();
        let files =
            self.files().map_err(|error| StoreError::Unusable(format!("cannot list {folder}: {error}")));
        Box::pin(ready(files.map(|files| files.iter().filter_map(|path| self.key_of(path)).collect())))
    }
}

struct FileLedger {
    clock: Clock,
    /// The shared record's, which is always locked first, and the credential's.
    handles: BriefLock<(Handle, Option<Handle>)>,
}

impl FileLedger {
    /// `None` if the file was replaced meanwhile, so that the change does not stand.
    // Inside the caller's loop, the compiler would work out much in advance that is seldom needed.
    #[inline(never)]
    fn attempt<T>(
        &self,
        change: &mut impl FnMut(&mut Budget<'_>, Moment) -> T,
    ) -> Result<Option<T>, StoreError> {
        let (shared, credential) = &mut *self.handles.lock();
        let now = shared.lock(&self.clock)?;
        let Some(credential) = credential else {
            let result = change(&mut Budget::new(shared.record(), None), now);
            return Ok(shared.publish().then_some(result));
        };
        let now = credential.lock(&self.clock).inspect_err(|_| _ = shared.publish())?;
        let result = change(&mut Budget::new(shared.record(), Some(credential.record())), now);
        // If only one of the two stands, a send is counted twice in it, which is the safe side.
        Ok((credential.publish() & shared.publish()).then_some(result))
    }
}

impl LocalLedger for FileLedger {
    #[inline]
    fn with<T>(&self, mut change: impl FnMut(&mut Budget<'_>, Moment) -> T) -> Result<T, StoreError> {
        loop {
            if let Some(result) = self.attempt(&mut change)? {
                return Ok(result);
            }
        }
    }
}
