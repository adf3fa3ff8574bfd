//! Accepting callers, and letting them finish when told to stop.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use paceline::BodyStream;
use paceline_core::duration::display;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, Wire};
use super::refusal::Refusal;
use crate::exit::Exit;
use crate::{logging, signals};

/// The request line and headers together. Past this, or past hyper's 100 lines, the answer is 431.
const LARGEST_HEAD: usize = 64 * 1024;

const MOST_CALLERS: u64 = 50_000;
const MOST_ADMIN_CALLERS: usize = 64;

/// Thousands of callers can connect in the same instant.
const BACKLOG: u32 = 4096;

/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

const LOOK_FOR_SIGNAL: Duration = Duration::from_millis(100);

/// The upstream's body, or the proxy's own.
pub(super) type Reply = Response<Either<BodyStream, Full<Bytes>>>;

/// What answers the requests on one address.
pub(super) trait Handler: Send + Sync + 'static {
    fn handle(
        &self,
        caller: &Arc<Caller>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Reply, Refusal>> + Send;
}

/// Raises the limit on open files, and says how many callers fit beside the upstream connections.
pub(super) fn make_room_for_callers() -> io::Result<usize> {
    let files = rlimit::increase_nofile_limit(2 * MOST_CALLERS)?;
    Ok((files / 4 * 3).clamp(2, MOST_CALLERS) as usize)
}

pub(super) fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let another program take the port while it is in use.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

pub(super) struct Server {
    caller_timeout: Duration,
    drain: Duration,
    interrupted: Arc<AtomicBool>,
    stop: watch::Sender<bool>,
}

impl Server {
    pub(super) fn new(caller_timeout: Duration, drain: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            caller_timeout,
            drain,
            interrupted: signals::catch_interrupts()?,
            stop: watch::Sender::new(false),
        })
    }

    /// Says whether the server has been told to stop.
    pub(super) fn stopping(&self) -> watch::Receiver<bool> {
        self.stop.subscribe()
    }

    /// Serves `handler` until the process ends. Its callers are not waited for.
    pub(super) fn serve_aside(&self, listener: TcpListener, handler: impl Handler) {
        let caller_timeout = self.caller_timeout;
        tokio::spawn(async move {
            accept(listener, handler, MOST_ADMIN_CALLERS, caller_timeout, &watch::Sender::new(())).await
        });
    }

    /// Serves `handler` until a signal comes, and then until its callers have their responses.
    pub(super) async fn serve(
        self,
        listener: TcpListener,
        handler: impl Handler,
        most_callers: usize,
    ) -> Exit {
        let callers = watch::Sender::new(());
        let signalled = async {
            while !self.interrupted.load(Ordering::Relaxed) {
                sleep(LOOK_FOR_SIGNAL).await;
            }
        };
        tokio::select! {
            never = accept(listener, handler, most_callers, self.caller_timeout, &callers) => match never {},
            () = signalled => {}
        }
        self.stop.send_replace(true);
        callers.send_replace(());
        if !logging::is_quiet() {
            logging::line(&format!("stopping: open requests have {} to finish", display(self.drain)));
        }
        if timeout(self.drain, callers.closed()).await.is_ok() {
            return Exit::Done;
        }
        logging::line(&format!("stopped with requests unfinished: {}", callers.receiver_count()));
        Exit::Unfinished
    }
}

/// Each caller holds a receiver of `callers` while it is being served, and winds up when that changes.
async fn accept(
    listener: TcpListener,
    handler: impl Handler,
    most_callers: usize,
    caller_timeout: Duration,
    callers: &watch::Sender<()>,
) -> Infallible {
    let (handler, room) = (Arc::new(handler), Arc::new(Semaphore::new(most_callers)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(caller_timeout).max_header_size(LARGEST_HEAD);
    let http = Arc::new(http);
    loop {
        let place = room.clone().acquire_owned().await.expect("it is never closed");
        match listener.accept().await {
            Ok((socket, _)) => {
                // This fails only for a caller who has already gone.
                let Ok(caller) = Caller::new(socket, caller_timeout) else { continue };
                tokio::spawn(converse(http.clone(), caller, handler.clone(), callers.subscribe(), place));
            }
            Err(error) => {
                tracing::warn!("cannot accept a caller: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// Ends when `stop` changes. It waits on a clone, which is polled only once, since each poll takes a lock.
async fn told(stop: &watch::Receiver<()>) {
    let mut clone = stop.clone();
    let (mut changed, mut is_waiting) = (pin!(unconstrained(clone.changed())), false);
    poll_fn(|cx| match stop.has_changed() {
        Ok(false) if std::mem::replace(&mut is_waiting, true) => Poll::Pending,
        Ok(false) => changed.as_mut().poll(cx).map(drop),
        _ => Poll::Ready(()),
    })
    .await;
}

async fn converse(
    http: Arc<http1::Builder>,
    caller: Arc<Caller>,
    handler: Arc<impl Handler>,
    stop: watch::Receiver<()>,
    _place: OwnedSemaphorePermit,
) {
    {
        let (caller, handler) = (&caller, &*handler);
        let finish = |reply: Result<_, _>| Ok::<_, Infallible>(reply.unwrap_or_else(Refusal::into_reply));
        let answer = service_fn(|request| handler.handle(caller, request).map(finish));
        let mut connection = pin!(http.serve_connection(TokioIo::new(Wire::new(caller.clone())), answer));
        let ended = tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            () = told(&stop) => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!("a caller's connection ended: {error}");
        }
    }
    drop(stop);
    Box::pin(caller.linger()).await;
}
