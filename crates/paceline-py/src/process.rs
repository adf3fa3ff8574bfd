//! What belongs to one process, and must not be used or dropped by a forked child.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

/// How many forks separate this process from the one that loaded the module.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// `os.register_at_fork` would be too late: before its hooks run, a child frees its lost threads' objects.
#[allow(unsafe_code)]
pub(crate) fn count_forks() -> io::Result<()> {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only adds to an atomic, and Python never unloads an extension.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status));
        }
    }
    Ok(())
}

/// A value that a forked child leaks. Its locks may be held by threads that no longer exist, and closing
/// its sockets would take them out of the event queue that the parent is still using.
pub(crate) struct Local<T> {
    forks: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { forks: FORKS.load(Ordering::Relaxed), value: Some(value) }
    }

    fn is_ours(&self) -> bool {
        self.forks == FORKS.load(Ordering::Relaxed)
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.is_ours())
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_ours() { self.value.as_mut() } else { None }
    }
}

impl<T: Default> Local<T> {
    /// The value, which a child starts afresh.
    pub(crate) fn get_or_default(&mut self) -> &mut T {
        if !self.is_ours() {
            *self = Self::new(T::default());
        }
        self.value.get_or_insert_default()
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.is_ours() {
            std::mem::forget(self.value.take());
        }
    }
}

pub(crate) fn inherited() -> PyErr {
    PyRuntimeError::new_err("this request was begun before a fork, and belongs to the parent process")
}

type Cached = Mutex<Option<Local<&'static Runtime>>>;

fn cached(cache: &Cached, make: fn() -> io::Result<&'static Runtime>) -> io::Result<&'static Runtime> {
    let mut cache = cache.lock();
    if let Some(runtime) = cache.as_ref().and_then(Local::get) {
        return Ok(runtime);
    }
    make().inspect(|runtime| *cache = Some(Local::new(runtime)))
}

/// The runtime that blocking callers drive themselves.
pub(crate) fn foreground(_: Python<'_>) -> io::Result<&'static Runtime> {
    static RUNTIME: Cached = Mutex::new(None);
    cached(&RUNTIME, || Ok(paceline::blocking::runtime()))
}

/// The runtime for requests that go on while Python does something else. It has one thread.
pub(crate) fn background(_: Python<'_>) -> io::Result<&'static Runtime> {
    static RUNTIME: Cached = Mutex::new(None);
    cached(&RUNTIME, || {
        let runtime: &Runtime = Box::leak(Box::new(Builder::new_current_thread().enable_all().build()?));
        let drive = || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("paceline".into()).spawn(drive)?;
        Ok(runtime)
    })
}
