//! Turn-taking among the queues that share a budget, whichever process they are in.
//!
//! The head of a queue that is told to wait takes a place at the end of a line, which is only a time: when
//! those before it should be done. A place grants nothing, so a hold or a cancellation has nothing to undo,
//! and a process that dies in line costs the others one slot.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::Moment;
use crate::moment::nanos;

/// A wait longer than this, beyond the sender's own slot, is too uncertain to keep others behind.
const NEAR: u64 = nanos(Duration::from_secs(1));

/// A sender that needs everyone to pause gets its pause after waiting this many times as long, so the
/// others keep most of their rate.
const STARVED: u64 = 4;

/// A queue's standing in the line. Hand back the one from the last wait, or the default at first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    waiting_since: Moment,
    place: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    starts: Moment,
    ends: Moment,
}

impl Turn {
    pub(super) fn has_waited(&self) -> bool {
        self.waiting_since != Moment::NEVER
    }

    /// When its place ends, if it has one.
    pub(super) fn ends(&self) -> Option<Moment> {
        self.place.map(|place| place.ends)
    }
}

/// What a sender needs of the line.
pub(super) struct Need {
    /// When its own limits let it go.
    pub ready_at: Moment,
    /// Nanoseconds that its send takes from the budget.
    pub slot: u64,
    /// Its stated interval.
    pub interval: f64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Line {
    ends: Moment,
    /// The stated interval of the last to join. A client with a higher limit owes a slower line nothing.
    interval: f64,
}

impl Line {
    /// When those ahead of this sender are done.
    pub(super) fn reached_at(&self, turn: &Turn, interval: f64) -> Moment {
        match turn.place {
            _ if self.interval > interval * 1.05 => Moment::NEVER,
            Some(place) => place.starts.min(self.ends),
            None => self.ends,
        }
    }

    /// Keeps the sender's place if it can still make it, and otherwise moves it to the end.
    pub(super) fn wait(&mut self, now: Moment, turn: Turn, need: &Need) -> Turn {
        if turn.place.is_some_and(|place| need.ready_at < place.ends && place.ends <= self.ends) {
            return turn;
        }
        let waiting_since = if turn.has_waited() { turn.waiting_since } else { now };
        let own_wait = need.ready_at.nanos_since(now);
        let starved = now.nanos_since(waiting_since) > NEAR.max(own_wait.saturating_mul(STARVED));
        if !starved && own_wait > need.slot.saturating_add(NEAR) {
            return Turn { waiting_since, place: None };
        }
        let starts = self.reached_at(&Turn::default(), need.interval);
        let goes = if starved { self.ends.max(now).plus_nanos(own_wait) } else { starts.max(need.ready_at) };
        *self =
            Self { ends: goes.plus_nanos(need.slot), interval: if starved { 0.0 } else { need.interval } };
        Turn { waiting_since, place: Some(Place { starts, ends: self.ends }) }
    }

    /// Holds the sender's place, and the line, open until `until`, for a wait of unknown length.
    pub(super) fn linger(&mut self, now: Moment, turn: Turn, interval: f64, until: Moment) -> Turn {
        let starts = self.reached_at(&turn, interval);
        *self = Self { ends: self.ends.max(until), interval };
        Turn {
            waiting_since: if turn.has_waited() { turn.waiting_since } else { now },
            place: Some(Place { starts, ends: until }),
        }
    }

    /// Adds `extra` nanoseconds to a place that has just been taken.
    pub(super) fn lengthen(&mut self, turn: &mut Turn, extra: u64) {
        if let Some(place) = turn.place.as_mut().filter(|place| place.ends == self.ends) {
            self.ends = self.ends.plus_nanos(extra);
            place.ends = self.ends;
        }
    }

    /// Gives back a place that has been used or abandoned, if nobody stands behind it.
    pub(super) fn leave(&mut self, turn: &Turn) {
        if let Some(place) = turn.place.filter(|place| place.ends == self.ends) {
            self.ends = place.starts;
        }
    }

    pub(super) fn each_moment(&mut self, change: &impl Fn(&mut Moment)) {
        change(&mut self.ends);
    }
}

/// How long a sender that has waited since `turn` began should leave between looks at a full in-flight cap.
/// Nothing tells it when another process's request ends.
pub(super) fn poll_interval(now: Moment, turn: &Turn) -> Duration {
    let waited = if turn.has_waited() { now.since(turn.waiting_since) } else { Duration::ZERO };
    (waited / 32).clamp(Duration::from_millis(1), Duration::from_millis(25))
}
