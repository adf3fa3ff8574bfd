//! One request's way to its upstream, and its response's way back.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::Either;
use hyper::body::{Body as _, Incoming};
use metrics::Gauge;
use paceline::{Body, Client, RequestBuilder};

use super::caller::Caller;
use super::guard::Guard;
use super::headers;
use super::refusal::Refusal;
use super::routes::{Route, Routes};
use super::server::{Handler, Reply};
use super::upload::Uploads;

pub(super) struct Proxy {
    client: Client,
    routes: Routes,
    guard: Arc<Guard>,
    uploads: Uploads,
}

impl Proxy {
    pub(super) fn new(client: Client, routes: Routes, guard: Arc<Guard>) -> Self {
        Self { client, routes, guard, uploads: Uploads::new() }
    }

    /// The request to make upstream, but for its body.
    fn prepare(
        &self,
        caller: &Arc<Caller>,
        mut head: http::request::Parts,
    ) -> Result<(&Route, RequestBuilder), Refusal> {
        // A tunnel would hide its requests from the budget, and TRACE would echo a key that a route adds.
        if head.method == Method::CONNECT || head.method.as_str().eq_ignore_ascii_case("TRACE") {
            let message = "CONNECT and TRACE are not served: use the proxy's address in place of the API's";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", message));
        }
        self.guard.admit(&mut head, caller)?;
        let (route, destination) = self.routes.find(&head.uri)?;
        let request = self.client.request(head.method, &destination.url).exact_target(destination.target());
        let request = request.raw().max_redirects(0).watch(caller.clone());
        Ok((route, headers::pass_on(request, head.headers, &route.headers)?))
    }
}

impl Handler for Proxy {
    fn handle(
        &self,
        caller: &Arc<Caller>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Reply, Refusal>> {
        // Outside the future, which would otherwise keep room for the head as long as the request waits.
        let (head, body) = request.into_parts();
        let prepared = self.prepare(caller, head);
        async move {
            let (route, request) = prepared?;
            let _waiting = Counted::on(&route.waiting);
            let (body, _memory) = match body.is_end_stream() {
                true => (Body::default(), None),
                false => Box::pin(self.uploads.receive(caller.timeout, body)).await?,
            };
            let mut reply = Response::from(request.body(body).forward().await?.map(Either::Left));
            *reply.version_mut() = Version::HTTP_11;
            headers::remove_hop_by_hop(reply.headers_mut());
            Ok(reply)
        }
    }
}

/// Adds one to a gauge until it is dropped.
struct Counted<'a>(&'a Gauge);

impl<'a> Counted<'a> {
    fn on(gauge: &'a Gauge) -> Self {
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
