//! The one error that a call ends in.

use std::fmt;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use crate::settings::SettingsError;
use crate::store::StoreError;
use crate::{Attempt, BoxError, Response};

/// Why a call failed. The last attempt picks the kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The server says there is no such thing.
    NotFound,
    /// Asking again cannot help, or would not be safe.
    Fatal,
    /// The server stayed silent, or the deadline passed.
    Timeout,
    /// The server kept refusing, or the wait for a turn was longer than the caller allows.
    RateLimited,
    /// The retries ran out, or the host or the store is down.
    Exhausted,
    /// The request may have been carried out, and no whole reply came. It was not sent again.
    UnknownOutcome,
    /// The body is corrupt, too large, or not what the caller asked to read it as.
    Decode,
    /// The request or a setting is wrong.
    Invalid,
}

impl ErrorKind {
    /// The kind's name in results and logs, such as `not_found`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotFound => "not_found",
            Self::Fatal => "fatal",
            Self::Timeout => "timeout",
            Self::RateLimited => "rate_limited",
            Self::Exhausted => "exhausted",
            Self::UnknownOutcome => "unknown_outcome",
            Self::Decode => "decode",
            Self::Invalid => "invalid",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A failed call. Neither `Display` nor `Debug` shows query values, userinfo, header values or the body.
pub struct Error(pub(crate) Box<Details>);

#[derive(Debug)]
pub(crate) struct Details {
    pub kind: ErrorKind,
    pub message: String,
    pub url: Option<String>,
    pub response: Option<Response>,
    pub attempts: Vec<Attempt>,
    pub retry_after: Option<Duration>,
    pub held_until: Option<SystemTime>,
    pub give_up: Option<GiveUp>,
    pub outage: bool,
    pub source: Option<BoxError>,
}

pub use paceline_core::retry::GiveUp;

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            url: None,
            response: None,
            attempts: Vec::new(),
            retry_after: None,
            held_until: None,
            give_up: None,
            outage: false,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(&mut self.0);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the URL that `Display` puts in front.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The status of the last attempt's response, if it got one.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.attempts.last().map_or_else(|| self.response().map(Response::status), |attempt| attempt.status)
    }

    /// The URL last asked for, as [`redact::url`](crate::redact::url) shows it.
    pub fn url(&self) -> Option<&str> {
        self.0.url.as_deref()
    }

    /// The last attempt's response, if it got one.
    pub fn response(&self) -> Option<&Response> {
        self.0.response.as_ref()
    }

    /// The last attempt's response, or else this error.
    pub fn into_response(mut self) -> Result<Response, Self> {
        self.0.response.take().ok_or(self)
    }

    /// Each attempt, in order. Empty if the request never left the queue.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.attempts
    }

    /// How long to wait before trying again, as the server or the budget put it.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// When the hold ends, if a hold is the cause.
    pub fn held_until(&self) -> Option<SystemTime> {
        self.0.held_until
    }

    /// Which limit on retrying ended the call, if one did.
    pub fn gave_up(&self) -> Option<GiveUp> {
        self.0.give_up
    }

    /// Whether the host or the store is down, so that the request itself may be fine.
    pub fn is_outage(&self) -> bool {
        self.0.outage
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(url) = &self.0.url {
            write!(f, "{url}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&self.0.kind).field(&self.to_string()).finish()
    }
}

impl std::error::Error for Error {
    /// The error of the caller's own hook, body or sender, if that is what failed.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::invalid(error)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unreachable(why) => {
                Self::new(ErrorKind::Exhausted, why).with(|error| error.outage = true)
            }
            StoreError::Unusable(why) => Self::invalid(why),
        }
    }
}
