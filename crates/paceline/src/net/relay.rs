//! A waker for a connection that is driven by whichever task is using it.
//!
//! hyper's parts wake each other as a request goes through. With a task's own waker, each of those would
//! reschedule the task, perhaps on another thread. The relay turns them into another round of the loop
//! that is already running, and passes on only the wakes that come from outside.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// Nobody is waiting: the connection is being driven right now, or lies in the pool.
const UNWATCHED: u8 = 0;
const WATCHED: u8 = 1;
const WOKEN: u8 = 2;

/// Rounds before other tasks get a turn.
const MOST_ROUNDS: usize = 8;

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == WATCHED {
            self.task.wake();
        }
    }
}

pub(super) struct Relay {
    signal: Arc<Signal>,
    waker: Waker,
}

impl Relay {
    pub(super) fn new() -> Self {
        let signal = Arc::new(Signal::default());
        Self { waker: signal.clone().into(), signal }
    }

    /// The waker that every round is run with.
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Whether anything has happened since the last round began.
    fn is_woken(&self) -> bool {
        self.signal.state.load(Acquire) == WOKEN
    }

    /// Runs one round of `step`, with no task to wake afterwards.
    pub(super) fn once<T>(&self, step: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.signal.state.swap(UNWATCHED, AcqRel);
        step(&mut Context::from_waker(&self.waker))
    }

    /// Runs `step` until it is ready or has nothing left to do, and then has `task` woken for more.
    pub(super) fn drive<T>(
        &self,
        task: &Context<'_>,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..MOST_ROUNDS {
            if let Poll::Ready(value) = self.once(&mut step) {
                return Poll::Ready(value);
            }
            if !self.is_woken() {
                self.signal.task.register(task.waker());
                if self.signal.state.compare_exchange(UNWATCHED, WATCHED, AcqRel, Acquire).is_ok() {
                    return Poll::Pending;
                }
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }
}
