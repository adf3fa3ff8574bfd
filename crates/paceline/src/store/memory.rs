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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_million_one_off_keys_level_off_and_a_hold_is_kept() {
        let millis = Arc::new(AtomicU64::new(0));
        let time = millis.clone();
        let store =
            MemoryStore::new(Clock::Given(Arc::new(move || Duration::from_millis(time.load(Relaxed)))));
        let hold = |name: String, seconds| {
            let record = store.record(Key { name: name.into(), credential: None });
            let (mut record, now) = (record.lock(), store.clock.now());
            Budget::new(&mut record, None).hold(now, Duration::from_secs(seconds));
            record.needed_until()
        };
        let held_until = hold("held".into(), 3600);
        for index in 0..1_000_000 {
            millis.store(index, Relaxed);
            hold(index.to_string(), 1);
        }
        assert!(store.table.lock().records.len() <= KEPT_WHEN_IDLE);
        assert_eq!(hold("held".into(), 0), held_until);
    }
}
