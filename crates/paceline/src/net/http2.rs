//! An HTTP/2 connection, and a count of its streams.
//!
//! hyper accepts any number of requests and queues those past the server's limit, from where they would
//! leave together. So a stream is claimed here before its permit is taken.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::stream::Stream;
use super::{LARGEST_HEAD, Pool, send_failure};
use crate::{Fault, SendError, Upload};

/// A server's first frame is its settings, so they come within a round trip.
const SETTINGS_PATIENCE: Duration = Duration::from_secs(10);
const SETTINGS_POLL: Duration = Duration::from_millis(1);

/// Streams that nobody is reading fill hyper's own window for the connection, three of them, and then stop
/// all the others. Each stream's window is what bounds memory.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// The task that drives it shares it with the pool, which reads the stream limit. `None` once it has ended.
type Driven = Arc<Mutex<Option<Connection<TokioIo<Stream>, Upload, TokioExecutor>>>>;

pub(super) struct Http2 {
    sender: SendRequest<Upload>,
    connection: Driven,
    /// The limit as last read.
    most_streams: AtomicUsize,
    streams: AtomicUsize,
    has_answered: AtomicBool,
    pub(super) last_used: Mutex<Instant>,
}

impl Http2 {
    pub(super) async fn start(stream: Stream) -> Result<Arc<Self>, SendError> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_max_send_streams(0).max_header_list_size(LARGEST_HEAD as u32);
        builder.initial_connection_window_size(CONNECTION_WINDOW);
        let refusal = stream.late_refusal();
        let (sender, connection) = builder
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| SendError::new(Fault::Connect, error))?;
        let connection = Arc::new(Mutex::new(Some(connection)));
        let driven = connection.clone();
        let driver = tokio::spawn(poll_fn(move |cx| {
            let mut connection = driven.lock();
            let ended =
                connection.as_mut().map_or(Poll::Ready(Ok(())), |connection| Pin::new(connection).poll(cx));
            connection.take_if(|_| ended.is_ready());
            ended
        }));
        let started = Instant::now();
        let this = Self {
            sender,
            connection,
            most_streams: AtomicUsize::new(0),
            streams: AtomicUsize::new(0),
            has_answered: AtomicBool::new(false),
            last_used: Mutex::new(started),
        };
        while this.free_streams() == 0 {
            if driver.is_finished() {
                return Err(refusal.get().cloned().map_or_else(
                    || SendError::new(Fault::Connect, "the server closed its HTTP/2 connection at once"),
                    Into::into,
                ));
            }
            if started.elapsed() > SETTINGS_PATIENCE {
                return Err(SendError::new(Fault::ConnectTimeout, "the server allowed no HTTP/2 streams"));
            }
            sleep(SETTINGS_POLL).await;
        }
        Ok(Arc::new(this))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.streams.load(Relaxed) > 0
    }

    pub(super) fn free_streams(&self) -> usize {
        if let Some(connection) = self.connection.try_lock() {
            self.most_streams
                .store(connection.as_ref().map_or(0, Connection::current_max_send_streams), Relaxed);
        }
        self.most_streams.load(Relaxed).saturating_sub(self.streams.load(Relaxed))
    }

    /// The caller holds the pool's lock, and has seen a free stream.
    pub(super) fn claim(self: &Arc<Self>, pool: Weak<Pool>, now: Instant) -> StreamClaim {
        self.streams.fetch_add(1, Relaxed);
        *self.last_used.lock() = now;
        StreamClaim { connection: self.clone(), pool, is_spoilt: false }
    }
}

/// One of a connection's streams, given back when dropped.
pub(crate) struct StreamClaim {
    connection: Arc<Http2>,
    pool: Weak<Pool>,
    is_spoilt: bool,
}

impl StreamClaim {
    pub(super) async fn send(
        &mut self,
        request: http::Request<Upload>,
    ) -> Result<http::Response<hyper::body::Incoming>, SendError> {
        let was_idle = self.connection.has_answered.load(Relaxed);
        let upload = request.body().progress.clone();
        let response = self.connection.sender.clone().try_send_request(request).await.map_err(|error| {
            upload.and_then(|upload| upload.failure()).unwrap_or_else(|| send_failure(error, was_idle))
        });
        // A connection that is going away still looks open until its last stream ends.
        self.is_spoilt =
            response.as_ref().is_err_and(|error| matches!(error.fault, Fault::Unprocessed | Fault::Stale));
        self.connection.has_answered.fetch_or(response.is_ok(), Relaxed);
        response
    }

    /// Keeps new requests off this connection. Those on it finish.
    pub(super) fn spoil(&mut self) {
        self.is_spoilt = true;
    }
}

impl Drop for StreamClaim {
    fn drop(&mut self) {
        self.connection.streams.fetch_sub(1, Relaxed);
        if let Some(pool) = self.pool.upgrade() {
            pool.on_stream_end(self.is_spoilt.then_some(&self.connection));
        }
    }
}
