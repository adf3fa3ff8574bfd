//! One budget's traffic with Redis, for every client in a process.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use paceline_core::Moment;
use paceline_core::budget::{Admission, Ask, Budget, Cost, Limits, Record};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::link::Link;
use super::mirror::{Deferred, Mirror};
use super::server_clock::ServerClock;
use crate::store::{Clock, StoreError};

/// How long an ordinary note waits for an admission to ride with.
const NOTE_WAIT: Duration = Duration::from_millis(5);

/// How often news that Redis could not take is offered again, when no admission does so.
const OFFER_AGAIN: Duration = Duration::from_millis(500);

const MOST_CONFLICTS: u32 = 100;

pub(super) struct Account {
    pub link: Arc<Link>,
    /// Locked for a round trip, by the link's thread. A caller's runtime may stop while it waits.
    mirror: Arc<tokio::sync::Mutex<Mirror>>,
    outbox: Mutex<Vec<Deferred>>,
    /// The process's deliveries under way, which it waits for as it exits.
    deliveries: &'static AtomicUsize,
    offering: AtomicBool,
    /// Counts the times that this process has learned of a reason to stop.
    alarms: AtomicU64,
    /// Sends made at the fallback rate.
    fallback: Mutex<Option<Box<Record>>>,
}

impl Account {
    pub(super) fn new(link: Arc<Link>, mirror: Mirror, deliveries: &'static AtomicUsize) -> Self {
        Self {
            link,
            mirror: Arc::new(mirror.into()),
            outbox: Mutex::default(),
            deliveries,
            offering: AtomicBool::new(false),
            alarms: AtomicU64::new(0),
            fallback: Mutex::default(),
        }
    }

    /// Slots taken before this last changed must not be used.
    pub(super) fn alarms(&self) -> u64 {
        self.alarms.load(SeqCst)
    }

    pub(super) fn raise_alarm(&self) {
        self.alarms.fetch_add(1, SeqCst);
    }

    /// Applies the waiting notes and then `change`, atomically, as of when the reply should arrive.
    pub(super) async fn transact<T>(
        &self,
        mut change: impl FnMut(&mut Budget<'_>, Moment) -> T,
    ) -> Result<(T, ServerClock), StoreError> {
        for conflicts in 0..MOST_CONFLICTS {
            let mut mirror = self.mirror.clone().lock_owned().await;
            mirror.notes.append(&mut self.outbox.lock());
            let mut draft = mirror.clock.is_trusted().then(|| mirror.draft(mirror.clock.trip()));
            let result = draft.as_mut().map(|draft| draft.apply(&mut change));
            let link = self.link.clone();
            let exchange = async move {
                // A pause leaves the mirror stale, so it is followed by two tries.
                let pause = (conflicts >= 3 && conflicts % 2 == 1)
                    .then(|| mirror.clock.trip() * conflicts * conflicts);
                let stands = mirror.exchange(&link, draft).await?;
                let clock = mirror.clock;
                drop(mirror);
                if let Some(pause) = pause.filter(|_| !stands) {
                    sleep(pause.min(Duration::from_millis(100)).mul_f64(fastrand::f64())).await;
                }
                Ok(stands.then_some(clock))
            };
            if let Some(done) = result.zip(self.link.run(exchange).await?) {
                return Ok(done);
            }
        }
        Err(self.link.unreachable("too many others are changing this budget"))
    }

    /// Decides `ask` on what this process knows, and within `fallback` too. Redis is told later.
    pub(super) async fn admit_alone(
        self: &Arc<Self>,
        ask: &Ask<'_>,
        fallback: &Limits,
    ) -> Result<Admission, StoreError> {
        let mut mirror = self.mirror.lock().await;
        mirror.notes.append(&mut self.outbox.lock());
        let mut own = self.fallback.lock();
        let own = own.get_or_insert_default();
        let (mut trial, cost) = (**own, Cost::from(ask.cost.requests()));
        let paced = Ask { limits: fallback, cost: &cost, tracked: false, turn: None, ..*ask };
        let allowed = Budget::new(&mut trial, None).admit(Clock::System.now(), &paced)?;
        let prepared = matches!(allowed, Admission::Go(_));
        let mut draft = mirror.draft(Duration::ZERO);
        let answer = draft.apply(|budget, now| budget.admit(now, &Ask { prepared, turn: None, ..*ask }))?;
        if let Admission::Go(_) = answer {
            mirror.count_alone(&draft, ask)?;
        }
        mirror.keep(draft);
        match answer {
            Admission::Wait(wait) if wait.duration.is_zero() => return Ok(allowed),
            Admission::Wait(_) => {}
            Admission::Go(_) => **own = trial,
        }
        self.link.runtime().spawn(self.clone().offer_until_taken());
        Ok(answer)
    }

    /// Has `note` applied with the next round trip, which is made at once if it is `urgent`.
    pub(super) fn defer(
        self: &Arc<Self>,
        urgent: bool,
        note: impl Fn(&mut Budget<'_>, Moment) + Send + Sync + 'static,
    ) {
        let mut outbox = self.outbox.lock();
        outbox.push((Clock::System.now(), Box::new(note)));
        if !urgent && outbox.len() > 1 {
            return;
        }
        self.deliveries.fetch_add(1, SeqCst);
        drop(outbox);
        let account = self.clone();
        self.link.runtime().spawn(async move {
            if !urgent {
                sleep(NOTE_WAIT).await;
            }
            let delivered = account.deliver().await;
            account.deliveries.fetch_sub(1, SeqCst);
            if delivered.is_err() {
                account.offer_until_taken().await;
            }
        });
    }

    async fn deliver(&self) -> Result<(), StoreError> {
        let has_news = self.mirror.lock().await.has_news() || !self.outbox.lock().is_empty();
        if has_news { self.transact(|_, _| ()).await.map(drop) } else { Ok(()) }
    }

    async fn offer_until_taken(self: Arc<Self>) {
        if self.offering.swap(true, SeqCst) {
            return;
        }
        sleep(OFFER_AGAIN).await;
        while let Err(StoreError::Unreachable(_)) = self.deliver().await {
            sleep(OFFER_AGAIN).await;
        }
        self.offering.store(false, SeqCst);
    }
}
