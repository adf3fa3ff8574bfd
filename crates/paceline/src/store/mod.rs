//! Where budgets are kept.
//!
//! A store offers one operation: change a budget's records atomically, on the store's clock. What the
//! change does is decided in `paceline_core::budget`, the same for every store.

mod clock;
mod file;
mod ledger;
mod memory;
#[cfg(feature = "redis")]
mod redis;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paceline_core::Moment;
use paceline_core::budget::{Record, TooManyWindows};

pub(crate) use clock::Clock;
pub(crate) use ledger::{Ledger, LedgerExt, LocalLedger, Note};
pub(crate) use memory::MemoryStore;

use crate::per_process::PerProcess;
use crate::settings::{Settings, Share};

/// Up to this many records are kept even when idle.
const KEPT_WHEN_IDLE: usize = 2048;

/// How long after its last send a record is worth keeping for the rate that it has learned.
const LEARNED_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Names one budget, and within it the credential whose holds and quotas are meant. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub name: Arc<str>,
    /// A short hash of the credential.
    pub credential: Option<u64>,
}

impl Key {
    /// The key of the record that counts every credential's sends.
    fn shared(&self) -> Self {
        Self { name: self.name.clone(), credential: None }
    }
}

/// A place that keeps budgets.
pub(crate) trait Store: Send + Sync {
    /// A handle on one budget. It does not wait for a network.
    fn open(&self, key: &Key) -> Result<Box<dyn Ledger>, StoreError>;

    /// Every budget in the store.
    fn keys(&self) -> BoxFuture<'_, Result<Vec<Key>, StoreError>>;
}

/// Why a store could not change a budget.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    /// It may work later. The message names the store.
    #[error("{0}")]
    Unreachable(String),
    /// It will not work until the user changes something.
    #[error("{0}")]
    Unusable(String),
}

impl From<TooManyWindows> for StoreError {
    fn from(error: TooManyWindows) -> Self {
        Self::Unusable(error.to_string())
    }
}

/// The store that `settings` ask for. `own` is the client's private one.
pub(crate) fn select(settings: &Settings, own: &Arc<MemoryStore>) -> Result<Arc<dyn Store>, StoreError> {
    static PROCESS: PerProcess<Arc<MemoryStore>> = PerProcess::new();
    Ok(match &settings.share {
        Share::Client => own.clone(),
        Share::Process => PROCESS.get_or_init(|| Arc::new(MemoryStore::new(Clock::System))).clone(),
        Share::Machine => Arc::new(file::FileStore::new(settings.state_dir.as_deref(), Clock::System)?),
        #[cfg(feature = "redis")]
        Share::Redis(url) => Arc::new(redis::RedisStore::new(url, settings.fallback_rate)?),
        #[cfg(not(feature = "redis"))]
        Share::Redis(_) => {
            return Err(StoreError::Unusable("this build lacks paceline's redis feature".into()));
        }
    })
}

/// Names a stored format: a store's own version, then everything that decides how a record's bytes are read.
fn layout(format: u32) -> String {
    let order = if cfg!(target_endian = "big") { "be" } else { "" };
    format!("v{format}-{}-{}{order}", Record::VERSION, size_of::<Record>())
}

/// Until when a record is worth its space.
fn wanted_until(record: &Record) -> Moment {
    let learned = if record.has_learned() { record.last_send() + LEARNED_LIFE } else { Moment::NEVER };
    record.needed_until().max(learned)
}
