//! The order of a lane's waiters, and waking the right one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use paceline_core::budget::{HoldCause, Turn};
use tokio::time::Instant;

use crate::store::StoreError;

/// How long a waiter has to answer a roll call.
pub(super) const ROLL_CALL: Duration = Duration::from_millis(500);

/// A place in the order: higher priority first, then earlier arrival. A retry keeps its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    arrival: u64,
}

impl Rank {
    /// A rank behind every earlier one of that priority, in any lane: a redirect takes its rank along.
    pub(crate) fn next(priority: i32) -> Self {
        static ARRIVALS: AtomicU64 = AtomicU64::new(0);
        Self { priority: Reverse(priority), arrival: ARRIVALS.fetch_add(1, Ordering::Relaxed) }
    }
}

struct Entry {
    weight: u64,
    waker: Option<Waker>,
    woken: bool,
    /// It has been called in a roll call, and has not been polled since.
    called: bool,
}

impl Entry {
    fn wake(&mut self) {
        self.woken = true;
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn call(&mut self) {
        self.called = true;
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<Rank, Entry>,
    weight_by_priority: BTreeMap<Reverse<i32>, u64>,
    /// While a breaker is open: where in the queue its next probe was drawn from, and who that is.
    probe: Option<(f64, Rank)>,
    /// The latest to enter, who calls the roll.
    pub newest: Option<Rank>,
    last_roll_call: Option<Instant>,
    /// The head is waiting for one of this lane's requests to end.
    pub needs_room: bool,
    /// The lane's standing among the others on its budget. It passes from head to head.
    pub turn: Turn,
    /// When the head expects to go.
    pub head_due: Option<Instant>,
    /// The hold that the head is sitting out.
    pub hold: Option<(Instant, HoldCause)>,
    /// Since when the store has been failing, and how.
    pub store_down: Option<(Instant, StoreError)>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn head(&self) -> Option<Rank> {
        let probe = self.probe.map(|(_, rank)| rank).filter(|rank| self.entries.contains_key(rank));
        probe.or_else(|| self.entries.keys().next().copied())
    }

    /// No more than the weight that will go before `rank`.
    pub(super) fn weight_ahead(&self, rank: Rank) -> u64 {
        let same_priority = Rank { arrival: u64::MAX, ..rank };
        let is_last = self.entries.range(rank..=same_priority).next().is_none();
        let ahead = self
            .weight_by_priority
            .range(..=rank.priority)
            .filter(|(priority, _)| is_last || **priority != rank.priority);
        ahead.fold(0, |sum, (_, weight)| sum.saturating_add(*weight))
    }

    pub(super) fn insert(&mut self, rank: Rank, weight: u64) {
        self.entries.insert(rank, Entry { weight, waker: None, woken: false, called: false });
        let total = self.weight_by_priority.entry(rank.priority).or_default();
        *total = total.saturating_add(weight);
    }

    pub(super) fn remove(&mut self, rank: Rank) {
        let was_head = self.head() == Some(rank);
        let weight = self.entries.remove(&rank).map_or(0, |entry| entry.weight);
        match self.weight_by_priority.get_mut(&rank.priority) {
            Some(total) if *total > weight => *total -= weight,
            _ => _ = self.weight_by_priority.remove(&rank.priority),
        }
        if was_head {
            self.wake_head();
        }
    }

    /// Makes the waiter at `position`, a share of the queue's length, the head; or with `None`, the first.
    pub(super) fn draw_probe(&mut self, position: Option<f64>) {
        if self.probe.map(|(position, _)| position) != position {
            let rank_at =
                |position: f64| self.entries.keys().nth((position * self.len() as f64) as usize).copied();
            self.probe = position.and_then(|position| Some((position, rank_at(position)?)));
            self.wake_head();
        }
    }

    /// Notes that `rank` is being polled, putting it back if a roll call took it out.
    pub(super) fn answer(&mut self, rank: Rank, weight: u64, waker: &Waker) {
        if !self.entries.contains_key(&rank) {
            self.insert(rank, weight);
            self.entries.entry(rank).and_modify(Entry::wake);
        }
        self.entries.entry(rank).and_modify(|entry| {
            entry.called = false;
            if !entry.waker.as_ref().is_some_and(|kept| kept.will_wake(waker)) {
                entry.waker = Some(waker.clone());
            }
        });
    }

    /// Steps over waiters that nobody is polling, such as those in a buffered stream whose consumer is
    /// itself waiting in this queue. Only the head is called, unless it has failed to answer.
    pub(super) fn call_roll(&mut self, now: Instant) {
        if self.last_roll_call.is_some_and(|last| now - last < ROLL_CALL) {
            return;
        }
        self.last_roll_call = Some(now);
        let Some(head) = self.head().and_then(|rank| self.entries.get_mut(&rank)) else { return };
        if !head.called {
            return head.call();
        }
        let absent: Vec<_> =
            self.entries.iter().filter(|(_, entry)| entry.called).map(|(rank, _)| *rank).collect();
        absent.into_iter().for_each(|rank| self.remove(rank));
        self.entries.values_mut().for_each(Entry::call);
    }

    /// Whether `rank` has been woken since it last asked.
    pub(super) fn take_wake(&mut self, rank: Rank) -> bool {
        self.entries.get_mut(&rank).is_some_and(|entry| std::mem::take(&mut entry.woken))
    }

    pub(super) fn wake_head(&mut self) {
        if let Some(entry) = self.head().and_then(|rank| self.entries.get_mut(&rank)) {
            entry.wake();
        }
    }

    pub(super) fn wake_others(&mut self, rank: Rank) {
        self.entries.iter_mut().filter(|(other, _)| **other != rank).for_each(|(_, entry)| entry.wake());
    }

    pub(super) fn on_room(&mut self) {
        if std::mem::take(&mut self.needs_room) {
            self.wake_head();
        }
    }
}
