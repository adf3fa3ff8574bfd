//! One caller's connection.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use paceline::Watcher;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};

const LONGEST_LINGER: Duration = Duration::from_secs(5);

/// Up to this many bytes, joining pieces for one `send` costs less than `writev`'s way through the file layer.
const WORTH_JOINING: usize = 2048;

pub(super) struct Caller {
    socket: Mutex<TcpStream>,
    /// The address that it connected to.
    pub(super) reached: IpAddr,
    /// A `Host` of its own that was found to name the proxy, and need not be read again.
    pub(super) accepted_host: OnceLock<Box<[u8]>>,
    pub(super) timeout: Duration,
}

impl Caller {
    pub(super) fn new(socket: TcpStream, timeout: Duration) -> io::Result<Arc<Self>> {
        socket.set_nodelay(true)?;
        let reached = socket.local_addr()?.ip().to_canonical();
        Ok(Arc::new(Self { socket: Mutex::new(socket), reached, accepted_host: OnceLock::new(), timeout }))
    }

    /// Ends our side, and discards what still comes. Closing with an upload unread would reset the
    /// connection, and the caller would lose the answer that says why it was refused.
    pub(super) async fn linger(self: Arc<Self>) {
        let mut wire = Wire::new(self);
        if wire.shutdown().await.is_ok() {
            let _ = timeout(LONGEST_LINGER, tokio::io::copy(&mut wire, &mut tokio::io::sink())).await;
        }
    }
}

/// hyper drops a request when its caller hangs up, but looks only once it has used all that was sent. This
/// last check covers a caller with an upload still unread.
impl Watcher for Caller {
    fn sending(&self) -> io::Result<()> {
        let readiness = self.socket.lock().ready(Interest::READABLE).now_or_never().transpose()?;
        if readiness.is_some_and(|readiness| readiness.is_read_closed()) {
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the caller hung up"));
        }
        Ok(())
    }
}

/// The socket as hyper uses it. A write that the caller leaves blocked for its timeout fails, since an
/// unread response holds a place in flight.
pub(super) struct Wire {
    caller: Arc<Caller>,
    blocked: Option<Pin<Box<Sleep>>>,
}

impl Wire {
    pub(super) fn new(caller: Arc<Caller>) -> Self {
        Self { caller, blocked: None }
    }

    fn watch(&mut self, cx: &mut Context<'_>, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.blocked = None;
            return write;
        }
        ready!(self.blocked.get_or_insert_with(|| Box::pin(sleep(self.caller.timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the caller has stopped reading")))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.caller.socket.lock()).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut *self.caller.socket.lock()).poll_write(cx, bytes);
        self.watch(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= WORTH_JOINING {
            let mut joined = [0; WORTH_JOINING];
            let length = io::Write::write_vectored(&mut &mut joined[..], pieces)?;
            return self.poll_write(cx, &joined[..length]);
        }
        let write = Pin::new(&mut *self.caller.socket.lock()).poll_write_vectored(cx, pieces);
        self.watch(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.caller.socket.lock()).poll_shutdown(cx)
    }
}
