//! Connections.

mod connect;
mod connection;
mod http1;
mod http2;
mod incoming;
mod pool;
pub(crate) mod proxy;
mod relay;
mod stream;
pub(crate) mod tls;
mod verify;
mod wire;

use std::error::Error;

pub(crate) use connect::Connector;
pub(crate) use connection::Connection;
pub(crate) use incoming::Incoming;
pub(crate) use pool::{Pool, Wanted};
#[cfg(feature = "redis")]
pub(crate) use tls::provider as crypto_provider;

use crate::body::UploadError;
use crate::{Fault, SendError};
use connect::ConnectError;

/// Of a response. A server that sets many cookies can pass hyper's own 100.
const MOST_HEADER_LINES: usize = 1000;
const LARGEST_HEAD: usize = 256 << 10;

impl From<ConnectError> for SendError {
    fn from(error: ConnectError) -> Self {
        let fault = match () {
            () if error.is_permanent() => Fault::Untrusted,
            () if error.is_timeout() => Fault::ConnectTimeout,
            () => Fault::Connect,
        };
        Self::new(fault, error)
    }
}

/// What hyper's `error` means for a request. `was_idle` says that the connection had been lying unused
/// and that no reply had begun.
#[cold]
fn failure(error: hyper::Error, was_idle: bool) -> SendError {
    if let Some(refusal) = tls::refusal(&error) {
        return refusal.into();
    }
    if error.is_parse_too_large() {
        let limit = format!("{MOST_HEADER_LINES} lines or {} KiB", LARGEST_HEAD >> 10);
        return SendError::new(Fault::Decode, format!("the response's head is larger than {limit}"));
    }
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let fault = match causes.clone().find_map(|cause| cause.downcast_ref::<h2::Error>()) {
        // h2 gives a peer's GOAWAY only to streams above the last one processed (RFC 9113 8.7).
        Some(h2) if h2.is_remote() && h2.reason() == Some(h2::Reason::REFUSED_STREAM) => Fault::Unprocessed,
        Some(h2) if h2.is_remote() && h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR) => {
            Fault::Unprocessed
        }
        _ if error.is_user() || causes.any(|cause| cause.is::<UploadError>()) => Fault::Upload,
        Some(h2) if h2.is_reset() => Fault::Broken,
        _ if was_idle && !error.is_parse() => Fault::Stale,
        _ => Fault::Broken,
    };
    SendError::new(fault, error)
}

/// Like [`failure`], for a request that hyper may hand back unwritten.
#[cold]
fn send_failure<T>(error: hyper::client::conn::TrySendError<T>, was_idle: bool) -> SendError {
    let (is_unwritten, error) = (error.message().is_some(), error.into_error());
    if is_unwritten && tls::refusal(&error).is_none() {
        return SendError::new(Fault::Unprocessed, error);
    }
    failure(error, was_idle)
}
