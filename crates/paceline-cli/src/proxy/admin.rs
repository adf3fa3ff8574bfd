//! The proxy's own pages. They have an address to themselves, so that they hide no upstream's path.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use metrics::{describe_counter, describe_gauge};
pub(super) use metrics_exporter_prometheus::PrometheusHandle as Page;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::sync::watch;

use super::caller::Caller;
use super::guard::Guard;
use super::refusal::Refusal;
use super::server::{Handler, Reply};

pub(super) const REFUSALS: &str = "paceline_proxy_refusals_total";
pub(super) const WAITING: &str = "paceline_proxy_waiting_requests";

const BUCKET_SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 3600.0];

/// The recorder keeps each sample until it is told to sort them into buckets.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

pub(super) fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS).expect("there are buckets").build_recorder()
}

pub(super) struct Admin {
    page: Page,
    guard: Arc<Guard>,
    stopping: watch::Receiver<bool>,
}

impl Admin {
    pub(super) fn start(page: Page, guard: Arc<Guard>, stopping: watch::Receiver<bool>) -> Self {
        describe_counter!(REFUSALS, "Requests that the proxy answered itself.");
        describe_gauge!(WAITING, "Requests that are queued, or in flight with no response yet.");
        let kept = page.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                kept.run_upkeep();
            }
        });
        Self { page, guard, stopping }
    }
}

impl Handler for Admin {
    async fn handle(&self, caller: &Arc<Caller>, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let (mut head, _) = request.into_parts();
        let (status, text) = match head.uri.path() {
            // It tells nothing, and a probe has no token.
            "/health" if *self.stopping.borrow() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into()),
            "/health" => (StatusCode::OK, "ok\n".into()),
            "/metrics" => {
                self.guard.admit(&mut head, caller).map(|()| (StatusCode::OK, self.page.render()))?
            }
            _ => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "no_route",
                    "this address has /metrics and /health",
                ));
            }
        };
        let mut reply = Response::new(Either::Right(text.into()));
        *reply.status_mut() = status;
        reply
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
        Ok(reply)
    }
}
