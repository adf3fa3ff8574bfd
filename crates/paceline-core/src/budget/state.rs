//! A budget as an observer sees it.

use std::time::Duration;

use super::{Budget, HoldCause, Limits};
use crate::Moment;
use crate::rate::{Rate, Unit};

/// A snapshot of one budget.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// The rate that sets the spacing, if one is stated.
    pub limit: Option<Rate>,
    /// Requests a second that the server was found to allow.
    pub learned_rate: Option<f64>,
    /// Requests a second at which a waiting queue would be served. `None` when there is no pacing.
    pub pace: Option<f64>,
    /// How many may go at once when idle.
    pub burst: u64,
    /// How many could go now as far as the spacing or bucket is concerned.
    pub tokens: f64,
    /// The windows being counted.
    pub windows: Vec<WindowState>,
    /// Requests in flight, in every process.
    pub in_flight: u32,
    /// The time left of the hold in force, and its cause.
    pub hold: Option<(Duration, HoldCause)>,
    /// The time since anyone last sent.
    pub since_last_send: Option<Duration>,
    /// Sends counted since the record began.
    pub sent: u64,
    /// Refusals counted since the record began.
    pub refused: u64,
}

/// How much of one window is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WindowState {
    /// What it counts.
    pub unit: Unit,
    /// Its length.
    pub length: Duration,
    /// The limit last stated for it. `None` for a token bucket's, which is only counted.
    pub limit: Option<u64>,
    /// The amount inside it now, rounded up.
    pub used: u64,
}

impl Budget<'_> {
    /// The budget as a client with `limits` sees it, or without them, as its last client stated it.
    pub fn state(&self, now: Moment, limits: Option<&Limits>) -> State {
        let (head, advice) = (self.shared.head(), self.shared.advice());
        let last_stated = Limits::last_stated(advice.stated, self.shared.bucket().size);
        let limits = limits.unwrap_or(&last_stated);
        let (hold_end, cause) = self.hold_end(&self.told().quotas().room(now, &super::Cost::ONE));
        let interval = self.interval(limits);
        let tokens = match limits.spacing {
            Some(spacing) if spacing.burst > 1 => {
                self.shared.bucket().seen_by(&spacing, hold_end).tokens(now)
            }
            _ => (1.0 - head.last.next(interval).nanos_since(now) as f64 / interval.max(1.0)).max(0.0),
        };
        let windows = self.shared.windows().map(|(window, open)| WindowState {
            unit: window.unit,
            length: Duration::from_nanos(window.length),
            limit: (window.most != u64::MAX).then_some(window.most),
            used: window.used(open, now),
        });
        State {
            limit: limits.spacing.map(|spacing| spacing.rate),
            learned_rate: self.told().experience().learner.learned_rate(),
            pace: (interval > 0.0).then(|| 1e9 / interval),
            burst: limits.burst(),
            tokens: if hold_end > now { 0.0 } else { tokens },
            windows: windows.collect(),
            in_flight: self.shared.leases().in_flight(now),
            hold: (hold_end > now).then(|| (hold_end.since(now), cause)),
            since_last_send: (head.last.at != Moment::NEVER).then(|| now.since(head.last.at)),
            sent: head.sent.saturating_sub(advice.given_back),
            refused: self.told().advice().refused,
        }
    }
}
