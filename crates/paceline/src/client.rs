//! The async client.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method};
use paceline_core::budget::State;

use crate::builder::Hooks;
use crate::call::{self, Delivery};
use crate::cookies::Jar;
use crate::request::Request;
use crate::route::{Route, Routes};
use crate::settings::{Config, Options, Settings, Value};
use crate::{BodyStream, ClientBuilder, Error, IntoUrl, RequestBuilder, Response};

/// An HTTP client that keeps to each host's limits. Clones share its connections and queues.
///
/// It works on any tokio runtime with I/O and time enabled, and on several at once.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Engine>);

/// What a client's calls share.
pub(crate) struct Engine {
    pub routes: Routes,
    pub headers: HeaderMap,
    pub hooks: Hooks,
    pub jar: Jar,
    pub persistent: bool,
}

impl Engine {
    pub(crate) fn route(&self, request: &Request) -> Result<Route, Error> {
        let mut route = self.routes.find(&request.url, &request.headers)?;
        if let Some(limiter) = &request.limiter {
            route.lane = limiter.lane().clone();
        }
        Ok(route)
    }

    pub(crate) fn complete(&self, request: &mut Request) -> Result<(), Error> {
        request.check_size(&self.headers)?;
        for name in self.headers.keys() {
            if !request.headers.contains_key(name) {
                self.headers
                    .get_all(name)
                    .iter()
                    .for_each(|value| _ = request.headers.append(name, value.clone()));
            }
        }
        request.signer = request.signer.take().or_else(|| self.hooks.signer.clone());
        request.sender = request.sender.take().or_else(|| self.hooks.sender.clone());
        Ok(())
    }
}

/// The methods that start a request, the same for both clients.
macro_rules! request_methods {
    ($($name:ident $method:ident),+) => {
        /// Starts a request with any method.
        pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder<Self> {
            RequestBuilder::new(self.clone(), method, url)
        }

        $(
            #[doc = concat!("Starts a ", stringify!($method), " request.")]
            pub fn $name(&self, url: impl IntoUrl) -> RequestBuilder<Self> {
                self.request(Method::$method, url)
            }
        )+
    };
    () => {
        request_methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);
    };
}

pub(crate) use request_methods;

impl Client {
    /// A client set up by the environment, the settings file and the presets alone.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts setting up a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new(None)
    }

    request_methods!();

    /// Changes a setting of pacing or retrying, such as `rate`, for every host. Requests already queued
    /// follow a new rate, and sends already made count against it, so it gives away no burst.
    ///
    /// Settings of connections and of where budgets are kept cannot be changed.
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        self.0.routes.set(name, value.into())
    }

    /// A client with some settings changed, such as the certificates to trust. It has its own connections,
    /// queues and cookies, but spends this client's budgets, even private ones.
    pub fn variant(&self, changes: &Options) -> Result<Self, Error> {
        let Engine { routes, headers, hooks, persistent, .. } = &*self.0;
        Ok(Self(Arc::new(Engine {
            routes: routes.variant(changes)?,
            headers: headers.clone(),
            hooks: hooks.clone(),
            jar: Jar::default(),
            persistent: *persistent,
        })))
    }

    /// The layers of settings that this client runs on.
    pub fn config(&self) -> Config {
        self.0.routes.config()
    }

    /// The settings that apply to `url`.
    pub fn settings(&self, url: impl IntoUrl) -> Result<Settings, Error> {
        Ok(self.0.routes.find(&url.into_address()?, &self.0.headers)?.site.profile().settings.clone())
    }

    /// The budget that a request to `url` with the client's own headers would spend.
    pub async fn state(&self, url: impl IntoUrl) -> Result<State, Error> {
        self.get(url).state().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl RequestBuilder {
    /// Waits its turn, sends, retries as needed, and returns the whole response.
    ///
    /// Any verdict but `ok` ends in an error, which carries the response. Dropping the future while it is
    /// queued spends nothing; after that, the send stays counted.
    pub async fn send(self) -> Result<Response, Error> {
        Ok(call::run(&self.client.0, self.request?, Delivery::Whole).await?.map(|body| body.received))
    }

    /// Like [`send`](Self::send), but returns once the head of a successful response has come.
    /// Classifiers and rules do not see the body of such a response.
    pub async fn stream(self) -> Result<Response<BodyStream>, Error> {
        call::run(&self.client.0, self.request?, Delivery::Stream).await
    }

    /// For adapters and proxies: returns the final response whatever its status, and fails only if there is
    /// none. A body of known length up to 1 MiB is read whole first, so that a cut one is retried.
    pub async fn forward(self) -> Result<Response<BodyStream>, Error> {
        call::run(&self.client.0, self.request?, Delivery::Forward).await
    }

    /// The budget that this request would spend. Nothing is sent.
    pub async fn state(self) -> Result<State, Error> {
        let mut request = self.request?;
        self.client.0.complete(&mut request)?;
        let route = self.client.0.route(&request)?;
        route.lane.state(&route.site.profile().limits).await
    }
}
