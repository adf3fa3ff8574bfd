//! An HTTP/1.1 connection.
//!
//! It has no task of its own. The request that is using it drives it, so the write follows the permit with
//! no scheduling in between, and a reply costs one wake-up instead of three.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::coop;
use tokio::time::{Instant, Sleep};

use super::connect::ForwardProxy;
use super::relay::Relay;
use super::stream::Stream;
use super::wire::{Inflow, Outflow, Wire};
use super::{LARGEST_HEAD, MOST_HEADER_LINES, failure, send_failure};
use crate::body::Progress;
use crate::{SendError, Upload};

pub(crate) struct Http1 {
    sender: SendRequest<Upload>,
    /// `None` once it has ended.
    connection: Option<Connection<TokioIo<Wire>, Upload>>,
    relay: Relay,
    inflow: Arc<Inflow>,
    outflow: Arc<Outflow>,
    upload: Option<Progress>,
    /// The server said yes before it had the whole request. The response is not over until it has.
    pub(super) owes_upload: bool,
    /// Passed from each request's watchdog to the next.
    pub(crate) timer: Option<Pin<Box<Sleep>>>,
    pub(super) proxy: Option<ForwardProxy>,
    pub(super) runtime: tokio::runtime::Id,
    pub(super) idle_since: Instant,
    pub(super) is_used: bool,
    pub(super) is_spoilt: bool,
}

/// A connection's own error is also given to the request or body that it ends.
fn advance(connection: &mut Option<Connection<TokioIo<Wire>, Upload>>, cx: &mut Context<'_>) {
    // Were tokio to cut this short for fairness, a write would miss its permit's moment, or a good
    // connection would look unready. Reading a body yields to other tasks instead.
    if connection.as_mut().is_some_and(|connection| pin!(coop::unconstrained(connection)).poll(cx).is_ready())
    {
        *connection = None;
    }
}

fn is_sending(upload: &Option<Progress>, outflow: &Outflow) -> bool {
    (outflow.is_behind() || upload.as_ref().is_some_and(|upload| !upload.is_over())) && !outflow.is_cut()
}

impl Http1 {
    pub(super) async fn start(stream: Stream, proxy: Option<ForwardProxy>) -> hyper::Result<Box<Self>> {
        let relay = Relay::new();
        let wire = Wire::new(stream, relay.waker().clone());
        let (inflow, outflow) = (wire.inflow.clone(), wire.outflow.clone());
        // RFC 9112 5.1 and 5.2 have a client mend these, not refuse them.
        let (sender, connection) = Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MOST_HEADER_LINES)
            .max_header_size(LARGEST_HEAD)
            .handshake(TokioIo::new(wire))
            .await?;
        Ok(Box::new(Self {
            sender,
            connection: Some(connection),
            relay,
            inflow,
            outflow,
            upload: None,
            owes_upload: false,
            timer: None,
            proxy,
            runtime: tokio::runtime::Handle::current().id(),
            idle_since: Instant::now(),
            is_used: false,
            is_spoilt: false,
        }))
    }

    /// Whether it could take a request, as far as the runtime has seen.
    pub(super) fn is_ready(&mut self) -> bool {
        if !self.inflow.is_quiet() || self.outflow.is_behind() || !self.sender.is_ready() {
            self.relay.once(|cx| advance(&mut self.connection, cx));
        }
        !self.is_spoilt && self.connection.is_some() && self.sender.is_ready() && !self.outflow.is_behind()
    }

    pub(super) async fn send(
        &mut self,
        request: http::Request<Upload>,
    ) -> Result<http::Response<hyper::body::Incoming>, SendError> {
        self.upload = request.body().progress.clone();
        let mut response = pin!(self.sender.try_send_request(request));
        let (relay, connection) = (&self.relay, &mut self.connection);
        let mut step = |cx: &mut Context<'_>| {
            advance(connection, cx);
            response.as_mut().poll(cx)
        };
        let head = poll_fn(|task| relay.drive(task, &mut step)).await;
        let head = head.map_err(|error| send_failure(error, self.is_used))?;
        self.owes_upload = head.status().is_success() && is_sending(&self.upload, &self.outflow);
        Ok(head)
    }

    /// Writes the rest of the request, unless the server has hung up on it.
    pub(super) fn poll_upload(&mut self, task: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        ready!(self.relay.drive(task, |cx| {
            advance(&mut self.connection, cx);
            let goes_on = self.connection.is_some() && is_sending(&self.upload, &self.outflow);
            if goes_on { Poll::Pending } else { Poll::Ready(()) }
        }));
        self.owes_upload = false;
        Poll::Ready(self.upload.as_ref().and_then(Progress::failure).map_or(Ok(()), Err))
    }

    pub(super) fn poll_body(
        &mut self,
        body: &mut hyper::body::Incoming,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, SendError>>> {
        let step = |cx: &mut Context<'_>| {
            if let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
                return Poll::Ready(frame);
            }
            advance(&mut self.connection, cx);
            Pin::new(&mut *body).poll_frame(cx)
        };
        let share = ready!(coop::poll_proceed(task));
        let frame = ready!(self.relay.drive(task, step));
        share.made_progress();
        Poll::Ready(frame).map_err(|error| failure(error, false))
    }
}
