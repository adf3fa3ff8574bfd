//! The socket of an HTTP/1.1 connection, on which a reply can come while the request is still going out.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Stream;

pub(super) struct Wire {
    stream: Stream,
    pub outflow: Arc<Outflow>,
    pub inflow: Arc<Inflow>,
    /// For writes too, since a TLS write that fails reads the reason, and leaves its own waker for that.
    on_inflow: Waker,
}

impl Wire {
    /// It must only ever be polled with `waker`.
    pub(super) fn new(stream: Stream, waker: Waker) -> Self {
        let inflow = Arc::new(Inflow { is_quiet: AtomicBool::new(false), waker });
        Self { stream, outflow: Arc::default(), on_inflow: inflow.clone().into(), inflow }
    }

    fn poll<T>(&mut self, act: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> T) -> T {
        act(Pin::new(&mut self.stream), &mut Context::from_waker(&self.on_inflow))
    }
}

/// Tells the socket's wakes from those of hyper's own parts.
pub(super) struct Inflow {
    is_quiet: AtomicBool,
    waker: Waker,
}

impl Inflow {
    /// Whether the last read found nothing, and the runtime has seen nothing come since.
    pub(super) fn is_quiet(&self) -> bool {
        self.is_quiet.load(SeqCst)
    }
}

impl Wake for Inflow {
    fn wake(self: Arc<Self>) {
        self.is_quiet.store(false, SeqCst);
        self.waker.wake_by_ref();
    }
}

/// What hyper does not tell of its writes.
#[derive(Default)]
pub(super) struct Outflow {
    is_behind: AtomicBool,
    is_cut: AtomicBool,
}

impl Outflow {
    /// Whether bytes are waiting for room in the socket.
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }

    /// Whether the server has hung up on a write.
    pub(super) fn is_cut(&self) -> bool {
        self.is_cut.load(Relaxed)
    }

    /// A server may refuse an upload and hang up (RFC 9112 9.5). hyper would end on the failed write with the
    /// refusal unread. So the write never ends, and the read does: with the reply, or with the hang-up.
    fn after<T>(&self, write: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        match write {
            Poll::Ready(Err(error))
                if matches!(error.kind(), BrokenPipe | ConnectionReset | ConnectionAborted) =>
            {
                self.is_cut.store(true, Relaxed);
            }
            Poll::Ready(result) => return Poll::Ready(result),
            Poll::Pending => {}
        }
        self.is_behind.store(true, Relaxed);
        Poll::Pending
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // hyper asks several times for each reply.
        if self.inflow.is_quiet() {
            return Poll::Pending;
        }
        // Before the read, so that a wake during it stands.
        self.inflow.is_quiet.store(true, SeqCst);
        let read = self.poll(|stream, cx| stream.poll_read(cx, buffer));
        if read.is_ready() {
            self.inflow.is_quiet.store(false, Relaxed);
        }
        read
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.poll(|stream, cx| stream.poll_write_vectored(cx, slices));
        self.outflow.after(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes only once it has written all that it holds.
        self.outflow.is_behind.store(false, Relaxed);
        let flush = self.poll(Stream::poll_flush);
        self.outflow.after(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(Stream::poll_shutdown)
    }
}
