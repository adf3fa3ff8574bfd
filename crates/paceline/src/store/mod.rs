//! Where budgets are kept.
//!
//! A store offers one operation: change a budget's records atomically, on the store's clock. What the
//! change does is decided in `paceline_core::budget`, the same for every store.

mod clock;
mod ledger;
mod memory;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use paceline_core::budget::TooManyWindows;

pub(crate) use clock::Clock;
pub(crate) use ledger::{Ledger, LedgerExt, LocalLedger, Note};
pub(crate) use memory::MemoryStore;

use crate::per_process::PerProcess;
use crate::settings::{Settings, Share};

/// Names one budget, and within it the credential whose holds and quotas are meant. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub name: Arc<str>,
    /// A short hash of the credential.
    pub credential: Option<u64>,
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
        _ => PROCESS.get_or_init(|| Arc::new(MemoryStore::new(Clock::System))).clone(),
    })
}
