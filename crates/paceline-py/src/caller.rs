//! The way from a running request back to the Python code that is waiting for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use paceline::BoxError;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::oneshot;

tokio::task_local! {
    /// The caller of the request being polled.
    pub(crate) static CALLER: Arc<Caller>;
}

type Question = Box<dyn for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> + Send>;
pub(crate) type Answer = Box<dyn FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send>;

/// Something to ask of the task's `Hooks` object. An exception from either part ends the task.
pub(crate) struct Errand {
    pub question: Question,
    pub answer: Answer,
}

impl Errand {
    /// One that needs no answer.
    pub(crate) fn notice(
        tell: impl for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> + Send + 'static,
    ) -> Self {
        Self { question: Box::new(tell), answer: Box::new(|_| Ok(())) }
    }
}

pub(crate) struct Caller {
    /// Whether its logger takes debug records.
    pub is_verbose: bool,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    errands: VecDeque<Errand>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Caller {
    pub(crate) fn new(is_verbose: bool) -> Arc<Self> {
        Arc::new(Self { is_verbose, inbox: Mutex::default() })
    }

    pub(crate) fn push(&self, errand: Errand) {
        let mut inbox = self.inbox.lock();
        if !inbox.is_closed {
            inbox.errands.push_back(errand);
            let waker = inbox.waker.take();
            drop(inbox);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    /// Has the caller put `question` to its hooks, and `read` what they return.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> + Send + 'static,
        read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, BoxError> {
        let (sender, receiver) = oneshot::channel();
        let answer = move |value: &Bound<'_, PyAny>| read(value).map(|value| drop(sender.send(value)));
        self.push(Errand { question: Box::new(question), answer: Box::new(answer) });
        receiver.await.map_err(|_| "the caller has stopped waiting".into())
    }

    /// The next errand. `waker` is woken for the one after.
    pub(crate) fn next(&self, waker: Option<&Waker>) -> Option<Errand> {
        let mut inbox = self.inbox.lock();
        let errand = inbox.errands.pop_front();
        inbox.waker = waker.filter(|_| errand.is_none()).cloned();
        errand
    }

    pub(crate) fn close(&self) {
        *self.inbox.lock() = Inbox { is_closed: true, ..Inbox::default() };
    }
}
