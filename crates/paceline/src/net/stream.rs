//! A connection's bytes, plain or encrypted.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::connect::ConnectError;
use super::tls;

/// TLS runs over another `Stream`, since a proxy may speak TLS too.
pub(crate) enum Stream {
    Tcp(TcpStream),
    Tls(Box<TlsStream<Stream>>, LateRefusal),
}

/// Keeps a server's refusal of our certificate, which h2 would turn into mere text.
type LateRefusal = Arc<OnceLock<ConnectError>>;

impl Stream {
    pub(super) fn tls(stream: TlsStream<Self>) -> Self {
        Self::Tls(stream.into(), LateRefusal::default())
    }

    /// Filled once a read or write has met a [`tls::refusal`].
    pub(super) fn late_refusal(&self) -> LateRefusal {
        if let Self::Tls(_, refusal) = self { refusal.clone() } else { LateRefusal::default() }
    }
}

/// The error to report for `error`. A server that refuses us sends an alert and hangs up, so a write can
/// fail while the reason is still unread. A closed socket is readable at once, so this never waits long.
#[cold]
fn poll_reason(
    stream: &mut TlsStream<Stream>,
    late: &LateRefusal,
    mut error: io::Error,
    cx: &mut Context<'_>,
) -> Poll<io::Error> {
    if error.kind() == ErrorKind::BrokenPipe || error.kind() == ErrorKind::ConnectionReset {
        let unread = ready!(Pin::new(stream).poll_fill_buf(cx)).err();
        error = unread.filter(|unread| tls::refusal(unread).is_some()).unwrap_or(error);
    }
    if let Some(refusal) = tls::refusal(&error) {
        late.get_or_init(|| refusal);
    }
    Poll::Ready(error)
}

macro_rules! on_either {
    ($stream:ident.$method:ident($cx:ident $(, $argument:expr)?)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($cx $(, $argument)?),
            Stream::Tls(inner, late) => match Pin::new(&mut **inner).$method($cx $(, $argument)?) {
                Poll::Ready(Err(error)) => poll_reason(inner, late, error, $cx).map(Err),
                other => other,
            },
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_either!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `send` goes straight to the socket, where `writev` first passes through the file layer.
        if let [bytes] = slices {
            return self.poll_write(cx, bytes);
        }
        on_either!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_shutdown(cx))
    }
}
