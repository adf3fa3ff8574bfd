//! The questions put to a budget, and its answers.

use std::time::Duration;

use http::StatusCode;

use super::{Cost, Lease, Limits, Stamp, Turn};
use crate::Moment;
use crate::reading::Reading;

/// A request to send now.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    /// The asker's own limits. [`Limits::check`] has passed the cost.
    pub limits: &'a Limits,
    /// What the send spends.
    pub cost: &'a Cost,
    /// Skip the pacing, but be counted and obey a hold.
    pub bypass: bool,
    /// The send is a request that will be in flight and then reported on. A bare limiter's is neither.
    pub tracked: bool,
    /// The asker could send this instant. One that could not only takes its place in line, and is told to
    /// wait for no time when it is due.
    pub prepared: bool,
    /// The asker's standing among those waiting; `None` if it will not wait.
    pub turn: Option<Turn>,
}

impl<'a> Ask<'a> {
    /// That of a bare limiter which will not wait.
    pub const fn at_once(limits: &'a Limits, cost: &'a Cost) -> Self {
        Self { limits, cost, bypass: false, tracked: false, prepared: true, turn: None }
    }
}

/// A budget's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    /// Send at once. The send has been counted.
    Go(Permit),
    /// Ask again later. Nothing has been spent.
    Wait(Wait),
}

/// A send that has been counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Permit {
    /// The time that it was counted at.
    pub at: Moment,
    /// Its claim on the in-flight cap, if it is tracked.
    pub lease: Lease,
    /// What the budget needs to know of it when its reply comes, if it is tracked.
    pub stamp: Stamp,
}

/// Why a send may not go yet, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// How long until it is worth asking again.
    pub duration: Duration,
    /// What is in the way.
    pub cause: Cause,
    /// The gap between sends at the present pace.
    pub interval: Duration,
    /// To be handed back with the next ask.
    pub turn: Turn,
}

/// What keeps a send waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A rate, or others who came first.
    Pace,
    /// The in-flight cap. The wait's length is only when to look again.
    InFlight,
    /// Nobody may send.
    Held(HoldCause),
}

/// Who stopped a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    /// The server refused a request.
    Server,
    /// The server's quota is spent.
    Quota,
    /// Someone asked for a hold.
    Manual,
}

impl std::fmt::Display for HoldCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Server => "the server asked for a wait",
            Self::Quota => "its quota is spent",
            Self::Manual => "a hold was set by hand",
        })
    }
}

/// The response to a tracked send.
#[derive(Clone, Debug)]
pub struct Report {
    /// The send's permit.
    pub permit: Permit,
    /// What it was admitted for.
    pub cost: Cost,
    /// The time from writing the request to the response's head.
    pub latency: Duration,
    /// The response's status.
    pub status: StatusCode,
    /// What the response says.
    pub reading: Reading,
}
