//! The base of `paceline.Limiter`. `acquire` is here whole, since a Python frame would cost more than it does.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use paceline::settings::{Config, Options, Value};
use paceline::{Error, Limiter, LimiterBuilder};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert;
use crate::invoke::{self, Invoke};
use crate::live::{Live, Paced};
use crate::process::Local;
use crate::records::{OrRaise, Snapshot};
use crate::task::Task;

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl Paced for Limiter {
    fn change(&self, name: &str, value: &Value) -> Result<(), Error> {
        self.set(name, value)
    }

    fn vary(&self, changes: &Options) -> Result<Self, Error> {
        self.variant(changes)
    }
}

/// One named budget.
#[pyclass(frozen, subclass, module = "paceline._native")]
pub(crate) struct Budget {
    given_name: String,
    limiter: Live<Limiter>,
    /// Each waiter holds a clone of its thread's entry.
    waiters: Mutex<Local<HashMap<ThreadId, Arc<()>>>>,
}

impl Budget {
    pub(crate) fn limiter(&self, py: Python<'_>) -> PyResult<Limiter> {
        self.limiter.get(py, None)
    }

    fn task<T, F>(&self, hooks: &Bound<'_, PyAny>, work: impl FnOnce(Limiter) -> F) -> PyResult<Task>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Task::new(hooks, |_| self.limiter(hooks.py()).map(work))
    }

    fn count_waiter(&self) -> Arc<()> {
        let mut waiters = self.waiters.lock();
        let waiters = waiters.get_or_default();
        waiters.retain(|_, count| Arc::strong_count(count) > 1);
        waiters.entry(thread::current().id()).or_default().clone()
    }
}

#[pymethods]
impl Budget {
    #[new]
    #[pyo3(signature = (name, **settings))]
    fn new(py: Python<'_>, name: String, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let config =
            Config::load(settings.map(convert::options).transpose()?.unwrap_or_default()).or_raise(py)?;
        let given_name = name.clone();
        let limiter =
            Live::new(py, config, move |config| LimiterBuilder::from_config(&*name, config).build())?;
        Ok(Self { given_name, limiter, waiters: Mutex::new(Local::new(HashMap::new())) })
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<((&str,), Bound<'py, PyDict>)> {
        Ok(((&self.given_name,), convert::dict(py, self.limiter.config().arguments())?))
    }

    /// The budget's name, as `paceline status` shows it.
    #[getter]
    fn name(&self, py: Python<'_>) -> PyResult<String> {
        self.limiter.with(py, |limiter| Ok(limiter.name().to_owned()))
    }

    /// Wait for a turn, and return the seconds waited.
    ///
    /// `cost` is a number of turns, or a dict such as `{"tokens": 800}`; all of it is taken together.
    /// `timeout` replaces `max_wait`: `RateLimitError` is raised, with nothing taken, as soon as it is
    /// clear that the wait would be longer.
    #[pyo3(signature = (cost=None, *, timeout=None))]
    fn acquire(&self, py: Python<'_>, cost: Optional, timeout: Optional) -> PyResult<f64> {
        timeout.map(|timeout| convert::duration("timeout", timeout)).transpose()?;
        if self._take_now(py, cost)? {
            return Ok(0.0);
        }
        if Arc::strong_count(&self.count_waiter()) > 2 {
            let why = "this thread's event loop has tasks ahead in the queue: use acquire_async";
            return Err(PyRuntimeError::new_err(format!("acquire would wait for ever, since {why}")));
        }
        let hooks = invoke::import(py, "paceline._hooks")?.invoke("plain", ())?;
        self._turn(&hooks, cost, timeout, None)?.wait(py)?.extract(py)
    }

    /// Change settings such as `rate`. Turns already taken count against a new rate.
    #[pyo3(signature = (**settings))]
    fn set(&self, settings: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        settings.map_or(Ok(()), |settings| self.limiter.set(settings))
    }

    fn _take_now(&self, py: Python<'_>, cost: Optional) -> PyResult<bool> {
        let cost = convert::cost(cost)?;
        self.limiter.with(py, |limiter| limiter.acquire_now(&cost))
    }

    /// A task that waits for a turn, under `settings` if they are given.
    fn _turn(
        &self,
        hooks: &Bound<'_, PyAny>,
        cost: Optional,
        timeout: Optional,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Task> {
        let timeout = timeout.map(|timeout| convert::duration("timeout", timeout)).transpose()?;
        let (cost, limiter) = (convert::cost(cost)?, self.limiter.get(hooks.py(), settings)?);
        let counted = self.count_waiter();
        Task::new(hooks, |_| {
            Ok(async move {
                let _counted = counted;
                Ok(limiter.acquire_with(&cost, timeout).await?.as_secs_f64())
            })
        })
    }

    fn _try(&self, hooks: &Bound<'_, PyAny>, cost: Optional) -> PyResult<Task> {
        let cost = convert::cost(cost)?;
        self.task(hooks, async move |limiter| limiter.try_acquire_with(&cost).await)
    }

    fn _hold(&self, hooks: &Bound<'_, PyAny>, duration: &Bound<'_, PyAny>) -> PyResult<Task> {
        let duration = convert::duration("duration", duration)?;
        self.task(hooks, async move |limiter| limiter.hold(duration).await)
    }

    fn _release(&self, hooks: &Bound<'_, PyAny>) -> PyResult<Task> {
        self.task(hooks, async |limiter| limiter.release().await)
    }

    fn _reset(&self, hooks: &Bound<'_, PyAny>) -> PyResult<Task> {
        self.task(hooks, async |limiter| limiter.reset().await)
    }

    fn _state(&self, hooks: &Bound<'_, PyAny>) -> PyResult<Task> {
        self.task(hooks, async |limiter| limiter.state().await.map(Snapshot))
    }
}
