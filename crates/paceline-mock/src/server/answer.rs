//! What the server does with one request.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::Arrival;

/// A reply, or a way of failing to give one.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) pieces: Vec<Bytes>,
    pub(super) gap: Duration,
    pub(super) delay: Duration,
    pub(super) chunked: bool,
    pub(super) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    HangUp,
    Stall,
    CutUpload(usize),
    CutBody,
    StallBody,
    CloseAfter,
}

impl Answer {
    /// 200 with no body.
    pub fn ok() -> Self {
        Self::default()
    }

    /// `status` with no body. Panics unless it has three digits.
    pub fn status(status: u16) -> Self {
        Self { status: StatusCode::from_u16(status).expect("a status has three digits"), ..Self::default() }
    }

    /// 200 with a plain-text body.
    pub fn text(text: impl Into<String>) -> Self {
        Self::ok().header("content-type", "text/plain; charset=utf-8").body(text.into())
    }

    /// 200 with a JSON body.
    pub fn json(value: &serde_json::Value) -> Self {
        Self::ok().header("content-type", "application/json").body(value.to_string())
    }

    /// The default answer: 200 with the request's `method`, `target` and `body` as JSON.
    pub fn echo(arrival: &Arrival) -> Self {
        let (method, target) = (arrival.method.as_str(), &arrival.target);
        Self::json(&serde_json::json!({ "method": method, "target": target, "body": arrival.text() }))
    }

    /// 429 with this `Retry-After`.
    pub fn retry_after(value: impl ToString) -> Self {
        Self::status(429).header("retry-after", value.to_string())
    }

    /// A redirect with this status.
    pub fn redirect(status: u16, location: impl AsRef<[u8]>) -> Self {
        Self::status(status).header("location", location)
    }

    /// A `text/event-stream` that sends each of `events` as a `data:` message, `gap` apart.
    pub fn events<T: std::fmt::Display>(events: impl IntoIterator<Item = T>, gap: Duration) -> Self {
        let messages = events.into_iter().map(|event| format!("data: {event}\n\n"));
        Self::ok().header("content-type", "text/event-stream").drip(messages, gap).chunked()
    }

    /// Reads the request, then closes the connection with no reply.
    pub fn hang_up() -> Self {
        Self::ok().failing(Fault::HangUp)
    }

    /// Reads the request and never replies.
    pub fn stall() -> Self {
        Self::ok().failing(Fault::Stall)
    }

    /// Closes the connection once `bytes` of the request's body have been read. Use it in a script:
    /// a handler is called only after the whole body has arrived.
    pub fn cut_upload(bytes: usize) -> Self {
        Self::ok().failing(Fault::CutUpload(bytes))
    }

    /// Changes the status.
    pub fn with_status(self, status: u16) -> Self {
        Self { status: Self::status(status).status, ..self }
    }

    /// Adds a header line. Panics if HTTP does not allow it.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let name = HeaderName::try_from(name).expect("a valid header name");
        self.headers.append(name, HeaderValue::from_bytes(value.as_ref()).expect("a valid header value"));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        self.drip([body], Duration::ZERO)
    }

    /// Sends the body in `pieces`, `gap` apart. The first goes with the head.
    pub fn drip<T: Into<Bytes>>(self, pieces: impl IntoIterator<Item = T>, gap: Duration) -> Self {
        Self { pieces: pieces.into_iter().map(Into::into).collect(), gap, ..self }
    }

    /// Waits before replying, on top of the server's latency.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sends no `Content-Length`.
    pub fn chunked(self) -> Self {
        Self { chunked: true, ..self }
    }

    /// Sends the first half of the body, then breaks off.
    pub fn cut_short(self) -> Self {
        self.failing(Fault::CutBody)
    }

    /// Sends the first half of the body, then nothing more for ever.
    pub fn stall_midway(self) -> Self {
        self.failing(Fault::StallBody)
    }

    /// Closes the connection after replying, without a `Connection: close` to warn of it.
    pub fn then_close(self) -> Self {
        self.failing(Fault::CloseAfter)
    }

    fn failing(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }
}
