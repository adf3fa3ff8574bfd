//! Describing a server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::tls::Tls;
use super::{Answer, Arrival, Server};
use crate::{Dialect, Gate, Limit};

/// The description of a [`Server`]. A request meets the limits first, then the script, then the
/// share of failures, then the handler.
#[must_use]
pub struct ServerBuilder {
    pub(super) address: SocketAddr,
    pub(super) gate: Gate,
    pub(super) dialect: Dialect,
    pub(super) refusal: Answer,
    pub(super) latency: RangeInclusive<Duration>,
    pub(super) script: Vec<Answer>,
    pub(super) failures: Option<(f64, Answer)>,
    pub(super) handler: Box<dyn Fn(&Arrival) -> Answer + Send + Sync>,
    pub(super) handshake_delay: Box<dyn Fn(usize) -> Duration + Send + Sync>,
    pub(super) tls: Option<Tls>,
    pub(super) max_streams: u32,
    pub(super) requests_per_connection: usize,
    pub(super) keeps_arrivals: bool,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            gate: Gate::default(),
            dialect: Dialect::Silent,
            refusal: Answer::text("too many requests\n").with_status(429),
            latency: Duration::ZERO..=Duration::ZERO,
            script: Vec::new(),
            failures: None,
            handler: Box::new(Answer::echo),
            handshake_delay: Box::new(|_| Duration::ZERO),
            tls: None,
            max_streams: 200,
            requests_per_connection: usize::MAX,
            keeps_arrivals: true,
        }
    }
}

impl ServerBuilder {
    /// Listens here instead of on a free loopback port.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Adds a limit. Its clock starts at the first arrival.
    pub fn limit(self, limit: Limit) -> Self {
        Self { gate: self.gate.with(limit), ..self }
    }

    /// How replies speak of the limits. Silent by default.
    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// The status of a refusal. 429 by default.
    pub fn refusal_status(self, status: u16) -> Self {
        Self { refusal: self.refusal.with_status(status), ..self }
    }

    /// The whole answer to a refused request, to which the dialect's headers are added.
    pub fn refusal(self, refusal: Answer) -> Self {
        Self { refusal, ..self }
    }

    /// Delays every reply, after the request has been counted.
    pub fn latency(self, latency: Duration) -> Self {
        self.latency_between(latency, latency)
    }

    /// Delays every reply by a time drawn, with a fixed seed, from this range.
    pub fn latency_between(self, least: Duration, most: Duration) -> Self {
        Self { latency: least..=most, ..self }
    }

    /// Gives these answers in turn to the first requests admitted. The handler takes the rest.
    pub fn script(mut self, answers: impl IntoIterator<Item = Answer>) -> Self {
        self.script.extend(answers);
        self
    }

    /// Gives `answer` to a `share` (0 to 1) of admitted requests, drawn with a fixed seed.
    pub fn failing(self, share: f64, answer: Answer) -> Self {
        Self { failures: Some((share, answer)), ..self }
    }

    /// Answers admitted requests, in place of [`Answer::echo`]. It runs on the server's only thread,
    /// so it should use [`Answer::delay`] instead of sleeping.
    pub fn handler(self, handler: impl Fn(&Arrival) -> Answer + Send + Sync + 'static) -> Self {
        Self { handler: Box::new(handler), ..self }
    }

    /// Gives every admitted request the same answer.
    pub fn always(self, answer: Answer) -> Self {
        self.handler(move |_| answer.clone())
    }

    /// Serves HTTP/1.1 over TLS, with a certificate that [`Server::ca_file`] vouches for.
    pub fn tls(mut self) -> Self {
        self.tls.get_or_insert_default();
        self
    }

    /// Serves TLS, and offers HTTP/2 as well.
    pub fn http2(mut self) -> Self {
        self.tls.get_or_insert_default().http2 = true;
        self
    }

    /// Serves HTTP/2 with this many streams at once on a connection. 200 by default.
    pub fn max_streams(self, max_streams: u32) -> Self {
        Self { max_streams, ..self.http2() }
    }

    /// Serves TLS, and only to a client that presents [`Server::client_identity_file`].
    pub fn require_client_certificate(mut self) -> Self {
        self.tls.get_or_insert_default().client_certificate = true;
        self
    }

    /// Serves TLS, and puts off each handshake by what `delay` gives for the connection's number.
    pub fn slow_handshakes(self, delay: impl Fn(usize) -> Duration + Send + Sync + 'static) -> Self {
        Self { handshake_delay: Box::new(delay), ..self.tls() }
    }

    /// Ends each connection, with due notice, after this many requests.
    pub fn requests_per_connection(self, requests_per_connection: usize) -> Self {
        Self { requests_per_connection, ..self }
    }

    /// Keeps counts but no [`Arrival`]s, so that memory stays flat however long it runs.
    pub fn counts_only(self) -> Self {
        Self { keeps_arrivals: false, ..self }
    }

    /// Starts the server. Panics if it cannot listen.
    pub fn start(self) -> Server {
        self.try_start().expect("the mock server should start")
    }

    /// Starts the server, which is listening by the time this returns.
    pub fn try_start(self) -> io::Result<Server> {
        Server::launch(self)
    }
}
