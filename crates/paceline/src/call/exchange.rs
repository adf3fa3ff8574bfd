//! One attempt on the wire: write the request, read the response, and tell the budget.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, RANGE, TRANSFER_ENCODING, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use paceline_core::budget::Report;
use paceline_core::reading::{Reading, Reply, Verdict};
use tokio::time::{Instant, timeout};

use super::download::Download;
use super::watchdog::Watchdog;
use super::{Call, Delivery, redirect};
use crate::address::Address;
use crate::lane::Flight;
use crate::net::{Connection, Incoming, Pool};
use crate::route::{Profile, Route};
use crate::store::Note;
use crate::{BodyStream, Draft, Error, ErrorKind, SendError, Upload, decode};

/// A reply up to this size is read whole even for a caller who streams, if it failed or is being forwarded.
const SMALL_BODY: u64 = 1 << 20;

/// A refusal's body gets this long to overrule its head, as a billing error behind a 429 does.
const PROMPT_BODY: Duration = Duration::from_millis(2);

/// How one attempt ended.
pub(super) struct Outcome {
    pub reply: Result<http::Response<BodyStream>, SendError>,
    /// Also known when the body then failed.
    pub status: Option<StatusCode>,
    pub reading: Reading,
    pub latency: Duration,
    pub ended: Instant,
}

impl Outcome {
    #[cold]
    pub(super) fn failed(error: SendError, started: Instant) -> Self {
        let (reading, ended) =
            (Reading { verdict: error.fault.verdict(), ..Reading::default() }, Instant::now());
        Self { reply: Err(error), status: None, reading, latency: ended - started, ended }
    }
}

impl Call<'_> {
    /// Fails only for a reason of the caller's own, which ends the call.
    pub(super) async fn exchange(
        &self,
        route: &Route,
        profile: &Profile,
        mut connection: Option<Connection>,
        signed: Option<Draft>,
        flight: Flight,
    ) -> Result<Outcome, Error> {
        let outgoing = match self.outgoing(route, profile, connection.as_ref(), signed) {
            Ok(outgoing) => outgoing,
            Err(error) => {
                connection.into_iter().for_each(|connection| route.origin.pool.put_back(connection));
                return Err(error);
            }
        };
        let (started, settings) = (flight.started, &profile.settings);
        let timeout = self.request.timeout.or(settings.timeout);
        let mut watchdog = Watchdog::new(flight, timeout, self.deadline, outgoing.body().progress.clone());
        let (head, answered) = match (connection.take(), &self.request.sender) {
            (Some(mut connection), _) => {
                watchdog.swap_timer(&mut connection);
                let head = watchdog.watch(connection.send(outgoing)).await;
                let now = Instant::now();
                watchdog.swap_timer(&mut connection);
                match &head {
                    Ok(_) => Pool::on_reply(&connection, now),
                    // Other streams would only wait on a connection that has gone dead.
                    Err(error) if error.fault == crate::Fault::Timeout => connection.spoil(),
                    Err(_) => {}
                }
                (head.map(|response| response.map(|body| connection.carry(body, &route.origin.pool))), now)
            }
            (None, Some(sender)) => {
                let head = watchdog.watch(sender.send(outgoing)).await;
                (head.map(|response| response.map(Incoming::Boxed)), Instant::now())
            }
            (None, None) => unreachable!("a request with no sender is given a connection"),
        };
        let (mut head, body) = match head {
            Ok(response) => response.into_parts(),
            Err(error) => return Ok(Outcome::failed(error, started)),
        };
        let mut download = Download::new(body, watchdog, settings.max_body);
        let received = match download.watchdog.heard(answered) {
            Ok(()) if head.status.is_success() => self.receive(&mut download, &mut head).await,
            Ok(()) => Box::pin(self.receive_failure(route, profile, &mut download, &mut head)).await,
            Err(error) => Err(error),
        };
        if settings.cookies {
            self.engine.jar.keep(&self.request.url, &head.headers);
        }

        let decoded = match (&received, self.codings_in_the_way(profile, &head)) {
            (Ok(body), Some(codings)) => {
                Box::pin(decode::copy(body.clone(), codings, SMALL_BODY as usize)).await
            }
            _ => None,
        };
        let body = decoded.as_deref().or(received.as_deref().ok()).unwrap_or_default();
        let reply = Reply { method: &self.request.method, status: head.status, headers: &head.headers, body };
        let mut reading = self.read(profile, reply, received.is_ok()).await?;
        let (latency, is_over) = (answered - started, received.is_err() || download.is_finished());
        let report = Report {
            permit: download.watchdog.flight.permit,
            cost: self.request.cost.clone(),
            latency,
            status: head.status,
            reading: reading.clone(),
        };
        download.watchdog.flight.report(profile.limits.clone(), report, is_over);

        // A refusal stands even if its body is cut. Any other verdict could have rested on the body.
        if let (Err(error), false) = (&received, reading.verdict == Verdict::Throttled) {
            reading = Reading { verdict: error.fault.verdict(), ..Reading::default() };
        }
        let status = Some(head.status);
        let reply = received.map(|received| {
            let rest = (!is_over).then(|| {
                download.watchdog.flight.keep();
                download.url = Some(self.request.url.clone().into());
                Box::new(download)
            });
            http::Response::from_parts(head, BodyStream { received, rest })
        });
        Ok(Outcome { reply, status, reading, latency, ended: answered })
    }

    fn outgoing(
        &self,
        route: &Route,
        profile: &Profile,
        connection: Option<&Connection>,
        signed: Option<Draft>,
    ) -> Result<http::Request<Upload>, Error> {
        let request = &*self.request;
        let (signed_url, mut headers) = match signed {
            Some(draft) => (Some(Address::from(draft.url)), draft.headers),
            None if request.headers.is_empty() => (None, HeaderMap::with_capacity(6)),
            None => (None, request.headers.clone()),
        };
        let url = signed_url.as_ref().unwrap_or(&request.url);
        if request.decode {
            add_defaults(&mut headers, profile);
        }
        if profile.settings.cookies {
            self.engine.jar.attach(url, &mut headers);
        }
        let mut upload = request.body.open().map_err(unreadable_body)?;
        state_length(&mut headers, &request.method, &mut upload)?;
        let mut outgoing = http::Request::new(upload);
        (*outgoing.method_mut(), *outgoing.headers_mut()) = (request.method.clone(), headers);
        match connection {
            Some(connection) => connection.address(&route.origin.pool, url, &mut outgoing),
            None => url.without_fragment().parse().map(|uri| *outgoing.uri_mut() = uri),
        }
        .map_err(|error| Error::invalid(format_args!("the URL cannot be sent: {error}")))?;
        if let Some(target) = request.exact_target.as_deref().filter(|_| signed_url.is_none()) {
            let mut parts = std::mem::take(outgoing.uri_mut()).into_parts();
            parts.path_and_query = Some(target.clone());
            *outgoing.uri_mut() = http::Uri::from_parts(parts).map_err(Error::invalid)?;
        }
        self.watchers().try_for_each(|watcher| watcher.sending()).map_err(|error| {
            Error::new(ErrorKind::Fatal, format_args!("not sent: {error}"))
                .with(|details| details.source = Some(error.into()))
        })?;
        Ok(outgoing)
    }

    /// Reads as much of the body as is wanted before the verdict.
    async fn receive(&self, download: &mut Download, head: &mut Parts) -> Result<Bytes, SendError> {
        let is_small = download.length().is_some_and(|length| length <= SMALL_BODY);
        if self.request.decode {
            download.decode(&mut head.headers);
        }
        match self.delivery {
            Delivery::Whole => download.gather(None).await,
            _ if !head.status.is_success() => download.gather(Some(SMALL_BODY)).await,
            // Decoding can make a small body large.
            Delivery::Forward if is_small => download.gather(Some(SMALL_BODY * 64)).await,
            Delivery::Forward | Delivery::Stream => Ok(Bytes::new()),
        }
    }

    /// Like [`Self::receive`], but a wait named in the head binds everyone even while the body is slow to come.
    async fn receive_failure(
        &self,
        route: &Route,
        profile: &Profile,
        download: &mut Download,
        head: &mut Parts,
    ) -> Result<Bytes, SendError> {
        let reply =
            Reply { method: &self.request.method, status: head.status, headers: &head.headers, body: &[] };
        let reading = profile.reader.read(&reply, SystemTime::now);
        let mut receiving = pin!(self.receive(download, head));
        if let Some(wait) = reading.wait.filter(|_| reading.verdict == Verdict::Throttled) {
            match timeout(PROMPT_BODY, &mut receiving).await {
                Ok(received) => return received,
                Err(_) => route.lane.ledger().note(Note::Refused(wait.min(profile.limits.max_hold))),
            }
        }
        receiving.await
    }

    /// The compression of a body that is handed over as it came, if the verdict could rest on that body.
    fn codings_in_the_way(&self, profile: &Profile, head: &Parts) -> Option<decode::Codings> {
        let has_rules = !profile.settings.rules.is_empty() || profile.settings.service.is_some();
        let is_read = has_rules || self.engine.hooks.classifier.is_some() || !head.status.is_success();
        (is_read && !self.request.decode).then(|| decode::codings(&head.headers))?
    }

    async fn read(&self, profile: &Profile, reply: Reply<'_>, is_intact: bool) -> Result<Reading, Error> {
        let is_hop =
            || self.max_redirects(profile) > 0 && redirect::location(reply.status, reply.headers).is_some();
        let verdict = match self.engine.hooks.classifier.as_ref().filter(|_| is_intact && !is_hop()) {
            Some(classifier) => classifier.classify(&self.request.url, reply).await.map_err(|error| {
                Error::new(ErrorKind::Fatal, "the classifier failed")
                    .with(|details| details.source = Some(error))
            })?,
            None => None,
        };
        Ok(match verdict {
            Some(verdict) => profile.reader.read_as(verdict, &reply, SystemTime::now),
            None => profile.reader.read(&reply, SystemTime::now),
        })
    }
}

pub(super) fn unreadable_body(error: std::io::Error) -> Error {
    Error::invalid(format_args!("the request's body cannot be read: {error}"))
}

fn state_length(headers: &mut HeaderMap, method: &Method, upload: &mut Upload) -> Result<(), Error> {
    let stated = headers.get(CONTENT_LENGTH).map(|value| value.to_str().ok()?.trim().parse::<u64>().ok());
    match (stated, http_body::Body::size_hint(upload).exact()) {
        (Some(None), _) => return Err(Error::invalid("the Content-Length header is not a number")),
        // hyper believes the header, and would cut the body to fit.
        (Some(Some(stated)), None) => upload.hold_to(stated),
        (Some(Some(stated)), Some(length)) if stated != length => {
            return Err(Error::invalid(format_args!(
                "the Content-Length header does not match the body's {length} bytes"
            )));
        }
        // RFC 9110 8.6: these methods state a length even of nothing, and some servers insist.
        (None, Some(0)) if matches!(*method, Method::POST | Method::PUT | Method::PATCH) => {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        // Unless told otherwise, hyper takes these to have no body, and would leave it out.
        (None, None) if matches!(*method, Method::GET | Method::HEAD) => {
            headers.entry(TRANSFER_ENCODING).or_insert(const { HeaderValue::from_static("chunked") });
        }
        _ => {}
    }
    Ok(())
}

fn add_defaults(headers: &mut HeaderMap, profile: &Profile) {
    // A range of a compressed body cannot be decoded by itself.
    if !headers.contains_key(RANGE) {
        headers.entry(ACCEPT_ENCODING).or_insert(decode::ACCEPT_ENCODING);
    }
    headers.entry(ACCEPT).or_insert(const { HeaderValue::from_static("*/*") });
    headers.entry(USER_AGENT).or_insert_with(|| profile.settings.user_agent.clone());
}
