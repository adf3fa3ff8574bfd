//! Errors and states, as the classes that the package defines for them.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use paceline::{Attempt, Error, GiveUp, State};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::invoke::{self, Invoke};
use crate::reply::Reply;

/// A variant's name, as results and logs spell it.
fn name_of(variant: impl Serialize) -> Option<String> {
    serde_json::to_value(variant).ok()?.as_str().map(str::to_owned)
}

pub(crate) fn from_name<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.as_ref().map(Duration::as_secs_f64)
}

pub(crate) fn invalid(py: Python<'_>, message: impl fmt::Display) -> PyErr {
    let error = || invoke::import(py, "paceline._errors")?.invoke("InvalidError", (message.to_string(),));
    error().map_or_else(|failure| failure, PyErr::from_value)
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, error.into()).map_or_else(|failure| failure, PyErr::from_value))
    }
}

fn exception(py: Python<'_>, error: Error) -> PyResult<Bound<'_, PyAny>> {
    let attempts =
        error.attempts().iter().map(|attempt| record_of(py, attempt)).collect::<PyResult<Vec<_>>>()?;
    let gave_up = error.gave_up().map(|why| match why {
        GiveUp::Retries => "max_retries",
        GiveUp::WaitTooLong(_) => "max_backoff",
        GiveUp::Budget => "retry_budget",
        GiveUp::Elapsed => "max_elapsed",
        GiveUp::Deadline => "deadline",
    });
    let details = (
        error.kind().name(),
        error.to_string(),
        error.url().map(str::to_owned),
        error.status().map(|status| status.as_u16()),
        seconds(error.retry_after()),
        seconds(error.held_until().and_then(|end| end.duration_since(UNIX_EPOCH).ok())),
        gave_up,
        attempts,
        error.into_response().ok().map(Reply::whole),
    );
    invoke::import(py, "paceline._errors")?.invoke("from_engine", details)
}

fn record_of<'py>(py: Python<'py>, attempt: &Attempt) -> PyResult<Bound<'py, PyAny>> {
    let fields = (
        attempt.status.map(|status| status.as_u16()),
        name_of(attempt.verdict),
        attempt.fault.and_then(name_of),
        seconds(attempt.wait),
        attempt.queued.as_secs_f64(),
        attempt.latency.as_secs_f64(),
    );
    invoke::import(py, "paceline._records")?.invoke("Attempt", fields)
}

/// Becomes a `paceline.State`.
pub(crate) struct Snapshot(pub State);

impl<'py> IntoPyObject<'py> for Snapshot {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let (Self(state), records) = (self, invoke::import(py, "paceline._records")?);
        let windows = state.windows.iter().map(|window| {
            let fields = (window.unit.name(), window.length.as_secs_f64(), window.limit, window.used);
            records.invoke("Window", fields)
        });
        let fields = (
            state.limit.map(|rate| rate.to_string()),
            state.learned_rate,
            state.pace,
            state.burst,
            state.tokens,
            windows.collect::<PyResult<Vec<_>>>()?,
            state.in_flight,
            state.hold.map_or(0.0, |(left, _)| left.as_secs_f64()),
            state.hold.and_then(|(_, cause)| name_of(cause)),
            seconds(state.since_last_send),
            state.sent,
            state.refused,
        );
        records.invoke("State", fields)
    }
}
