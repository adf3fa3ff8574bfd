//! Budgets in this process's memory.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paceline_core::Moment;
use paceline_core::budget::{Budget, Record};
use parking_lot::Mutex;

use super::{Clock, KEPT_WHEN_IDLE, Key, Ledger, LocalLedger, Store, StoreError};

type Shared = Arc<Mutex<Record>>;

pub(crate) struct MemoryStore {
    clock: Clock,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    records: HashMap<Key, Shared>,
    sweep_at: usize,
}

impl MemoryStore {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, table: Mutex::default() }
    }

    fn record(&self, key: Key) -> Shared {
        let mut table = self.table.lock();
        if table.records.len() >= table.sweep_at.max(KEPT_WHEN_IDLE) {
            let now = self.clock.now();
            table
                .records
                .retain(|_, record| Arc::strong_count(record) > 1 || record.lock().needed_until() > now);
            table.sweep_at = table.records.len() * 3 / 2;
        }
        table.records.entry(key).or_default().clone()
    }
}

impl Store for MemoryStore {
    fn open(&self, key: &Key) -> Result<Box<dyn Ledger>, StoreError> {
        Ok(Box::new(MemoryLedger {
            clock: self.clock.clone(),
            shared: self.record(key.shared()),
            credential: key.credential.map(|_| self.record(key.clone())),
        }))
    }

    fn keys(&self) -> BoxFuture<'_, Result<Vec<Key>, StoreError>> {
        Box::pin(ready(Ok(self.table.lock().records.keys().cloned().collect())))
    }
}

struct MemoryLedger {
    clock: Clock,
    shared: Shared,
    credential: Option<Shared>,
}

impl LocalLedger for MemoryLedger {
    fn with<T>(&self, mut change: impl FnMut(&mut Budget<'_>, Moment) -> T) -> Result<T, StoreError> {
        let mut shared = self.shared.lock();
        let mut credential = self.credential.as_ref().map(|record| record.lock());
        Ok(change(&mut Budget::new(&mut shared, credential.as_deref_mut()), self.clock.now()))
    }
}
