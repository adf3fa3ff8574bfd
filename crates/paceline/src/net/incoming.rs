//! A response's body on its way in, together with the connection that carries it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::http1::Http1;
use super::http2::StreamClaim;
use super::{Pool, failure};
use crate::{SendError, SenderBody};

/// Dropped before its end, it closes an HTTP/1.1 connection or resets an HTTP/2 stream.
pub(crate) enum Incoming {
    Http1 { body: hyper::body::Incoming, connection: Box<Http1>, pool: Arc<Pool> },
    Http2 { body: hyper::body::Incoming, _claim: StreamClaim },
    Boxed(SenderBody),
    Ended,
}

impl Incoming {
    /// Lets the connection go, if the body is known to have ended.
    pub(super) fn tidy(&mut self) {
        if self.is_end_stream() {
            self.finish();
        }
    }

    fn finish(&mut self) {
        if let Self::Http1 { body, connection, pool } = std::mem::replace(self, Self::Ended) {
            drop(body);
            pool.recycle(connection);
        }
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = SendError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, SendError>>> {
        let frame = ready!(match &mut *self {
            Self::Http1 { body, connection, .. } => match ready!(connection.poll_body(body, cx)) {
                None if connection.owes_upload => connection.poll_upload(cx).map(|sent| sent.err().map(Err)),
                frame => Poll::Ready(frame),
            },
            Self::Http2 { body, .. } => Pin::new(body).poll_frame(cx).map_err(|error| failure(error, false)),
            Self::Boxed(body) => Pin::new(body).poll_frame(cx),
            Self::Ended => Poll::Ready(None),
        });
        match frame {
            None => self.finish(),
            Some(Ok(_)) => self.tidy(),
            Some(Err(_)) => *self = Self::Ended,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1 { body, connection, .. } => body.is_end_stream() && !connection.owes_upload,
            Self::Http2 { body, .. } => body.is_end_stream(),
            Self::Boxed(body) => body.is_end_stream(),
            Self::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1 { body, .. } | Self::Http2 { body, .. } => body.size_hint(),
            Self::Boxed(body) => body.size_hint(),
            Self::Ended => SizeHint::with_exact(0),
        }
    }
}
