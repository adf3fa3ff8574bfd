//! One queue's handle on a budget in Redis.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paceline_core::Moment;
use paceline_core::budget::{Admission, Ask, Cause, Limits, Run, Slot};
use parking_lot::Mutex;

use super::RedisStore;
use super::account::Account;
use super::server_clock::ServerClock;
use super::stock::{Stock, is_stale};
use crate::per_process::PerProcess;
use crate::store::ledger::Change;
use crate::store::{Clock, Key, Ledger, Note, StoreError};

/// A run that arrives too late to use is counted again at its real time: at a slow rate the next is far off,
/// and on a busy machine it may be as late. One later than this is dropped, as a hold may have begun since.
const POSTPONED_AT_MOST: Duration = Duration::from_millis(250);

pub(super) struct RedisLedger {
    store: RedisStore,
    key: Key,
    /// A forked child has neither its parent's thread nor any right to its slots.
    own: PerProcess<Result<Arc<Own>, StoreError>>,
}

struct Own {
    account: Arc<Account>,
    stock: Mutex<Stock>,
}

impl RedisLedger {
    pub(super) fn new(store: RedisStore, key: Key) -> Self {
        Self { store, key, own: PerProcess::new() }
    }

    fn own(&self) -> Result<&Arc<Own>, StoreError> {
        let open = || Ok(Arc::new(Own { account: self.store.account(&self.key)?, stock: Mutex::default() }));
        self.own.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl Ledger for RedisLedger {
    fn change<'a>(&'a self, change: Change<'a>) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let account = &self.own()?.account;
            let changing = account.transact(|budget, now| {
                change(budget, now);
                budget.state(now, None).hold.is_some()
            });
            if changing.await?.0 {
                account.raise_alarm();
            }
            Ok(())
        })
    }

    fn admit_now(&self, ask: &Ask<'_>) -> Option<Result<Admission, StoreError>> {
        self.own().map(|own| own.serve(ask)).transpose()
    }

    fn admit<'a>(&'a self, ask: &'a Ask<'a>) -> BoxFuture<'a, Result<Admission, StoreError>> {
        Box::pin(async move { self.own()?.admit(ask, self.store.fallback.as_deref()).await })
    }

    fn note(&self, note: Note) {
        let Ok(own) = self.own() else { return };
        let urgent = note.starts_a_hold();
        own.account.defer(urgent, move |budget, now| note.apply(budget, now));
        if urgent {
            own.account.raise_alarm();
        }
    }
}

impl Own {
    fn serve(&self, ask: &Ask<'_>) -> Option<Admission> {
        if ask.bypass { None } else { self.stock.lock().serve(&self.account, ask, Clock::System.now()) }
    }

    async fn admit(
        self: &Arc<Self>,
        ask: &Ask<'_>,
        fallback: Option<&Limits>,
    ) -> Result<Admission, StoreError> {
        loop {
            if let Some(answer) = self.serve(ask) {
                return Ok(answer);
            }
            let alarms = self.account.alarms();
            let most = if ask.bypass { 1 } else { self.stock.lock().wanted(ask, Clock::System.now()) };
            let asking = self.account.transact(|budget, now| (budget.admit_run(now, ask, most), now));
            let ((run, decided), clock) = match (asking.await, fallback) {
                (Err(StoreError::Unreachable(_)), Some(limits)) => {
                    return self.account.admit_alone(ask, limits).await;
                }
                (answer, _) => answer?,
            };
            match run? {
                Run::Wait(mut wait) => {
                    // The next round trip should end as the wait does.
                    if wait.cause == Cause::Pace && wait.duration > clock.trip() {
                        wait.duration -= clock.trip();
                    }
                    return Ok(Admission::Wait(wait));
                }
                Run::Go(slots, interval) => {
                    if let Some(answer) = self.receive(ask, (slots, interval), decided, &clock, alarms) {
                        return Ok(answer);
                    }
                }
            }
        }
    }

    /// Stocks a run that was decided as of `decided`, and answers `ask` from it if it is still good.
    fn receive(
        self: &Arc<Self>,
        ask: &Ask<'_>,
        (mut slots, interval): (Vec<Slot>, Duration),
        decided: Moment,
        clock: &ServerClock,
        alarms: u64,
    ) -> Option<Admission> {
        let now = Clock::System.now();
        let is_lone = matches!(slots[..], [slot] if slot.due == decided);
        for slot in &mut slots {
            // A reply that beats the usual round trip is no reason to set a timer.
            slot.due =
                if slot.due == decided { clock.local(decided).min(now) } else { clock.local(slot.due) };
        }
        let late = slots.first().map_or(Duration::ZERO, |first| now.since(first.due));
        if slots.iter().all(|slot| is_stale(slot, now)) && late < POSTPONED_AT_MOST {
            let (counted, cost) = (slots.clone(), ask.cost.clone());
            self.account.defer(false, move |budget, _| {
                counted.iter().for_each(|slot| budget.postpone(&slot.permit, &cost, slot.permit.at + late));
            });
            for slot in &mut slots {
                (slot.due, slot.permit.at) = (slot.due + late, slot.permit.at + late);
            }
        }
        let mut stock = self.stock.lock();
        let stale_at = stock.fill(&self.account, ask, (slots, interval), alarms);
        if !is_lone {
            let own = self.clone();
            self.account.link.runtime().spawn(async move {
                tokio::time::sleep(stale_at.since(now) + Duration::from_millis(1)).await;
                let now = Clock::System.now();
                own.stock.lock().give_back(&own.account, |slot| is_stale(slot, now));
            });
        }
        stock.serve(&self.account, ask, now)
    }
}

impl Drop for RedisLedger {
    fn drop(&mut self) {
        if let Some(Ok(own)) = self.own.get() {
            own.stock.lock().give_back(&own.account, |_| true);
        }
    }
}
