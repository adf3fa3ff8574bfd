//! What the tower layer and the reqwest middleware have in common.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use http::Extensions;

use crate::{BoxError, Fault, RequestBuilder, SendError, UploadError, net};

/// A request extension that gives one request settings of its own, through tower or reqwest.
///
/// ```
/// let mut request = paceline::http::Request::new(());
/// request.extensions_mut().insert(paceline::PerRequest::new(|request| request.priority(5).cost(3)));
/// ```
#[derive(Clone)]
pub struct PerRequest(Arc<dyn Fn(RequestBuilder) -> RequestBuilder + Send + Sync>);

impl PerRequest {
    /// `change` is applied to the request before it joins the queue.
    pub fn new(change: impl Fn(RequestBuilder) -> RequestBuilder + Send + Sync + 'static) -> Self {
        Self(Arc::new(change))
    }

    pub(crate) fn apply(extensions: &Extensions, request: RequestBuilder) -> RequestBuilder {
        match extensions.get::<Self>() {
            Some(Self(change)) => change(request),
            None => request,
        }
    }
}

impl fmt::Debug for PerRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRequest").finish_non_exhaustive()
    }
}

/// What another stack's error means. One that is not recognised may have reached the server.
pub(crate) fn failure(error: impl Into<BoxError>) -> SendError {
    let error = error.into();
    // reqwest's errors quote the whole URL, query and all.
    #[cfg(feature = "reqwest")]
    let error = match error.downcast::<::reqwest::Error>() {
        Ok(error) => error.without_url().into(),
        Err(other) => other,
    };
    let causes = || std::iter::successors(Some(&*error as &(dyn Error + 'static)), |cause| (*cause).source());
    let fault = match (causes().any(is_connect), causes().any(is_timeout)) {
        _ if causes().any(|cause| cause.is::<UploadError>()) => Fault::Upload,
        _ if net::tls::refusal(&*error).is_some() => Fault::Untrusted,
        (true, true) => Fault::ConnectTimeout,
        (true, false) => Fault::Connect,
        (false, true) => Fault::Timeout,
        (false, false) => Fault::Broken,
    };
    SendError::new(fault, error)
}

/// reqwest is built on this client too.
fn is_connect(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
}

fn is_timeout(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<::reqwest::Error>() {
        return error.is_timeout();
    }
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
}
