//! The places where a caller's own code takes part in a call.

use std::future::ready;
use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use http_body_util::combinators::UnsyncBoxBody;
use paceline_core::reading::{Reply, Verdict};
use url::Url;

use crate::{Attempt, SendError, Upload};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Decides what a response means. Any `Fn(&Reply) -> Option<Verdict>` is one.
pub trait Classifier: Send + Sync {
    /// The verdict on `reply`, which came from `url`, or `None` to leave it to the rules and defaults.
    /// An error ends the call.
    fn classify<'a>(
        &'a self,
        url: &'a Url,
        reply: Reply<'a>,
    ) -> BoxFuture<'a, Result<Option<Verdict>, BoxError>>;
}

impl<F: Fn(&Reply<'_>) -> Option<Verdict> + Send + Sync> Classifier for F {
    fn classify<'a>(
        &'a self,
        _: &'a Url,
        reply: Reply<'a>,
    ) -> BoxFuture<'a, Result<Option<Verdict>, BoxError>> {
        Box::pin(ready(Ok(self(&reply))))
    }
}

/// A request about to be written, as a [`Signer`] sees it. Each attempt starts from the caller's original.
#[non_exhaustive]
pub struct Draft {
    /// The method. Changing it has no effect.
    pub method: Method,
    /// The URL. Its path and query may be changed.
    pub url: Url,
    /// The headers, which may be changed.
    pub headers: HeaderMap,
    /// The body, unless it is a file or a stream. Changing it has no effect.
    pub body: Option<Bytes>,
}

/// Runs before each attempt, after its wait, so that a signature is never stale. It is not run for a
/// redirect to another origin. Any `Fn(&mut Draft) -> Result<(), BoxError>` is one.
pub trait Signer: Send + Sync {
    /// Changes `draft`. An error ends the call with nothing sent.
    fn sign<'a>(&'a self, draft: &'a mut Draft) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<F: Fn(&mut Draft) -> Result<(), BoxError> + Send + Sync> Signer for F {
    fn sign<'a>(&'a self, draft: &'a mut Draft) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(ready(self(draft)))
    }
}

/// Is told of every attempt and redirect hop. Its methods run on the request's path and must be quick.
pub trait Watcher: Send + Sync {
    /// The request is about to be written. An error ends the call without writing it.
    fn sending(&self) -> io::Result<()> {
        Ok(())
    }

    /// An attempt has ended, perhaps without reaching the server.
    fn attempted(&self, _attempt: &Attempt) {}
}

/// The body of a response from a [`Sender`].
pub type SenderBody = UnsyncBoxBody<Bytes, SendError>;

/// Sends in place of the client's own connections: another HTTP stack, or a stand-in for tests.
///
/// A sender is called once for each attempt and redirect hop, and must not retry or follow redirects
/// itself. It is paced when it is called, so time that it spends connecting can bunch requests together.
pub trait Sender: Send + Sync {
    /// Sends `request`, whose URI is absolute.
    fn send(
        &self,
        request: http::Request<Upload>,
    ) -> BoxFuture<'_, Result<http::Response<SenderBody>, SendError>>;

    /// Whether it may add secrets to whatever it sends. If so, a redirect to another origin is followed on
    /// the client's own connections instead.
    fn adds_credentials(&self) -> bool {
        false
    }
}
