//! What the server saw.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::uri::Authority;
use http::{HeaderMap, Method, Version};

/// One request, as the server saw it.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// Its place among all arrivals, from 0.
    pub index: usize,
    /// When its head was read, measured from the first arrival.
    pub at: Duration,
    /// The same moment on the process's clock.
    pub instant: Instant,
    /// Its method.
    pub method: Method,
    /// Its path and query; over HTTP/1, whatever stood in the request line.
    pub target: String,
    /// The host and port in its target, which over HTTP/2 take the place of `Host`.
    pub authority: Option<Authority>,
    /// Its HTTP version.
    pub version: Version,
    /// Its headers.
    pub headers: HeaderMap,
    /// As much of its body as was read, up to 64 MiB.
    pub body: Bytes,
    /// The connection that carried it, counted from 0 in the order accepted.
    pub connection: usize,
    /// Whether a limit refused it.
    pub refused: bool,
}

impl Arrival {
    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// The first value of a header, if it is there and is ASCII.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as text.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }
}

/// The largest number of `times`, which are in order, that lie less than `window` apart.
pub fn most_in_any(times: &[Duration], window: Duration) -> usize {
    let within =
        |(first, &start): (usize, &Duration)| times[first..].partition_point(|&at| at - start < window);
    times.iter().enumerate().map(within).max().unwrap_or(0)
}

/// Counts things that open and close.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gauge {
    pub(super) total: usize,
    pub(super) open: usize,
    pub(super) most_open: usize,
}

impl Gauge {
    /// Returns the number of the one opened, from 0.
    pub(super) fn open(&mut self) -> usize {
        self.total += 1;
        self.open += 1;
        self.most_open = self.most_open.max(self.open);
        self.total - 1
    }
}
