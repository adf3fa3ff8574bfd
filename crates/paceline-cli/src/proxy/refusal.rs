//! The answers that come from the proxy instead of the upstream.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Either;
use paceline::{Error, ErrorKind, Fault};

use super::server::Reply;

/// Its message names no header's value and no URL, since a route may have put a key in either.
pub(super) struct Refusal {
    status: StatusCode,
    kind: &'static str,
    message: Cow<'static, str>,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, kind, message: message.into(), retry_after: None }
    }

    pub(super) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub(super) fn into_reply(self) -> Reply {
        let Self { status, kind, message, retry_after } = self;
        tracing::debug!("answered {status}: {message}");
        metrics::counter!(super::admin::REFUSALS, "kind" => kind).increment(1);
        // The shape from which the common SDKs take an error's message.
        let body =
            serde_json::json!({ "error": { "type": kind, "message": format!("paceline: {message}") } });
        let mut reply = Response::new(Either::Right(format!("{body}\n").into()));
        *reply.status_mut() = status;
        let headers = reply.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("paceline-error", HeaderValue::from_static(kind));
        let seconds = retry_after.unwrap_or_default().as_secs_f64().ceil().max(1.0) as u64;
        match status.as_u16() {
            401 => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            405 => headers
                .insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")),
            429 | 503 => headers.insert(RETRY_AFTER, seconds.into()),
            _ => None,
        };
        if kind == ErrorKind::UnknownOutcome.name() {
            // The OpenAI and Anthropic SDKs would otherwise repeat a POST after any 5xx.
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        reply
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let last_fault = error.attempts().last().map(|attempt| attempt.fault);
        let (status, kind) = match (error.kind(), last_fault) {
            // With no attempt, the time ran out in the queue.
            (ErrorKind::RateLimited, _) | (ErrorKind::Timeout, None) => {
                (StatusCode::TOO_MANY_REQUESTS, ErrorKind::RateLimited)
            }
            (kind @ ErrorKind::Invalid, _) => (StatusCode::BAD_REQUEST, kind),
            (kind, None) if error.is_outage() => (StatusCode::SERVICE_UNAVAILABLE, kind),
            (kind @ ErrorKind::Timeout, _) | (kind, Some(Some(Fault::Timeout | Fault::Deadline))) => {
                (StatusCode::GATEWAY_TIMEOUT, kind)
            }
            (kind, _) => (StatusCode::BAD_GATEWAY, kind),
        };
        Self {
            retry_after: error.retry_after(),
            ..Self::new(status, kind.name(), error.message().to_owned())
        }
    }
}
