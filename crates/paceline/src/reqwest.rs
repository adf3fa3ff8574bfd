//! Middleware that paces and retries a reqwest client.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), paceline::BoxError> {
//! # let server = paceline_mock::Server::start();
//! # let url = server.url("/compound");
//! # let _ = rustls::crypto::ring::default_provider().install_default();
//! let pace = paceline::Client::builder().rate("5/s").build()?;
//! let client = paceline::reqwest::builder(reqwest::Client::builder(), pace)?.build();
//! let text = client.get(url).send().await?.text().await?;
//! # assert!(text.contains("/compound"));
//! # Ok(()) }
//! ```
//!
//! **It paces before connecting.** A request is counted when it is handed to reqwest, so requests that wait
//! there for slow handshakes can reach the server closer together than the rate allows. Leave some room under
//! the limit, or use [`Client`] itself, which paces on a ready connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Extensions;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::{Request, Response, ResponseBuilderExt};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::adapter::{PerRequest, failure};
use crate::{Body, BodyStream, Client, Fault, SendError, Sender, SenderBody, Upload};

/// Builds `reqwest` with its own redirects and retries turned off, under middleware that does both on the
/// budgets of `client`. Middleware added to the result runs for each attempt, after its wait.
///
/// A redirect to another origin is followed on the connections of `client`, with its proxy and certificate
/// settings: reqwest would send its default headers there, and they may hold a key.
pub fn builder(reqwest: reqwest::ClientBuilder, client: Client) -> reqwest::Result<ClientBuilder> {
    let reqwest =
        reqwest.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never()).build()?;
    Ok(ClientBuilder::new(reqwest).with(Pace { client, follows_redirects: true }))
}

/// The middleware. It returns the final response whatever its status. If there is none, the error is
/// [`Middleware`](reqwest_middleware::Error::Middleware), and can be downcast to [`Error`](crate::Error).
#[derive(Clone, Debug)]
pub struct Pace {
    client: Client,
    follows_redirects: bool,
}

impl Pace {
    /// For a reqwest client that is already built. The redirects and retries that such a client makes by
    /// itself are not paced, so prefer [`builder`].
    pub fn new(client: Client) -> Self {
        Self { client, follows_redirects: false }
    }
}

#[async_trait::async_trait]
impl Middleware for Pace {
    async fn handle(
        &self,
        mut original: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let body = original.body_mut().take().map_or_else(Body::default, |body| match body.as_bytes() {
            Some(bytes) => Bytes::copy_from_slice(bytes).into(),
            None => Body::wrap(body),
        });
        let headers = std::mem::take(original.headers_mut());
        let request = self.client.request(original.method().clone(), original.url()).headers(headers).raw();
        let request = if self.follows_redirects { request } else { request.max_redirects(0) };
        let (errands, mut queue) = mpsc::unbounded_channel();
        let errands = Arc::new(Errands(errands));
        let call = PerRequest::apply(extensions, request.body(body)).via(errands.clone()).forward();

        // The rest of the chain is borrowed, and a sender cannot borrow. So the attempts are run from here.
        let mut latest = None;
        let run_attempts = async {
            while let Some((attempt, mut reply)) = queue.recv().await {
                let send = async {
                    let attempt = restate(&original, attempt)?;
                    let asked = attempt.url().clone();
                    let response = next.clone().run(attempt, extensions).await.map_err(chain_failure)?;
                    let answered = response.url().clone();
                    let mut response = http::Response::from(response);
                    latest = Some(Latest {
                        asked,
                        answered,
                        extensions: std::mem::take(response.extensions_mut()),
                    });
                    Ok(response.map(|body| body.map_err(failure).boxed_unsync()))
                };
                tokio::select! {
                    biased;
                    () = reply.closed() => {}
                    result = send => drop(reply.send(result)),
                }
            }
        };
        let response = tokio::select! {
            biased;
            response = call => response.map_err(reqwest_middleware::Error::middleware)?,
            () = run_attempts => unreachable!("`errands` keeps the queue open"),
        };
        Ok(hand_back(response, latest))
    }
}

type Reply = Result<http::Response<SenderBody>, SendError>;

/// Passes each attempt to the middleware's future.
struct Errands(mpsc::UnboundedSender<(http::Request<Upload>, oneshot::Sender<Reply>)>);

impl Sender for Errands {
    fn send(&self, request: http::Request<Upload>) -> BoxFuture<'_, Reply> {
        let (reply, replied) = oneshot::channel();
        // A failure drops `reply`, and so shows below.
        let _ = self.0.send((request, reply));
        Box::pin(async { replied.await.map_err(failure)? })
    }

    fn adds_credentials(&self) -> bool {
        true
    }
}

/// What reqwest knew of the latest response that the request loop does not carry.
struct Latest {
    asked: Url,
    answered: Url,
    extensions: Extensions,
}

/// `attempt`, with the timeout and whatever else reqwest keeps in `original`.
fn restate(original: &Request, attempt: http::Request<Upload>) -> Result<Request, SendError> {
    let (head, upload) = attempt.into_parts();
    let mut request = original.try_clone().expect("its body was taken");
    *request.url_mut() =
        head.uri.to_string().parse().map_err(|error| SendError::new(Fault::Upload, error))?;
    (*request.method_mut(), *request.headers_mut()) = (head.method, head.headers);
    *request.body_mut() = match upload.as_bytes() {
        Some(bytes) => (!bytes.is_empty()).then(|| bytes.clone().into()),
        None => Some(reqwest::Body::wrap(Shareable(Mutex::new(upload)))),
    };
    Ok(request)
}

fn chain_failure(error: reqwest_middleware::Error) -> SendError {
    match error {
        reqwest_middleware::Error::Reqwest(error) if !error.is_builder() && !error.is_redirect() => {
            failure(error)
        }
        // The caller's own code or set-up has failed, not the server.
        other => SendError::new(Fault::Upload, other.without_url()),
    }
}

fn hand_back(response: crate::Response<BodyStream>, latest: Option<Latest>) -> Response {
    let mut url = response.url().clone();
    let mut response = http::Response::from(response);
    url.set_fragment(None);
    if let Some(latest) = latest.filter(|latest| latest.asked == url) {
        (url, *response.extensions_mut()) = (latest.answered, latest.extensions);
    }
    // A response's builder is the only way that reqwest gives to state its URL.
    let mut stated = http::Response::builder().url(url);
    response.extensions_mut().extend(stated.extensions_mut().map(std::mem::take).unwrap_or_default());
    response.map(|body| reqwest::Body::wrap(Shareable(Mutex::new(body)))).into()
}

/// Makes a body `Sync`, as reqwest requires.
struct Shareable<B>(Mutex<B>);

impl<B: http_body::Body + Unpin> http_body::Body for Shareable<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(self.0.get_mut()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}
