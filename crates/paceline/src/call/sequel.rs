//! What follows an attempt: the response, a redirect, a retry, or an error.

use std::fmt;
use std::time::{Duration, SystemTime};

use paceline_core::breaker::{Health, Trail};
use paceline_core::budget::HoldCause;
use paceline_core::duration;
use paceline_core::reading::Verdict;
use paceline_core::retry::{GiveUp, Setback};
use tokio::time::Instant;

use super::exchange::Outcome;
use super::{Call, Delivery, redirect};
use crate::lane::{Bound, Clearance, Rank, Standing, after, held};
use crate::route::{Profile, Route};
use crate::{Attempt, BodyStream, Error, ErrorKind, Fault, Response};

/// Resends for a connection that had already ended, before they start to count as retries.
const FREE_LOST_CONNECTIONS: u32 = 3;

pub(super) enum Sequel {
    Done(http::Response<BodyStream>),
    /// Queue again after this long.
    Again(Duration),
}

impl Outcome {
    fn fault(&self) -> Option<Fault> {
        self.reply.as_ref().err().map(|error| error.fault)
    }

    fn health(&self) -> Health {
        match (self.reading.verdict, self.fault(), self.status.map(|status| status.as_u16())) {
            (Verdict::Throttled, ..) | (_, Some(Fault::Stale | Fault::Unprocessed), _) => Health::Unknown,
            (Verdict::Retry, Some(_), None) | (Verdict::Retry, None, Some(502..=504 | 520..=530)) => {
                Health::Unavailable
            }
            (Verdict::Retry, ..) => Health::Erring,
            (_, Some(_), _) => Health::Unknown,
            (_, None, _) => Health::Working,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reply {
            Ok(response) if response.status().is_success() => {
                write!(f, "status {} that reports a failure", response.status().as_u16())
            }
            Ok(response) => {
                write!(f, "status {}", response.status().as_u16())?;
                response.status().canonical_reason().map_or(Ok(()), |reason| write!(f, " {reason}"))
            }
            Err(error) => write!(f, "{error}"),
        }
    }
}

impl Call<'_> {
    pub(super) fn sequel(
        &mut self,
        route: &Route,
        profile: &Profile,
        clearance: Option<Clearance<'_>>,
        outcome: Outcome,
        queued: Duration,
    ) -> Result<Sequel, Error> {
        let attempt = || Attempt {
            budget: route.lane.name().clone(),
            status: outcome.status,
            verdict: outcome.reading.verdict,
            fault: outcome.fault(),
            wait: outcome.reading.wait,
            queued,
            latency: outcome.latency,
        };
        self.watchers().for_each(|watcher| watcher.attempted(&attempt()));
        let report = |trail: &mut Trail| {
            route.origin.health.note(
                clearance,
                outcome.ended,
                outcome.health(),
                outcome.status.is_some(),
                trail,
            )
        };
        if outcome.reading.verdict == Verdict::Ok {
            report(&mut Trail::default());
            return self.accept(profile, outcome);
        }
        let past = self.past.get_or_insert_default();
        past.attempts.push(attempt());
        if outcome.reading.verdict == Verdict::Retry {
            route.origin.health.explain(outcome.to_string());
        }
        let standing = report(&mut past.trail);
        let next = match outcome.reading.verdict {
            Verdict::Throttled | Verdict::Retry => self.plan_retry(route, profile, &outcome, standing),
            Verdict::Absent => Err(Error::new(ErrorKind::NotFound, &outcome)),
            _ => Err(self.refuse(profile, &outcome)),
        };
        let past = self.past.get_or_insert_default();
        match (next, outcome.reply) {
            (Err(_), Ok(response)) if self.delivery == Delivery::Forward => {
                past.attempts.pop();
                Ok(Sequel::Done(response))
            }
            (next, Ok(response)) => {
                // A response that was not read to its end can be shown in an error, but not passed on.
                let is_usable = response.body().rest.is_none() || self.delivery != Delivery::Forward;
                let response = Response::new(response, self.request.url.clone(), past.attempts.len() as u32);
                past.last_response = is_usable.then(|| response.map(|body| body.received));
                next.map(Sequel::Again)
            }
            (next, Err(failure)) => {
                past.last_response = None;
                next.map(Sequel::Again)
                    .map_err(|error| error.with(|details| details.source = Some(failure.cause)))
            }
        }
    }

    /// Returns a good response, or follows it if it is a redirect.
    fn accept(&mut self, profile: &Profile, outcome: Outcome) -> Result<Sequel, Error> {
        let response = outcome.reply.map_err(|error| Error::new(ErrorKind::Fatal, error))?;
        let most = self.max_redirects(profile);
        let Some(location) = redirect::location(response.status(), response.headers()).filter(|_| most > 0)
        else {
            return Ok(Sequel::Done(response));
        };
        let wait = outcome.reading.wait.unwrap_or_default();
        let is_too_late = wait > profile.retry.max_backoff
            || self.deadline.is_some_and(|deadline| after(outcome.ended, wait) >= deadline);
        self.was_carried_out |= response.status().as_u16() <= 303 && !self.is_idempotent(profile);
        let followed = if self.hops >= most {
            Err(Error::new(
                ErrorKind::Fatal,
                format_args!("it still redirects after {most} hops, which is max_redirects"),
            ))
        } else if is_too_late && !wait.is_zero() {
            let error = Error::new(
                ErrorKind::RateLimited,
                format_args!("it redirects only after a wait of {}", duration::display(wait)),
            );
            Err(error.with(|details| details.retry_after = Some(wait)))
        } else {
            redirect::follow(&mut self.request, response.status(), location)
                .map_err(|why| Error::new(ErrorKind::Fatal, why))
        };
        self.hops += 1;
        match followed {
            Ok(()) => {
                if let Some(past) = &mut self.past {
                    (past.last_response, past.trail, past.successes) = (None, Trail::default(), None);
                }
                Ok(Sequel::Again(wait))
            }
            Err(_) if self.delivery == Delivery::Forward => Ok(Sequel::Done(response)),
            Err(error) => {
                let response = Response::new(response, self.request.url.clone(), 1).map(|body| body.received);
                self.past.get_or_insert_default().last_response = Some(response);
                Err(error)
            }
        }
    }

    /// The error for an attempt that must not be repeated.
    fn refuse(&self, profile: &Profile, outcome: &Outcome) -> Error {
        let is_safe = self.is_idempotent(profile);
        let kind = match outcome.fault() {
            Some(Fault::Upload) => ErrorKind::Invalid,
            Some(Fault::Decode) => ErrorKind::Decode,
            Some(fault) if fault.may_have_arrived() && !is_safe => {
                let message = format!(
                    "{outcome}; the {} may have been carried out, so it was not sent again",
                    self.request.method
                );
                return Error::new(ErrorKind::UnknownOutcome, message);
            }
            Some(Fault::Deadline) => ErrorKind::Timeout,
            None if outcome.reading.verdict != Verdict::Fatal => {
                let message = format!(
                    "{outcome}; a {} is not sent again unless it is marked idempotent",
                    self.request.method
                );
                return Error::new(ErrorKind::Fatal, message)
                    .with(|details| details.retry_after = outcome.reading.wait);
            }
            _ => ErrorKind::Fatal,
        };
        Error::new(kind, outcome)
    }

    /// The wait before the next attempt, or the error that ends the call.
    fn plan_retry(
        &mut self,
        route: &Route,
        profile: &Profile,
        outcome: &Outcome,
        standing: Standing,
    ) -> Result<Duration, Error> {
        let (now, fault) = (Instant::now(), outcome.fault());
        let is_throttle = outcome.reading.verdict == Verdict::Throttled;
        let hold = outcome.reading.wait.or(profile.limits.throttle_hold).filter(|_| is_throttle);
        let hold = hold.map(|wait| wait.min(profile.limits.max_hold));
        if let Some(hold) = hold.filter(|hold| !hold.is_zero()) {
            route.lane.announce_hold(hold, HoldCause::Server);
        }
        let never_arrived = fault.is_some_and(|fault| !fault.may_have_arrived());
        if !(never_arrived || outcome.reading.resend_any_method || self.is_idempotent(profile)) {
            return Err(self.refuse(profile, outcome));
        }
        if !self.request.body.can_be_sent() {
            return Err(self.give_up(route, outcome, hold, None));
        }

        let past = self.past.get_or_insert_default();
        if matches!(fault, Some(Fault::Stale | Fault::Unprocessed))
            && past.lost_connections < FREE_LOST_CONNECTIONS
        {
            past.lost_connections += 1;
            tracing::debug!(origin = route.origin.name, "sending again on a new connection: {outcome}");
            return Ok(Duration::ZERO);
        }
        let others_got_through =
            past.successes.replace(standing.successes).is_none_or(|before| before < standing.successes);
        let is_outage = standing.is_outage && outcome.health() == Health::Unavailable;
        let setback = Setback {
            named_wait: hold.or(outcome.reading.wait),
            held: hold.is_some(),
            free: self.engine.persistent
                && (is_outage || (is_throttle && others_got_through && standing.successes > 0)),
            // The breaker or the hold already keeps these from being a storm.
            budget_wait: if is_throttle || standing.is_outage {
                Duration::ZERO
            } else {
                route.origin.health.retry_wait(now)
            },
            time_left: self.deadline.map(|deadline| deadline - now),
        };
        past.throttles += u32::from(is_throttle);
        // At the front of the queue, a request that is refused for its own reasons would be the only one tried.
        if is_throttle && past.throttles > 1 {
            self.rank = Rank::next(self.request.priority);
        }
        let wait = match past.retries.next(&profile.retry, &setback, fastrand::f64()) {
            Ok(wait) => wait,
            Err(why) => return Err(self.give_up(route, outcome, hold, Some(why))),
        };
        if !is_throttle && !standing.is_outage {
            route.origin.health.spend_retry(now);
        }
        // A hold has its own warning.
        if hold.is_none_or(|hold| hold.is_zero()) {
            let (origin, attempt) = (&route.origin.name, past.attempts.len());
            tracing::warn!(
                origin,
                attempt,
                "{} {origin}: {outcome}; trying again in {}",
                self.request.method,
                duration::display(wait)
            );
        }
        Ok(wait)
    }

    fn give_up(
        &self,
        route: &Route,
        outcome: &Outcome,
        hold: Option<Duration>,
        why: Option<GiveUp>,
    ) -> Error {
        let attempts = self.past.as_ref().map_or(1, |past| past.attempts.len());
        let error = match (why, hold) {
            (Some(GiveUp::WaitTooLong(_)), Some(hold)) => {
                held(route.lane.name(), hold, HoldCause::Server, Bound::MaxBackoff)
            }
            (Some(GiveUp::Deadline), Some(hold)) => {
                held(route.lane.name(), hold, HoldCause::Server, Bound::Deadline)
            }
            _ => {
                let kind = match (outcome.reading.verdict, outcome.fault()) {
                    (Verdict::Throttled, _) => ErrorKind::RateLimited,
                    (_, Some(Fault::Timeout | Fault::ConnectTimeout)) => ErrorKind::Timeout,
                    _ => ErrorKind::Exhausted,
                };
                let plural = if attempts == 1 { "" } else { "s" };
                Error::new(
                    kind,
                    format_args!("{outcome}; gave up after {attempts} attempt{plural}{}", reason(why)),
                )
            }
        };
        error.with(|details| {
            details.give_up = why;
            details.retry_after = outcome.reading.wait.or(hold);
            details.held_until = hold.filter(|hold| !hold.is_zero()).map(|hold| SystemTime::now() + hold);
            details.outage = matches!(outcome.fault(), Some(Fault::Connect | Fault::ConnectTimeout));
        })
    }
}

fn reason(why: Option<GiveUp>) -> String {
    match why {
        Some(GiveUp::Retries) => String::new(),
        Some(GiveUp::WaitTooLong(wait)) => {
            format!(", since the server's wait of {} is past max_backoff", duration::display(wait))
        }
        Some(GiveUp::Budget) => ", since too many requests to this host are being retried".into(),
        Some(GiveUp::Elapsed) => ", since another wait would pass max_elapsed".into(),
        Some(GiveUp::Deadline) => ", since another wait would pass the deadline".into(),
        None => ", since the body is a stream that cannot be sent again".into(),
    }
}
