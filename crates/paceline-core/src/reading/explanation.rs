//! Why a response was read as it was.

use std::fmt;

use super::Reading;

/// A reading, with its reasons.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation<'r> {
    /// What the response means.
    pub reading: Reading,
    /// What chose the verdict.
    pub cause: Cause<'r>,
    /// Where the wait came from, if there is one.
    pub wait_source: Option<WaitSource>,
}

/// What chose a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause<'r> {
    /// The status alone.
    Status,
    /// The status, together with a named wait or an empty quota.
    StatusAndHeaders,
    /// A should-retry header.
    ShouldRetry,
    /// A rule.
    Rule {
        /// The preset that holds it. None for one of the user's own.
        service: Option<&'static str>,
        /// Its place among the user's rules or the preset's, from 1.
        number: usize,
        /// Its name, if it has one.
        name: Option<&'r str>,
    },
    /// The caller's own classifier.
    Caller,
}

impl fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status => f.write_str("the default for this status"),
            Self::StatusAndHeaders => {
                f.write_str("the default for this status with a wait or an empty quota")
            }
            Self::ShouldRetry => f.write_str("the should-retry header"),
            Self::Caller => f.write_str("the caller's classifier"),
            Self::Rule { service, number, name } => {
                match service {
                    Some(service) => write!(f, "rule {number} of the {service} preset")?,
                    None => write!(f, "your rule {number}")?,
                }
                name.map_or(Ok(()), |name| write!(f, " ({name})"))
            }
        }
    }
}

/// Where a wait came from. The first of these that a response has is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitSource {
    /// The header of this name.
    Header(&'static str),
    /// The place that a rule's `wait_from` names.
    RulePlace,
    /// `retry_after` in the JSON of a 429.
    Body,
    /// The time that a quota needs to refill enough for this request.
    Refill,
    /// The reset of an empty quota.
    Reset,
    /// A rule's fixed `wait`.
    Rule,
}

impl fmt::Display for WaitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header(name) => return write!(f, "the {name} header"),
            Self::RulePlace => "a rule's wait_from",
            Self::Body => "retry_after in the body",
            Self::Refill => "the time for the quota to refill",
            Self::Reset => "the reset of an empty quota",
            Self::Rule => "a rule's fixed wait",
        })
    }
}
