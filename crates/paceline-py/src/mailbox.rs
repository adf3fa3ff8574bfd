//! Waking an event loop from another thread, without touching Python.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::invoke::Invoke;

/// Collects the keys of tasks that are worth polling, and writes a byte to a socket for each batch.
#[pyclass(frozen, module = "paceline._native")]
pub(crate) struct Mailbox(Arc<Shared>);

struct Shared {
    keys: Mutex<Vec<usize>>,
    /// Any stream socket will do, and this type exists on every system.
    bell: TcpStream,
}

struct Ticket {
    shared: Arc<Shared>,
    key: usize,
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let mut keys = self.shared.keys.lock();
        keys.push(self.key);
        let is_first = keys.len() == 1;
        drop(keys);
        if is_first {
            // If it is full the loop will wake anyway, and if it is closed the loop has gone.
            let _ = (&self.shared.bell).write(&[0]);
        }
    }
}

impl Mailbox {
    pub(crate) fn waker(&self, key: usize) -> Waker {
        Arc::new(Ticket { shared: self.0.clone(), key }).into()
    }
}

#[pymethods]
impl Mailbox {
    /// Takes over `bell`, which is one end of a `socket.socketpair()`.
    #[new]
    #[allow(unsafe_code)]
    fn new(bell: &Bound<'_, PyAny>) -> PyResult<Self> {
        let raw = bell.invoke("detach", ())?.extract()?;
        // SAFETY: `detach` gives up the socket's descriptor without closing it, so nothing else owns it.
        #[cfg(unix)]
        let bell: TcpStream = unsafe { std::os::fd::FromRawFd::from_raw_fd(raw) };
        // SAFETY: as above.
        #[cfg(windows)]
        let bell: TcpStream = unsafe { std::os::windows::io::FromRawSocket::from_raw_socket(raw) };
        bell.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { keys: Mutex::default(), bell })))
    }

    /// The keys that have arrived since the last call.
    fn drain(&self) -> Vec<usize> {
        std::mem::take(&mut self.0.keys.lock())
    }
}
