//! The queue in front of one budget.
//!
//! Waiters are served by priority, then arrival. Only the head asks the store, and it asks for a permit only
//! when it could send that instant. Nothing is booked ahead, so leaving the queue costs nothing.

mod flight;
mod health;
mod keeper;
mod patience;
mod queue;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use paceline_core::budget::{Admission, Ask, Cost, HoldCause, Limits, Permit, State};
use paceline_core::duration;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use flight::Flight;
pub(crate) use health::{Clearance, Health, Standing};
pub(crate) use patience::{Blocked, Bound, Patience, after, held};
pub(crate) use queue::Rank;

use crate::Error;
use crate::route::Site;
use crate::store::{Ledger, LedgerExt};
use queue::Queue;

/// One waiter's wish to send.
pub(crate) struct Claim<'a> {
    pub site: &'a Site,
    pub cost: &'a Cost,
    pub bypass: bool,
    /// It will be in flight afterwards, as a [`Flight`].
    pub tracked: bool,
    pub rank: Rank,
    pub patience: Patience,
}

impl Claim<'_> {
    /// What it adds to the wait of those behind it.
    fn weight(&self) -> u64 {
        if self.bypass { 0 } else { self.cost.requests() }
    }
}

/// Whatever must be in hand at the instant a permit is taken, such as a connection.
pub(crate) trait Preparation {
    type Ready;

    /// What is needed, if it can be had now. `rested` says that the runtime has just looked for I/O.
    fn take(&mut self, rested: bool) -> Option<Self::Ready>;

    /// Returns what [`Self::take`] gave, unused.
    fn put_back(&mut self, _ready: Self::Ready) {}

    /// Waits until [`Self::take`] is worth another try.
    async fn prepare(&mut self, _patience: &Patience) -> Result<(), Blocked> {
        Ok(())
    }

    /// Says that up to `waiting` sends will follow, the first after `wait` and then `interval` apart.
    fn expect(&self, _waiting: usize, _wait: Duration, _interval: Duration) {}

    /// Where in the queue the next to go should be taken from, if not from the front.
    fn probe_position(&self) -> Option<f64> {
        None
    }
}

pub(crate) struct NoPreparation;

impl Preparation for NoPreparation {
    type Ready = ();

    fn take(&mut self, _rested: bool) -> Option<()> {
        Some(())
    }
}

pub(crate) struct Lane {
    name: Arc<str>,
    ledger: Box<dyn Ledger>,
    queue: Mutex<Queue>,
    /// The queue's length, so that a send with nobody waiting need not lock it.
    waiting: AtomicUsize,
    in_flight: AtomicU32,
    announced_hold: Mutex<Option<Instant>>,
}

impl Lane {
    pub(crate) fn new(ledger: Box<dyn Ledger>, name: Arc<str>) -> Self {
        Self {
            name,
            ledger,
            queue: Mutex::default(),
            waiting: AtomicUsize::new(0),
            in_flight: AtomicU32::new(0),
            announced_hold: Mutex::default(),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn ledger(&self) -> &(dyn Ledger + 'static) {
        &*self.ledger
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.load(SeqCst) == 0
    }

    /// A request's permit, if nobody is waiting and it can be had without a wait or a network. Whatever stands
    /// in the way is met again, and reported, in the queue.
    pub(crate) fn admit_now(&self, limits: &Limits, cost: &Cost, bypass: bool) -> Option<Permit> {
        if !self.is_idle() || self.in_flight.load(SeqCst) >= limits.concurrency {
            return None;
        }
        let ask = Ask { bypass, tracked: true, ..Ask::at_once(limits, cost) };
        let Ok(Admission::Go(permit)) = self.ledger.admit_now(&ask)? else { return None };
        self.in_flight.fetch_add(1, SeqCst);
        Some(permit)
    }

    /// The same for a bare limiter, which needs no permit.
    #[inline]
    pub(crate) fn take_now(&self, limits: &Limits, cost: &Cost) -> bool {
        self.is_idle() && self.ledger.take_now(limits, cost)
    }

    /// The store's answer to a caller who will not wait; `None` if others are waiting.
    pub(crate) async fn ask_once(&self, limits: &Limits, cost: &Cost) -> Result<Option<Admission>, Error> {
        let ask = Ask::at_once(limits, cost);
        Ok(if self.is_idle() { Some(self.ledger.admit(&ask).await?) } else { None })
    }

    /// Queues, and returns with a permit and what `preparation` had ready when it was granted.
    pub(crate) async fn wait<P: Preparation>(
        &self,
        claim: &Claim<'_>,
        preparation: &mut P,
    ) -> Result<(Permit, P::Ready), Blocked> {
        waiter::Waiter::enter(self, claim)?.wait(preparation).await
    }

    /// Has the head look at the budget again now.
    pub(crate) fn reconsider(&self) {
        if !self.is_idle() {
            self.queue.lock().wake_head();
        }
    }

    pub(crate) async fn state(&self, limits: &Limits) -> Result<State, Error> {
        let state = self.ledger.apply(|budget, now| Some(budget.state(now, Some(limits)))).await?;
        Ok(state.expect("a store runs a change at least once"))
    }

    /// Warns of a hold, once however many requests meet it.
    pub(crate) fn announce_hold(&self, left: Duration, cause: HoldCause) {
        let now = Instant::now();
        let mut announced = self.announced_hold.lock();
        // Replies that were in flight together name ends up to a second apart.
        if announced.is_none_or(|end| now > end || after(now, left) > after(end, Duration::from_secs(1))) {
            *announced = Some(after(now, left));
            drop(announced);
            tracing::warn!(
                budget = &*self.name,
                seconds = left.as_secs_f64(),
                "{} is on hold for {}: {cause}",
                self.name,
                duration::display(left)
            );
        }
    }

    fn land(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
        if !self.is_idle() {
            self.queue.lock().on_room();
        }
    }
}
