//! The same client and limiter for code that is not async.
//!
//! A call runs on the thread that makes it. It panics inside an async task, where the async types belong;
//! `spawn_blocking` is fine.
//!
//! ```
//! # let server = paceline_mock::Server::start();
//! # let url = server.url("/compound");
//! let client = paceline::blocking::Client::builder().rate("5/s").share("client").build()?;
//! let response = client.get(&url).query(&[("name", "aspirin")]).send()?;
//! assert!(response.text().contains("aspirin"));
//! # Ok::<(), paceline::Error>(())
//! ```

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::Method;
use paceline_core::budget::{Cost, State};
use tokio::runtime::{Builder, Runtime};

use crate::client::request_methods;
use crate::per_process::PerProcess;
use crate::settings::{Settings, Value};
use crate::{BodyStream, ClientBuilder, Error, IntoUrl, LimiterBuilder, RequestBuilder, Response};

/// The runtime on which every blocking call in this process runs. It has no thread of its own: whichever
/// caller is waiting drives it, which spares each request two thread switches.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    RUNTIME.get_or_init(|| {
        // Forked children would otherwise all draw their parent's jitter, and retry together.
        fastrand::seed(fastrand::u64(..) ^ u64::from(std::process::id()));
        Builder::new_current_thread().enable_all().build().expect("the system refused an event queue")
    })
}

/// An HTTP client that keeps to each host's limits. Clones share its connections and queues.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: &'static Runtime,
}

impl From<crate::Client> for Client {
    fn from(inner: crate::Client) -> Self {
        Self { inner, runtime: runtime() }
    }
}

impl Client {
    /// A client set up by the environment, the settings file and the presets alone.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts setting up a client.
    pub fn builder() -> ClientBuilder<Self> {
        ClientBuilder::new(None)
    }

    request_methods!();

    /// See [`crate::Client::set`].
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        self.inner.set(name, value)
    }

    /// The settings that apply to `url`.
    pub fn settings(&self, url: impl IntoUrl) -> Result<Settings, Error> {
        self.inner.settings(url)
    }

    /// The budget that a request to `url` with the client's own headers would spend.
    pub fn state(&self, url: impl IntoUrl) -> Result<State, Error> {
        self.runtime.block_on(self.inner.state(url))
    }
}

impl RequestBuilder<Client> {
    /// Waits its turn, sends, retries as needed, and returns the whole response. Any verdict but `ok` ends
    /// in an error, which carries the response.
    pub fn send(self) -> Result<Response, Error> {
        self.client.runtime.block_on(self.into_async().send())
    }

    /// Like `send`, but returns once the head of a successful response has come. The response is a reader.
    pub fn stream(self) -> Result<Response<BodyReader>, Error> {
        let runtime = self.client.runtime;
        let response = runtime.block_on(self.into_async().stream())?;
        Ok(response.map(|stream| BodyReader { stream, unread: Bytes::new(), runtime }))
    }

    fn into_async(self) -> RequestBuilder {
        RequestBuilder { client: self.client.inner, request: self.request }
    }
}

/// A body that is still arriving. A failure is an `io::Error` around an [`Error`].
#[derive(Debug)]
pub struct BodyReader {
    stream: BodyStream,
    unread: Bytes,
    runtime: &'static Runtime,
}

impl io::Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread =
                self.runtime.block_on(self.stream.chunk()).map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.unread).reader().read(buffer)
    }
}

impl io::Read for Response<BodyReader> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

/// Paces anything, on the same shared budgets as requests. See [`crate::Limiter`].
#[derive(Clone, Debug)]
pub struct Limiter {
    inner: crate::Limiter,
}

impl From<crate::Limiter> for Limiter {
    fn from(inner: crate::Limiter) -> Self {
        Self { inner }
    }
}

impl Limiter {
    /// Starts setting up a limiter on the budget called `name`.
    pub fn builder(name: impl Into<String>) -> LimiterBuilder<Self> {
        LimiterBuilder::new(name.into(), None)
    }

    /// Waits for one turn, within `max_wait` if that is set, and returns how long it waited.
    #[inline]
    pub fn acquire(&self) -> Result<Duration, Error> {
        self.acquire_with(const { &Cost::ONE }, None)
    }

    /// Like [`acquire`](Self::acquire), but fails as soon as it is clear that the wait would pass `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Duration, Error> {
        self.acquire_with(&Cost::ONE, Some(timeout))
    }

    /// Waits until all of `cost` fits, and takes it together. A `timeout` replaces `max_wait`.
    #[inline]
    pub fn acquire_with(&self, cost: &Cost, timeout: Option<Duration>) -> Result<Duration, Error> {
        if self.inner.acquire_now(cost)? { Ok(Duration::ZERO) } else { self.wait(cost, timeout) }
    }

    #[cold]
    fn wait(&self, cost: &Cost, timeout: Option<Duration>) -> Result<Duration, Error> {
        runtime().block_on(self.inner.acquire_with(cost, timeout))
    }

    /// Takes one turn if it is free now and nobody is waiting.
    pub fn try_acquire(&self) -> Result<bool, Error> {
        self.try_acquire_with(&Cost::ONE)
    }

    /// Takes `cost` if all of it fits now and nobody is waiting.
    pub fn try_acquire_with(&self, cost: &Cost) -> Result<bool, Error> {
        Ok(self.inner.acquire_now(cost)? || runtime().block_on(self.inner.try_acquire_with(cost))?)
    }

    /// Stops everyone who shares the budget for `duration`, up to `max_hold`. A longer hold stays.
    pub fn hold(&self, duration: Duration) -> Result<(), Error> {
        runtime().block_on(self.inner.hold(duration))
    }

    /// Ends any hold.
    pub fn release(&self) -> Result<(), Error> {
        runtime().block_on(self.inner.release())
    }

    /// Forgets the budget's sends, holds and learned rate, for everyone who shares it.
    pub fn reset(&self) -> Result<(), Error> {
        runtime().block_on(self.inner.reset())
    }

    /// The budget as it is now.
    pub fn state(&self) -> Result<State, Error> {
        runtime().block_on(self.inner.state())
    }

    /// Changes a setting such as `rate`. Turns already taken count against a new rate.
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        self.inner.set(name, value)
    }
}
