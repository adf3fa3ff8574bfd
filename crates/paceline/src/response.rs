//! What a call returns.

use std::borrow::Cow;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode, Version};
use http_body::{Frame, SizeHint};
use serde::de::DeserializeOwned;
use url::Url;

use crate::address::Address;
use crate::call::Download;
use crate::{Error, ErrorKind, redact};

/// A response. Its body is whole, or for a `Response<BodyStream>`, still arriving.
#[derive(Clone)]
pub struct Response<B = Bytes> {
    pub(crate) status: StatusCode,
    pub(crate) version: Version,
    pub(crate) headers: HeaderMap,
    pub(crate) url: Address,
    pub(crate) attempts: u32,
    pub(crate) body: B,
}

impl<B> Response<B> {
    pub(crate) fn new(response: http::Response<B>, url: Address, attempts: u32) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status, version: head.version, headers: head.headers, url, attempts, body }
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The HTTP version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The headers. If the body was decompressed, `Content-Encoding` and `Content-Length` are gone.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The URL that answered, after any redirects.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The text of [`url`](Self::url), which is cheaper to ask for.
    pub fn url_text(&self) -> &str {
        self.url.as_str()
    }

    /// How many tries it took: 1 if the first worked. Redirect hops are not counted.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The body.
    pub fn body_mut(&mut self) -> &mut B {
        &mut self.body
    }

    /// The body, without the rest.
    pub fn into_body(self) -> B {
        self.body
    }

    /// The same response with its body changed.
    pub fn map<T>(self, change: impl FnOnce(B) -> T) -> Response<T> {
        let Self { status, version, headers, url, attempts, body } = self;
        Response { status, version, headers, url, attempts, body: change(body) }
    }
}

impl Response {
    /// The body.
    pub fn bytes(&self) -> &Bytes {
        &self.body
    }

    /// The body as text, in the charset that `Content-Type` names, or else UTF-8. Bytes that are not valid
    /// in it become U+FFFD.
    pub fn text(&self) -> Cow<'_, str> {
        let with_parameters = self.headers.get(CONTENT_TYPE).filter(|value| value.as_bytes().contains(&b';'));
        let content_type = with_parameters.and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
        let named = content_type.and_then(|mime| {
            Encoding::for_label_no_replacement(mime.get_param(mime::CHARSET)?.as_str().as_bytes())
        });
        named.unwrap_or(UTF_8).decode(&self.body).0
    }

    /// The body as JSON, or a [`Decode`](ErrorKind::Decode) error that carries this response.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        serde_json::from_slice(body).map_err(|error| {
            // serde quotes the values that it did not expect, and a body can echo a key.
            let text = error.to_string();
            let problem = match () {
                () if error.is_data() => "does not have the expected shape",
                () if text.starts_with("recursion limit") => "is nested more than 127 deep",
                () => "is not JSON",
            };
            let quotes_nothing = !error.is_data() || text.starts_with("missing field");
            let message = format!("the body {problem} (line {}, column {})", error.line(), error.column());
            Error::new(ErrorKind::Decode, message).with(|details| {
                details.url = Some(redact::url(&self.url));
                details.response = Some(self.clone());
                details.source = quotes_nothing.then(|| error.into());
            })
        })
    }
}

impl Response<BodyStream> {
    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        self.body.chunk().await
    }
}

impl<B> From<Response<B>> for http::Response<B> {
    fn from(response: Response<B>) -> Self {
        let mut converted = Self::new(response.body);
        *converted.status_mut() = response.status;
        *converted.version_mut() = response.version;
        *converted.headers_mut() = response.headers;
        converted
    }
}

impl<B> fmt::Debug for Response<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .field("url", &redact::url(&self.url))
            .finish_non_exhaustive()
    }
}

/// A body that may still be arriving. Its request counts as in flight until it ends or is dropped.
///
/// A failure partway is an error and is not retried, since the caller has seen the first part.
#[derive(Default)]
pub struct BodyStream {
    pub(crate) received: Bytes,
    pub(crate) rest: Option<Box<Download>>,
}

impl BodyStream {
    /// The next piece, or `None` at the end. Dropping the future loses nothing.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = poll_fn(|cx| http_body::Body::poll_frame(Pin::new(&mut *self), cx)).await {
            if let Some(data) = frame?.into_data().ok().filter(|data| !data.is_empty()) {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// What is left of the body, if all of it has arrived.
    pub fn as_whole(&self) -> Option<&Bytes> {
        self.rest.is_none().then_some(&self.received)
    }
}

impl http_body::Body for BodyStream {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if !self.received.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.received)))));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let frame = ready!(rest.poll_stream(cx));
        if frame.is_none() || rest.is_finished() {
            self.rest = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.received.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.length());
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.received.len() as u64))
        })
    }
}

impl fmt::Debug for BodyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyStream").finish_non_exhaustive()
    }
}

impl From<Bytes> for BodyStream {
    fn from(received: Bytes) -> Self {
        Self { received, rest: None }
    }
}
