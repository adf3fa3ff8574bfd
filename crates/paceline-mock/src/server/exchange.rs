//! One request and its reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Request, Response, Version, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::answer::Fault;
use super::body::AnswerBody;
use super::connection::Link;
use super::record::Gauge;
use super::{Answer, Arrival, ServerBuilder};
use crate::Gate;

/// The rest of a longer upload is read and dropped.
const LONGEST_BODY_KEPT: usize = 64 << 20;

pub(super) struct Service {
    pub(super) plan: ServerBuilder,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    gate: Gate,
    script: VecDeque<Answer>,
    chance: fastrand::Rng,
    first: Option<Instant>,
    pub(super) latest: Duration,
    pub(super) arrivals: Vec<Arrival>,
    pub(super) refused: usize,
    pub(super) requests: Gauge,
    pub(super) connections: Gauge,
}

/// What is settled as soon as a request's head has been read.
struct Reception {
    arrival: Arrival,
    /// `None` leaves it to the handler.
    answer: Option<Answer>,
    limit_headers: HeaderMap,
    latency: Duration,
}

impl Service {
    pub(super) fn new(mut plan: ServerBuilder) -> Self {
        let state = State {
            gate: mem::take(&mut plan.gate),
            script: mem::take(&mut plan.script).into(),
            chance: fastrand::Rng::with_seed(1),
            first: None,
            latest: Duration::ZERO,
            arrivals: Vec::new(),
            refused: 0,
            requests: Gauge::default(),
            connections: Gauge::default(),
        };
        Self { plan, state: Mutex::new(state) }
    }

    fn receive(&self, head: request::Parts, connection: usize) -> Reception {
        let (plan, state) = (&self.plan, &mut *self.state.lock());
        let instant = Instant::now();
        let at = instant - *state.first.get_or_insert(instant);
        let ruling = state.gate.arrive(at);
        state.latest = at;
        state.refused += usize::from(ruling.refused);
        let arrival = Arrival {
            index: state.requests.open(),
            at,
            instant,
            method: head.method,
            target: match head.uri.path_and_query() {
                Some(target) if head.version == Version::HTTP_2 => target.to_string(),
                _ => head.uri.to_string(),
            },
            authority: head.uri.authority().cloned(),
            version: head.version,
            headers: head.headers,
            body: Bytes::new(),
            connection,
            refused: ruling.refused,
        };
        if plan.keeps_arrivals {
            state.arrivals.push(arrival.clone());
        }
        let answer = if ruling.refused {
            Some(plan.refusal.clone())
        } else {
            let failure = plan.failures.as_ref().filter(|(share, _)| state.chance.f64() < *share);
            state.script.pop_front().or_else(|| failure.map(|(_, answer)| answer.clone()))
        };
        let limit_headers = ruling
            .standing
            .map(|standing| plan.dialect.headers(&standing, ruling.refused, SystemTime::now()))
            .unwrap_or_default();
        let (least, most) = (*plan.latency.start(), *plan.latency.end());
        let latency = least + most.saturating_sub(least).mul_f64(state.chance.f64());
        Reception { arrival, answer, limit_headers, latency }
    }
}

/// Keeps a request counted as open until its reply is over or abandoned.
pub(super) struct OpenRequest {
    link: Arc<Link>,
    then_close: bool,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.link.service.state.lock().requests.open -= 1;
        if self.then_close {
            self.link.close.notify_one();
        }
    }
}

pub(super) async fn respond(link: Arc<Link>, request: Request<Incoming>) -> io::Result<Response<AnswerBody>> {
    let service = &link.service;
    let (head, upload) = request.into_parts();
    let Reception { mut arrival, answer, limit_headers, latency } = service.receive(head, link.number);
    let mut open = OpenRequest { link: link.clone(), then_close: false };
    let is_last = link.is_used_up();
    if is_last && arrival.version == Version::HTTP_2 {
        link.close.notify_one();
    }

    let cut_at = match answer.as_ref().and_then(|answer| answer.fault) {
        Some(Fault::CutUpload(bytes)) => bytes,
        _ => usize::MAX,
    };
    let mut body = Vec::new();
    let uploaded = read_upload(upload, cut_at, &mut body).await;
    arrival.body = body.into();
    if let Some(kept) = service.state.lock().arrivals.get_mut(arrival.index) {
        kept.body = arrival.body.clone();
    }
    uploaded.map_err(io::Error::other)?;

    let mut answer = answer.unwrap_or_else(|| (service.plan.handler)(&arrival));
    pause(latency.saturating_add(answer.delay)).await;
    match answer.fault {
        Some(Fault::Stall) => std::future::pending().await,
        Some(Fault::HangUp | Fault::CutUpload(_)) => {
            link.cut.notify_one();
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        fault => open.then_close = fault == Some(Fault::CloseAfter),
    }

    let mut headers = limit_headers;
    headers.extend(mem::take(&mut answer.headers));
    if is_last && arrival.version != Version::HTTP_2 {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let status = answer.status;
    let mut response = Response::new(AnswerBody::new(answer, open));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

async fn read_upload(mut upload: Incoming, cut_at: usize, body: &mut Vec<u8>) -> hyper::Result<()> {
    let mut read = 0_usize;
    while read < cut_at
        && let Some(frame) = upload.frame().await
    {
        let data = frame?.into_data().unwrap_or_default();
        read = read.saturating_add(data.len());
        let room = cut_at.min(LONGEST_BODY_KEPT) - body.len();
        body.extend_from_slice(&data[..data.len().min(room)]);
    }
    Ok(())
}

/// Even a sleep of zero waits for the timer's next millisecond.
pub(super) async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
