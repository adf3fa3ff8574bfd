//! What goes into a reading, and what comes out.

use std::cmp::Reverse;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};

use crate::rate::{Rate, Unit};

/// A response as a classifier sees it.
#[derive(Clone, Copy)]
pub struct Reply<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The response's status.
    pub status: StatusCode,
    /// The response's headers.
    pub headers: &'a HeaderMap,
    /// The decoded body. Empty when it is being streamed to the caller.
    pub body: &'a [u8],
}

/// What a response means. It drives the retry, the hold, the learner and the breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The response is the answer.
    #[default]
    Ok,
    /// There is no such thing. Never retried.
    Absent,
    /// The server refused for going too fast: the budget slows or holds, and the request is resent.
    Throttled,
    /// A passing failure: this request is resent after a backoff.
    Retry,
    /// Asking again cannot help.
    Fatal,
}

impl Verdict {
    /// Whether the request should be sent again, if that is safe for its method.
    pub fn asks_for_resend(self) -> bool {
        matches!(self, Self::Throttled | Self::Retry)
    }
}

/// How close a server that gives no counts says we are to being refused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Strain {
    /// No warning.
    #[default]
    None,
    /// Ease off a little.
    Moderate,
    /// Ease off a lot.
    Severe,
}

/// One allowance, as a server reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota {
    /// Tells one policy of a server from another, the same in every process. Zero for an unnamed one.
    pub policy: u64,
    /// What it counts.
    pub unit: Unit,
    /// What was left once this request had been counted.
    pub remaining: u64,
    /// The size of the whole allowance.
    pub limit: Option<u64>,
    /// The length of its window.
    pub window: Option<Duration>,
    /// The time from this response to the reset.
    pub reset: Option<Duration>,
    /// The step to which the reset, or the `Date` it was measured from, was rounded.
    pub rounding: Duration,
    /// The allowance refills steadily, and the reset is when it is full again.
    pub refills: bool,
    /// What this request took from it, or would have taken, where the response says.
    pub cost: Option<u64>,
}

impl Quota {
    pub(super) fn is_same_allowance(&self, other: &Self) -> bool {
        (self.policy, self.unit) == (other.policy, other.unit)
    }

    /// Least for the quota that binds first. Between equals, that is the one known to last longer.
    pub(super) fn tightness(&self) -> impl Ord + use<> {
        (self.remaining, Reverse(self.reset))
    }
}

/// Everything that one response says about pacing and retrying.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// What the response means, whatever the request's method.
    pub verdict: Verdict,
    /// The wait that the server named, uncapped. Only for `Throttled`, `Retry` and redirects.
    pub wait: Option<Duration>,
    /// Even a POST or PATCH may be resent after this response.
    pub resend_any_method: bool,
    /// The allowances that it reported.
    pub quotas: Vec<Quota>,
    /// A rate that the server stated without saying how much of it is left.
    pub rate: Option<Rate>,
    /// The server's cap on requests in flight.
    pub concurrency: Option<u32>,
    /// A warning to slow down, even on a success.
    pub strain: Strain,
    /// What the request really cost, where the response says.
    pub used: Vec<(Unit, u64)>,
}

impl Reading {
    /// The quota with least left. One that counts something other than requests cannot be compared,
    /// so it is left out unless it is empty or says what a request costs.
    pub fn tightest_quota(&self) -> Option<&Quota> {
        self.quotas
            .iter()
            .filter(|quota| quota.unit == Unit::REQUESTS || quota.remaining == 0 || quota.cost.is_some())
            .min_by_key(|quota| quota.tightness())
    }
}
