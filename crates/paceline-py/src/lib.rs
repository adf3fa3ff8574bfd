//! `paceline._native`: conversions between Python and the library. The package is in `python/paceline`.
//!
//! Everything that can wait is a [`task::Task`]. Runtime threads never touch Python: whatever needs it is
//! an errand that the task's caller runs. Locks that Python's threads share are held only while attached to
//! the interpreter, so a fork never copies one that is locked.

mod caller;
mod convert;
mod engine;
mod hooks;
mod invoke;
mod json;
mod limiter;
mod live;
mod logging;
mod mailbox;
mod process;
mod records;
mod reply;
mod request;
mod task;

use pyo3::prelude::*;

/// A request is built on one thread and freed on another, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The native part of paceline. Nothing here is public.
#[pymodule(gil_used = true, name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::time::SystemTime;

    use paceline::{IntoUrl, Method, StatusCode, Verdict, redact};
    use paceline_core::reading::Reader;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{engine::Engine, limiter::Budget, live::override_settings, mailbox::Mailbox};
    #[pymodule_export]
    use crate::{reply::Reply, task::Task};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        Ok(crate::process::count_forks()?)
    }

    /// Run the command, and return its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| paceline_cli::run(arguments))
    }

    /// Whether a header may follow a redirect from one URL to another.
    #[pyfunction]
    fn may_follow(header: &str, source: &str, target: &str) -> bool {
        let urls = source.into_url().ok().zip(target.into_url().ok());
        urls.is_some_and(|(source, target)| redact::may_follow(header, &source, &target))
    }

    /// Whether a header's name or a query key looks like that of a credential.
    #[pyfunction]
    fn is_credential(name: &str) -> bool {
        redact::is_credential(name)
    }

    /// A URL with no userinfo, and with its query values masked.
    #[pyfunction]
    fn redact_url(url: &str) -> String {
        url.into_url().map_or_else(|_| redact::MASK.into(), |url| redact::url(&url))
    }

    /// The seconds that a refusal with these headers asks for.
    #[pyfunction]
    fn named_wait(headers: &Bound<'_, PyAny>) -> PyResult<Option<f64>> {
        let (headers, status) = (&crate::convert::header_map(headers)?, StatusCode::TOO_MANY_REQUESTS);
        let reply = paceline::Reply { method: &Method::GET, status, headers, body: b"" };
        let reading = Reader::default().read_as(Verdict::Throttled, &reply, SystemTime::now);
        Ok(reading.wait.map(|wait| wait.as_secs_f64()))
    }
}
