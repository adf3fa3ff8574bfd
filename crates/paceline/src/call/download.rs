//! Reading a response's body: decoded, watched, and within `max_body`.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::watchdog::Watchdog;
use crate::address::Address;
use crate::decode::{self, DecodeError};
use crate::net::Incoming;
use crate::{Error, ErrorKind, Fault, SendError, redact};

/// A body that is being read whole must grow by this much within each `timeout`. Otherwise a byte now and
/// then would hold its caller for ever.
const LEAST_PROGRESS: usize = 1024;

/// Memory set aside on a `Content-Length`'s word alone.
const MOST_RESERVED: u64 = 256 << 20;

pub(crate) struct Download {
    // Declared first so that the connection is free before the flight makes room for the next request.
    body: Incoming,
    pub(super) watchdog: Watchdog,
    is_decoded: bool,
    received: u64,
    max_body: u64,
    /// For the errors of a stream.
    pub(super) url: Option<Box<Address>>,
}

impl Download {
    pub(super) fn new(body: Incoming, watchdog: Watchdog, max_body: u64) -> Self {
        Self { body, watchdog, is_decoded: false, received: 0, max_body, url: None }
    }

    /// Undoes the `Content-Encoding` of `headers`, and makes them describe the result.
    pub(super) fn decode(&mut self, headers: &mut HeaderMap) {
        let Some(codings) = decode::codings(headers).filter(|_| !self.is_finished()) else { return };
        let decoded =
            decode::decoder(std::mem::replace(&mut self.body, Incoming::Ended), codings).map_err(|error| {
                match error {
                    DecodeError::Transport(error) => error,
                    corrupt => SendError::new(Fault::Decode, corrupt.to_string()),
                }
            });
        (self.body, self.is_decoded) = (Incoming::Boxed(decoded.boxed_unsync()), true);
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.body.is_end_stream()
    }

    /// The bytes still to come, if known.
    pub(crate) fn length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, SendError>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            return self.watchdog.poll_alarm(cx).map(Err);
        };
        let frame = frame.transpose()?;
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if frame.is_none() {
            self.body = Incoming::Ended;
        }
        Poll::Ready(Ok(frame))
    }

    fn check_size(&self, size: u64) -> Result<(), SendError> {
        if size > self.max_body {
            return Err(SendError::new(
                Fault::Decode,
                format!("the body is larger than max_body, {} bytes", self.max_body),
            ));
        }
        Ok(())
    }

    /// Reads to the end or, with `enough`, until more than that has come.
    pub(super) async fn gather(&mut self, enough: Option<u64>) -> Result<Bytes, SendError> {
        let expected = self.length().unwrap_or(0).min(enough.unwrap_or(u64::MAX));
        self.check_size(expected)?;
        // Most bodies come in one piece, which is then never copied.
        let (mut first, mut joined, mut unheard) = (Bytes::new(), BytesMut::new(), 0);
        while !self.is_finished() && enough.is_none_or(|enough| self.received <= enough) {
            let Some(Ok(data)) = poll_fn(|cx| self.poll_frame(cx)).await?.map(Frame::into_data) else {
                continue;
            };
            self.check_size(self.received)?;
            unheard += data.len();
            if unheard >= LEAST_PROGRESS && !self.is_finished() {
                self.watchdog.heard(Instant::now())?;
                unheard = 0;
            }
            if first.is_empty() && joined.is_empty() {
                first = data;
                continue;
            }
            if joined.is_empty() {
                joined.reserve(expected.min(MOST_RESERVED).max(self.received) as usize);
                crate::prefer_huge_pages(joined.spare_capacity_mut());
                joined.extend_from_slice(&std::mem::take(&mut first));
            }
            joined.extend_from_slice(&data);
        }
        Ok(if joined.is_empty() { first } else { joined.freeze() })
    }

    /// The next frame for a caller who is streaming. Only decoding is capped: it is what a server can inflate.
    pub(crate) fn poll_stream(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let checked = std::task::ready!(self.poll_frame(cx)).and_then(|frame| {
            self.check_size(if self.is_decoded { self.received } else { 0 })?;
            if frame.is_some() {
                self.watchdog.heard(Instant::now())?;
            }
            Ok(frame)
        });
        Poll::Ready(checked.map_err(|error| self.fail(&error)).transpose())
    }

    fn fail(&mut self, error: &SendError) -> Error {
        self.body = Incoming::Ended;
        let kind = match error.fault {
            Fault::Timeout | Fault::Deadline => ErrorKind::Timeout,
            Fault::Decode => ErrorKind::Decode,
            _ => ErrorKind::Exhausted,
        };
        Error::new(kind, format_args!("the body broke off after {} bytes: {error}", self.received))
            .with(|details| details.url = self.url.as_ref().map(|url| redact::url(url)))
    }
}
