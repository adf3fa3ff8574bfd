//! The request loop. Every interface drives this one.
//!
//! ```text
//! queue → ready connection → admit → write → read the response → settle
//!   ↑                                                               │
//!   └───────────────────── retry or redirect ───────────────────────┘
//! ```
//!
//! [`approach`] gets ready to write, [`exchange`] is the attempt on the wire, and [`sequel`] decides what
//! follows it.

mod approach;
mod download;
mod exchange;
mod redirect;
mod sequel;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use paceline_core::breaker::Trail;
use paceline_core::duration;
use paceline_core::retry::{Retries, is_idempotent};
use tokio::time::{Instant, sleep};

pub(crate) use download::Download;
pub use redirect::may_follow;

use crate::client::Engine;
use crate::lane::{Blocked, Claim, Flight, Patience, Preparation, Rank, after};
use crate::request::Request;
use crate::route::{Profile, Route};
use crate::{Attempt, BodyStream, Error, ErrorKind, Response, Watcher, redact};
use approach::Approach;
use exchange::Outcome;
use sequel::Sequel;

/// How the caller wants the response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Whole,
    Stream,
    /// Whatever its status, and whole if it is small.
    Forward,
}

/// A request on its way to its one response or error.
struct Call<'a> {
    engine: &'a Engine,
    request: Box<Request>,
    delivery: Delivery,
    rank: Rank,
    started: Instant,
    deadline: Option<Instant>,
    queued: Duration,
    hops: u32,
    /// A request that must not be repeated was answered with a redirect to its result.
    was_carried_out: bool,
    /// Most calls never fail, and a queue can hold very many.
    past: Option<Box<Past>>,
}

/// What a call remembers of its failed attempts.
#[derive(Default)]
struct Past {
    attempts: Vec<Attempt>,
    retries: Retries,
    trail: Trail,
    /// Attempts lost to a connection that had already ended.
    lost_connections: u32,
    throttles: u32,
    /// The host's successes when the last attempt ended.
    successes: Option<u64>,
    last_response: Option<Response>,
}

pub(crate) async fn run(
    engine: &Engine,
    mut request: Box<Request>,
    delivery: Delivery,
) -> Result<Response<BodyStream>, Error> {
    engine.complete(&mut request)?;
    let (rank, started) = (Rank::next(request.priority), Instant::now());
    let mut call = Call {
        engine,
        request,
        delivery,
        rank,
        started,
        deadline: None,
        queued: Duration::ZERO,
        hops: 0,
        was_carried_out: false,
        past: None,
    };
    let mut now = started;
    loop {
        let wait = match call.attempt(now).await {
            Ok(Sequel::Done(response)) => return Ok(call.deliver(response)),
            Ok(Sequel::Again(wait)) => wait,
            Err(error) => return call.fail(error),
        };
        if !wait.is_zero() {
            Box::pin(sleep(wait)).await;
        }
        now = Instant::now();
    }
}

impl Call<'_> {
    async fn attempt(&mut self, now: Instant) -> Result<Sequel, Error> {
        let route = self.engine.route(&self.request)?;
        let profile = Arc::clone(&route.site.profile());
        if self.hops == 0 && self.past.is_none() {
            self.deadline = self
                .request
                .deadline
                .or(profile.settings.deadline)
                .map(|deadline| after(self.started, deadline));
            self.request.body.check().map_err(exchange::unreadable_body)?;
        }
        let Request { cost, bypass, .. } = &*self.request;
        profile.limits.check(cost).map_err(Error::invalid)?;
        let mut approach = Approach {
            origin: &route.origin,
            request: &self.request,
            is_idempotent: self.is_idempotent(&profile),
            needs_new_connection: self.past.as_ref().is_some_and(|past| past.lost_connections > 0),
            signed: None,
        };

        let ready = route.lane.is_idle().then(|| approach.take_at(now, false)).flatten();
        let at_once = ready.and_then(|ready| match route.lane.admit_now(&profile.limits, cost, *bypass) {
            Some(permit) => Some((permit, ready)),
            None => {
                approach.put_back(ready);
                None
            }
        });
        let (admitted, granted) = match at_once {
            Some(admitted) => (Ok(admitted), now),
            None => {
                let patience = self.patience(now, &profile);
                let claim = Claim {
                    site: &route.site,
                    cost,
                    bypass: *bypass,
                    tracked: true,
                    rank: self.rank,
                    patience,
                };
                (route.lane.wait(&claim, &mut approach).await, Instant::now())
            }
        };
        let (signed, queued) = (approach.signed, granted - now);
        self.queued += queued;

        // Boxed, so that a request that is only waiting holds none of this state.
        match admitted {
            Ok((permit, ready)) => {
                let flight = Flight::new(route.lane.clone(), permit, granted);
                self.log_send(&route, queued);
                let outcome = Box::pin(self.exchange(
                    &route,
                    &profile,
                    ready.connection,
                    signed.map(|signed| signed.0),
                    flight,
                ))
                .await?;
                self.sequel(&route, &profile, Some(ready.clearance), outcome, queued)
            }
            Err(Blocked::Dial(error)) => {
                let outcome = Outcome::failed(error, granted);
                self.sequel(&route, &profile, route.origin.health.clear(granted), outcome, queued)
            }
            Err(blocked) => Err(blocked.into_error(route.lane.name())),
        }
    }

    fn patience(&self, now: Instant, profile: &Profile) -> Patience {
        let max_wait =
            self.request.max_wait.or(profile.settings.max_wait).map(|most| most.saturating_sub(self.queued));
        let retries = self.past.as_ref().map(|past| past.retries).unwrap_or_default();
        Patience::new(now, max_wait, self.deadline, retries.patience(&profile.retry))
    }

    fn is_idempotent(&self, profile: &Profile) -> bool {
        let Request { method, url, idempotent, .. } = &*self.request;
        let is_read = || profile.settings.service.is_some_and(|service| service.is_read(method, url.path()));
        idempotent.unwrap_or_else(|| is_idempotent(method) || is_read())
    }

    fn max_redirects(&self, profile: &Profile) -> u32 {
        self.request.max_redirects.unwrap_or(profile.settings.max_redirects)
    }

    fn watchers(&self) -> impl Iterator<Item = &Arc<dyn Watcher>> {
        self.engine.hooks.watchers.iter().chain(&self.request.watcher)
    }

    fn log_send(&self, route: &Route, queued: Duration) {
        let budget = &**route.lane.name();
        if queued >= Duration::from_millis(1) {
            tracing::debug!(
                budget,
                seconds = queued.as_secs_f64(),
                "delayed {} by {budget}",
                duration::display(queued)
            );
        }
        tracing::debug!(budget, "{} {}", self.request.method, redact::url(&self.request.url));
    }

    fn deliver(self, response: http::Response<BodyStream>) -> Response<BodyStream> {
        let failed = self.past.map_or(0, |past| past.attempts.len() as u32);
        Response::new(response, self.request.url, failed + 1)
    }

    #[cold]
    fn fail(self, mut error: Error) -> Result<Response<BodyStream>, Error> {
        // These kinds invite the caller to try the whole call again.
        if self.was_carried_out
            && matches!(error.kind(), ErrorKind::Timeout | ErrorKind::RateLimited | ErrorKind::Exhausted)
        {
            error.0.kind = ErrorKind::UnknownOutcome;
            error.0.message += "; the request that was redirected here may have been carried out";
        }
        let past = self.past.map(|past| *past).unwrap_or_default();
        match past.last_response {
            // The wait for another try was too long, so the last answer is the final one.
            Some(response) if self.delivery == Delivery::Forward && error.0.source.is_none() => {
                Ok(response.map(|received| BodyStream { received, rest: None }))
            }
            response => Err(error.with(|details| {
                (details.url, details.attempts, details.response) =
                    (Some(redact::url(&self.request.url)), past.attempts, response);
            })),
        }
    }
}
