//! One try at a request, and the ways in which it can fail to get a whole reply.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use paceline_core::reading::Verdict;

use crate::BoxError;

/// How one attempt, or one redirect hop, went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The name of the budget that it was paced on.
    pub budget: Arc<str>,
    /// The response's status, if one came.
    pub status: Option<StatusCode>,
    /// What the response, or the lack of one, was taken to mean.
    pub verdict: Verdict,
    /// Why no whole response came.
    pub fault: Option<Fault>,
    /// The wait that the server named.
    pub wait: Option<Duration>,
    /// The time spent in the queue before it.
    pub queued: Duration,
    /// The time from writing the request to the response's head, or to the fault.
    pub latency: Duration,
}

/// The ways in which an attempt fails to get a whole response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// No connection could be made.
    Connect,
    /// No connection could be made in time.
    ConnectTimeout,
    /// No connection can be made as things are set up, as with a bad certificate.
    Untrusted,
    /// The connection ended, and the server is known not to have acted on the request.
    Unprocessed,
    /// A connection that had been lying idle ended before any reply.
    Stale,
    /// The connection ended, or the reply was malformed or cut short.
    Broken,
    /// The server was silent for longer than `timeout`.
    Timeout,
    /// The call's `deadline` passed.
    Deadline,
    /// The request's own body could not be read.
    Upload,
    /// The response's body is corrupt, or larger than `max_body`.
    Decode,
}

impl Fault {
    /// Whether the server may have acted on the request.
    pub fn may_have_arrived(self) -> bool {
        !matches!(self, Self::Connect | Self::ConnectTimeout | Self::Untrusted | Self::Unprocessed)
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Untrusted | Self::Deadline | Self::Upload | Self::Decode => Verdict::Fatal,
            _ => Verdict::Retry,
        }
    }
}

/// A [`Fault`] and its cause.
#[derive(Debug)]
pub struct SendError {
    pub(crate) fault: Fault,
    pub(crate) cause: BoxError,
}

impl SendError {
    /// `cause` appears in errors and logs, so it must hold no secret.
    #[cold]
    pub fn new(fault: Fault, cause: impl Into<BoxError>) -> Self {
        Self { fault, cause: cause.into() }
    }

    /// What went wrong.
    pub fn fault(&self) -> Fault {
        self.fault
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        std::iter::successors(self.cause.source(), |cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl std::error::Error for SendError {}
