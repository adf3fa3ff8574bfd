//! Where in a response a rule finds a number or a time.

use std::str::FromStr;
use std::time::Duration;

use http::HeaderName;
use serde_json::Value;

use super::body::Pointer;
use super::evidence::Evidence;
use super::fields::{lines, number};
use super::pattern::Texts;
use super::time::{self, Countdown};

/// A JSON pointer if it starts with `/`, a constant if it starts with a digit, and otherwise the
/// name of a header. ` in ms` after it says that a time there is in milliseconds.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "Texts")]
pub(super) struct Place {
    source: Source,
    millis: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Constant(String),
    Header(HeaderName),
    Json(Pointer),
}

pub(super) fn header_name(text: &str) -> Result<HeaderName, String> {
    text.parse().map_err(|_| format!("{text:?} is not the name of a header"))
}

impl FromStr for Place {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let text = written.strip_suffix(" in ms").unwrap_or(written);
        let source = match text.as_bytes().first() {
            Some(b'/') => text.parse().ok().map(Source::Json),
            Some(b'0'..=b'9') => time::length(text).map(|_| Source::Constant(text.to_owned())),
            Some(b'-') => None,
            _ => header_name(text).ok().map(Source::Header),
        };
        source.map(|source| Self { source, millis: text != written }).ok_or_else(|| {
            format!("{written:?} is not a header's name, a JSON pointer such as \"/a/b\", or a constant")
        })
    }
}

impl TryFrom<Texts> for Place {
    type Error = String;

    fn try_from(texts: Texts) -> Result<Self, String> {
        match texts.0.as_slice() {
            [text] => text.parse(),
            _ => Err("expected one header or JSON pointer, not a list".into()),
        }
    }
}

impl Place {
    /// Offers each text found here to `visit`, until that returns true.
    fn any(&self, evidence: &Evidence<'_>, visit: &mut dyn FnMut(&str) -> bool) -> bool {
        match &self.source {
            Source::Constant(text) => visit(text),
            Source::Header(name) => lines(evidence.reply.headers, name).any(visit),
            Source::Json(pointer) => evidence.body.any(pointer, &mut |value| match value {
                Value::String(text) => visit(text.trim()),
                // A float's `Display` has no exponent, unlike its JSON.
                _ => value.as_f64().is_some_and(|number| visit(&number.to_string())),
            }),
        }
    }

    /// The first value here that `read` can make sense of.
    pub(super) fn read<T>(&self, evidence: &Evidence<'_>, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.any(evidence, &mut |text| {
            found = read(text);
            found.is_some()
        });
        found
    }

    /// The numbers here, added up.
    pub(super) fn total(&self, evidence: &Evidence<'_>) -> Option<f64> {
        let mut total = None;
        self.any(evidence, &mut |text| {
            total = total.into_iter().chain(number(text)).reduce(|a, b| a + b);
            false
        });
        total
    }

    pub(super) fn countdown(&self, evidence: &Evidence<'_>) -> Option<Countdown> {
        self.read(evidence, |text| {
            if self.millis { Countdown::from_millis(text) } else { evidence.clock.until(text) }
        })
    }

    pub(super) fn length(&self, evidence: &Evidence<'_>) -> Option<Duration> {
        self.read(evidence, |text| {
            if self.millis { Some(Countdown::from_millis(text)?.left) } else { time::length(text) }
        })
    }
}
