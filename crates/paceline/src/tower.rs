//! A tower layer that paces and retries the HTTP client beneath it.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), paceline::BoxError> {
//! # let server = paceline_mock::Server::start();
//! # let url = server.url("/compound");
//! use hyper_util::{client::legacy, rt::TokioExecutor};
//! use paceline::tower::PaceLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! let service = ServiceBuilder::new()
//!     .layer(PaceLayer::new(paceline::Client::builder().rate("5/s").build()?))
//!     .service(legacy::Client::builder(TokioExecutor::new()).build_http());
//! let response = service.oneshot(http::Request::get(url).body(String::new())?).await?;
//! # assert_eq!(response.status(), 200);
//! # Ok(()) }
//! ```
//!
//! **It paces before connecting.** A request is counted when it is handed to the inner service, so requests
//! that wait there for slow handshakes can reach the server closer together than the rate allows. Leave some
//! room under the limit, or use [`Client`] itself, which paces on a ready connection.
//!
//! A redirect is returned as it is. Put a layer that follows redirects outside this one, so that each hop is
//! paced.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Extensions, Request, Response, Version};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use crate::adapter::{PerRequest, failure};
use crate::{Body, BodyStream, BoxError, Client, Error, ErrorKind, SendError, Sender, SenderBody, Upload};

/// Wraps services in [`Pace`].
#[derive(Clone, Debug)]
pub struct PaceLayer(Client);

impl PaceLayer {
    /// Paces with the settings, budgets and hooks of `client`. Its connections are not used.
    pub fn new(client: Client) -> Self {
        Self(client)
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Pace<S> {
        Pace { client: self.0.clone(), inner }
    }
}

/// A service that calls its inner one for each attempt, when the budget allows.
///
/// It returns the final response whatever its status. The URI must be absolute. A body known to be no larger
/// than [`Body::SMALL`] is kept for retries, and any other streams. The wait for a turn happens in the
/// future, since `poll_ready` cannot see the host; dropping it while it waits spends nothing.
#[derive(Clone, Debug)]
pub struct Pace<S> {
    client: Client,
    inner: S,
}

impl<S, Sent, Received> Service<Request<Sent>> for Pace<S>
where
    S: Service<Request<Upload>, Response = Response<Received>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    Sent: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Received: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<BodyStream>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(|error| {
            Error::new(ErrorKind::Fatal, "the inner service has failed")
                .with(|details| details.source = Some(error.into()))
        })
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let (head, body) = request.into_parts();
        let request = self.client.request(head.method, head.uri.to_string()).headers(head.headers).raw();
        let target = head.uri.path_and_query().map(|target| target.as_str());
        let request = match target.filter(|target| target.starts_with('/')) {
            Some(target) => request.exact_target(target),
            None => request,
        };
        let request = PerRequest::apply(&head.extensions, request.max_redirects(0));
        // What `poll_ready` reserved belongs to this copy, not to its clone.
        let unready = self.inner.clone();
        let sender = Arc::new(Inner {
            service: Mutex::new(std::mem::replace(&mut self.inner, unready)),
            version: head.version,
            sent: head.extensions,
            received: Mutex::default(),
        });
        Box::pin(async move {
            let request = request.body(keep_if_small(body).await?).via(sender.clone());
            let mut response = Response::from(request.forward().await?);
            *response.extensions_mut() = std::mem::take(&mut sender.received.lock());
            Ok(response)
        })
    }
}

async fn keep_if_small(
    body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
) -> Result<Body, Error> {
    if body.size_hint().upper().is_none_or(|length| length > Body::SMALL) {
        return Ok(Body::wrap(body));
    }
    let whole = body.collect().await.map_err(|error| {
        Error::invalid("the request's body could not be read")
            .with(|details| details.source = Some(error.into()))
    })?;
    Ok(whole.to_bytes().into())
}

/// The inner service, for the attempts of one request.
struct Inner<S> {
    service: Mutex<S>,
    version: Version,
    sent: Extensions,
    /// Those of the latest response.
    received: Mutex<Extensions>,
}

impl<S, Received> Sender for Inner<S>
where
    S: Service<Request<Upload>, Response = Response<Received>, Error: Into<BoxError>, Future: Send> + Send,
    Received: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn send(&self, mut request: Request<Upload>) -> BoxFuture<'_, Result<Response<SenderBody>, SendError>> {
        (*request.version_mut(), *request.extensions_mut()) = (self.version, self.sent.clone());
        Box::pin(async move {
            poll_fn(|cx| self.service.lock().poll_ready(cx)).await.map_err(failure)?;
            let reply = self.service.lock().call(request);
            let mut response = reply.await.map_err(failure)?;
            *self.received.lock() = std::mem::take(response.extensions_mut());
            Ok(response.map(|body| body.map_err(failure).boxed_unsync()))
        })
    }

    fn adds_credentials(&self) -> bool {
        true
    }
}
