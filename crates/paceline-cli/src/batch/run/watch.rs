//! Follows each request through the client: journals it, stops it, and reports on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::task::AtomicWaker;
use paceline::{Attempt, Watcher};
use parking_lot::Mutex;

use crate::batch::results::Journal;

pub(super) enum Event {
    Sent { lane: usize, is_first: bool },
    Attempted { lane: usize, attempt: Attempt },
    JournalFailed(anyhow::Error),
}

/// What every request of a run has in common.
pub(super) struct Post {
    pub(super) interrupted: Arc<AtomicBool>,
    pub(super) journal: Arc<Mutex<Journal>>,
    pub(super) events: Mutex<Vec<Event>>,
    pub(super) waker: AtomicWaker,
}

impl Post {
    fn tell(&self, event: Event) {
        self.events.lock().push(event);
        self.waker.wake();
    }
}

/// How far one row's request has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Stage {
    pub(super) was_sent: bool,
    /// A reply is awaited, or is being saved.
    pub(super) is_busy: bool,
    /// An attempt that has ended may have been carried out.
    may_have_worked: bool,
    /// We ended the call ourselves, so its error is no result.
    pub(super) was_stopped: bool,
}

pub(super) struct Watch {
    pub(super) lane: usize,
    pub(super) index: usize,
    post: Arc<Post>,
    lane_halted: Arc<AtomicBool>,
    /// For a request that must not be repeated, its line in the results should no reply be read.
    line_if_lost: Option<Vec<u8>>,
    stage: Mutex<Stage>,
}

impl Watch {
    pub(super) fn new(
        post: Arc<Post>,
        lane: usize,
        lane_halted: Arc<AtomicBool>,
        index: usize,
        line_if_lost: Option<Vec<u8>>,
    ) -> Self {
        Self { lane, index, post, lane_halted, line_if_lost, stage: Mutex::default() }
    }

    pub(super) fn stage(&self) -> Stage {
        *self.stage.lock()
    }

    pub(super) fn set_busy(&self, is_busy: bool) {
        self.stage.lock().is_busy = is_busy;
    }

    /// Whether leaving the row to a later run could get it carried out twice.
    pub(super) fn is_in_doubt(&self) -> bool {
        let stage = self.stage();
        self.line_if_lost.is_some() && (stage.is_busy || stage.may_have_worked)
    }

    fn journal(&self, write: impl FnOnce(&mut Journal, &[u8]) -> anyhow::Result<()>) -> bool {
        let Some(line) = &self.line_if_lost else { return true };
        write(&mut self.post.journal.lock(), line)
            .map_err(|error| self.post.tell(Event::JournalFailed(error)))
            .is_ok()
    }
}

impl Watcher for Watch {
    fn sending(&self) -> io::Result<()> {
        let mut stage = self.stage.lock();
        if self.post.interrupted.load(Relaxed)
            || self.lane_halted.load(Relaxed)
            || !self.journal(Journal::sending)
        {
            stage.was_stopped = true;
            return Err(io::Error::other("the batch is stopping"));
        }
        stage.is_busy = true;
        let is_first = !std::mem::replace(&mut stage.was_sent, true);
        self.post.tell(Event::Sent { lane: self.lane, is_first });
        Ok(())
    }

    fn attempted(&self, attempt: &Attempt) {
        let mut stage = self.stage.lock();
        if std::mem::take(&mut stage.is_busy) {
            stage.may_have_worked |= !was_turned_away(attempt);
            if !stage.may_have_worked {
                self.journal(|journal, _| journal.refused(self.index));
            }
        }
        self.post.tell(Event::Attempted { lane: self.lane, attempt: attempt.clone() });
    }
}

fn was_turned_away(attempt: &Attempt) -> bool {
    match attempt.status {
        Some(status) => matches!(status.as_u16(), 401 | 403 | 408 | 421 | 425 | 429),
        None => attempt.fault.is_some_and(|fault| !fault.may_have_arrived()),
    }
}
