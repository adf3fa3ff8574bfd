//! The socket of an HTTP/1.1 connection, on which a reply can come while the request is still going out.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Stream;

pub(super) struct Wire {
    pub stream: Stream,
    pub outflow: Arc<Outflow>,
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
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.outflow.after(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes only once it has written all that it holds.
        self.outflow.is_behind.store(false, Relaxed);
        let flush = Pin::new(&mut self.stream).poll_flush(cx);
        self.outflow.after(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
