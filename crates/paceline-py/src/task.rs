//! Work that can wait, and the two ways of waiting for it: blocking, and from an event loop.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};
use tokio::task::AbortHandle;
use tokio::time::{Sleep, sleep};

use crate::caller::{Answer, CALLER, Caller, Errand};
use crate::invoke::{self, Invoke};
use crate::logging;
use crate::mailbox::Mailbox;
use crate::process::{self, Local};
use crate::records::OrRaise;

/// How long the main thread waits before it looks for a signal such as Ctrl-C.
const SLICE: Duration = Duration::from_millis(50);

/// A result, to be turned into Python objects on the caller's thread.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum Step {
    Errand(Errand),
    Done(Outcome),
}

struct Job {
    future: BoxFuture<'static, Outcome>,
    /// Kept until the errands before it have been run.
    outcome: Option<Outcome>,
    caller: Arc<Caller>,
    spawned: Option<AbortHandle>,
    unanswered: Option<Answer>,
}

impl Job {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        // With no waker in place, an errand from this very poll wakes nobody in vain.
        if let Some(errand) = self.caller.next(None) {
            return Poll::Ready(Step::Errand(errand));
        }
        if self.outcome.is_none()
            && let Poll::Ready(outcome) = self.future.as_mut().poll(cx)
        {
            self.outcome = Some(outcome);
        }
        match self.caller.next(self.outcome.is_none().then(|| cx.waker())).or_else(logging::stray) {
            Some(errand) => Poll::Ready(Step::Errand(errand)),
            None => self.outcome.take().map_or(Poll::Pending, |outcome| Poll::Ready(Step::Done(outcome))),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.caller.close();
        self.spawned.iter().for_each(AbortHandle::abort);
    }
}

/// Work that has not finished. Dropping it cancels it.
#[pyclass(frozen, module = "paceline._native")]
pub(crate) struct Task {
    hooks: Py<PyAny>,
    /// Taken out while it is being waited for, and for good once it has ended.
    job: Mutex<Option<Local<Job>>>,
}

impl Task {
    /// A task whose `work` is given its caller. Errands go to `hooks`.
    pub(crate) fn new<T, F>(
        hooks: &Bound<'_, PyAny>,
        work: impl FnOnce(&Arc<Caller>) -> PyResult<F>,
    ) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, paceline::Error>> + Send + 'static,
    {
        let caller = Caller::new(logging::is_verbose(hooks)?);
        let result = CALLER.scope(caller.clone(), work(&caller)?);
        let future =
            result.map(|result| Box::new(|py: Python<'_>| result.or_raise(py)?.into_py_any(py)) as _);
        let job = Job { future: future.boxed(), outcome: None, caller, spawned: None, unanswered: None };
        Ok(Self { hooks: hooks.clone().unbind(), job: Mutex::new(Some(Local::new(job))) })
    }

    fn take(&self) -> PyResult<Local<Job>> {
        self.job.lock().take().ok_or_else(|| PyRuntimeError::new_err("this task has ended"))
    }

    fn put_back(&self, job: Local<Job>) {
        *self.job.lock() = Some(job);
    }
}

fn ours(job: &mut Local<Job>) -> PyResult<&mut Job> {
    job.get_mut().ok_or_else(process::inherited)
}

/// Ready once in each [`SLICE`] of this thread's waiting. Calls share its timer, since few last that long.
fn poll_slice(cx: &mut Context<'_>) -> Poll<()> {
    thread_local!(static TIMER: RefCell<Local<Option<Pin<Box<Sleep>>>>> = RefCell::new(Local::new(None)));
    TIMER.with_borrow_mut(|timer| {
        let timer = timer.get_or_default();
        ready!(timer.get_or_insert_with(|| Box::pin(sleep(SLICE))).as_mut().poll(cx));
        *timer = None;
        Poll::Ready(())
    })
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = invoke::import(py, "threading")?;
    threading.invoke("main_thread", ())?.getattr("ident")?.eq(threading.invoke("get_ident", ())?)
}

#[pymethods]
impl Task {
    /// Block until the result has come. Unless it was spawned, the work runs on this thread.
    pub(crate) fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (mut local, runtime) = (self.take()?, process::foreground(py)?);
        let mut gets_signals = true;
        loop {
            let job = ours(&mut local)?;
            let step = py.detach(|| {
                runtime.block_on(poll_fn(|cx| match job.poll(cx) {
                    Poll::Pending if gets_signals => poll_slice(cx).map(|()| None),
                    step => step.map(Some),
                }))
            });
            match step {
                Some(Step::Done(outcome)) => return outcome(py),
                Some(Step::Errand(errand)) => (errand.answer)(&(errand.question)(self.hooks.bind(py))?)?,
                None => {
                    py.check_signals()?;
                    gets_signals = is_main_thread(py)?;
                }
            }
        }
    }

    /// Move the work to the background thread, where it goes on whether or not anyone is waiting.
    fn spawn(slf: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let mut local = slf.get().take()?;
        let job = ours(&mut local)?;
        let work = std::mem::replace(&mut job.future, std::future::pending().boxed());
        let handle = process::background(slf.py())?.spawn(work);
        job.spawned = Some(handle.abort_handle());
        job.future = Box::pin(handle.map(|joined| {
            joined.unwrap_or_else(|panic| Box::new(move |_| Err(PyRuntimeError::new_err(panic.to_string()))))
        }));
        slf.get().put_back(local);
        Ok(slf)
    }

    /// Go as far as can be done without waiting.
    ///
    /// Returns `(True, result)`; or `(False, None)`, after which `key` will arrive in `mailbox`; or
    /// `(False, awaitable)` from a hook, whose result is to be given to `answer`.
    fn poll(&self, py: Python<'_>, mailbox: &Mailbox, key: usize) -> PyResult<(bool, Py<PyAny>)> {
        let (mut local, runtime, waker) = (self.take()?, process::background(py)?, mailbox.waker(key));
        let awaited = loop {
            let job = ours(&mut local)?;
            let step = {
                let _timers_and_sockets = runtime.enter();
                job.poll(&mut Context::from_waker(&waker))
            };
            match step {
                Poll::Pending => break py.None(),
                Poll::Ready(Step::Done(outcome)) => return Ok((true, outcome(py)?)),
                Poll::Ready(Step::Errand(errand)) => {
                    let value = (errand.question)(self.hooks.bind(py))?;
                    if value.hasattr(intern!(py, "__await__"))? {
                        job.unanswered = Some(errand.answer);
                        break value.unbind();
                    }
                    (errand.answer)(&value)?;
                }
            }
        };
        self.put_back(local);
        Ok((false, awaited))
    }

    /// Hand over the result of the awaitable that `poll` returned.
    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut local = self.take()?;
        ours(&mut local)?.unanswered.take().map_or(Ok(()), |answer| answer(value))?;
        self.put_back(local);
        Ok(())
    }

    /// Stop the work. A request that is still queued spends nothing.
    fn cancel(&self) {
        let job = self.job.lock().take();
        drop(job);
    }
}
