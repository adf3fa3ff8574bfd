//! What a rule compares with: statuses, and text with wildcards.

use std::ops::RangeInclusive;

use memchr::memchr2_iter;
use serde_json::Value;

/// Far above any error code or page title. It keeps a search linear in the text searched.
const LONGEST_PATTERN: usize = 1000;

/// One string, number or boolean, or a list of them, as text.
#[derive(serde::Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Texts(pub(super) Vec<String>);

impl TryFrom<Value> for Texts {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = |value| match value {
            Value::String(text) => Ok(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err("expected a string or a number, or a list of them".to_owned()),
        };
        match value {
            Value::Array(items) if items.is_empty() => Err("an empty list matches nothing".into()),
            Value::Array(items) => items.into_iter().map(text).collect::<Result<_, _>>().map(Self),
            single => Ok(Self(vec![text(single)?])),
        }
    }
}

/// Statuses written as `429`, `"5xx"` or `"500-504"`.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "Texts")]
pub(super) struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub(super) fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl TryFrom<Texts> for Statuses {
    type Error = String;

    fn try_from(texts: Texts) -> Result<Self, String> {
        let range = |text: &String| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let bound = |text: &str, x| text.trim().replace(['x', 'X'], x).parse::<u16>().ok();
            let only_trailing_x = |text: &str| !text.trim().trim_end_matches(['x', 'X']).contains(['x', 'X']);
            match (bound(first, "0"), bound(last, "9")) {
                (Some(low @ 100..), Some(high @ ..=999))
                    if low <= high && only_trailing_x(first) && only_trailing_x(last) =>
                {
                    Ok(low..=high)
                }
                _ => Err(format!("{text:?} is not a status: write it like 429, \"5xx\" or \"500-504\"")),
            }
        };
        texts.0.iter().map(range).collect::<Result<_, _>>().map(Self)
    }
}

/// Alternative texts, compared without regard to ASCII case, in which `*` stands for anything.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "Texts")]
pub(super) struct Patterns(Vec<Vec<String>>);

impl TryFrom<Texts> for Patterns {
    type Error = String;

    fn try_from(texts: Texts) -> Result<Self, String> {
        if texts.0.iter().any(|text| text.len() > LONGEST_PATTERN) {
            return Err(format!("the text to match is longer than {LONGEST_PATTERN} bytes"));
        }
        Ok(Self(texts.0.iter().map(|text| text.split('*').map(str::to_owned).collect()).collect()))
    }
}

impl Patterns {
    /// Whether one of them is the whole of the text.
    pub(super) fn match_whole(&self, text: &[u8]) -> bool {
        self.0.iter().any(|pieces| match pieces.as_slice() {
            [first, middle @ .., last] => {
                between(text, first.as_bytes(), last.as_bytes()).is_some_and(|text| in_order(text, middle))
            }
            only => only.iter().all(|piece| text.eq_ignore_ascii_case(piece.as_bytes())),
        })
    }

    /// Whether one of them occurs somewhere in the text.
    pub(super) fn occur_in(&self, text: &[u8]) -> bool {
        self.0.iter().any(|pieces| in_order(text, pieces))
    }

    /// A scalar is compared as it is written. An array or object matches only `*`, and null nothing.
    pub(super) fn match_json(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::String(text) => self.match_whole(text.as_bytes()),
            Value::Number(_) | Value::Bool(_) => self.match_whole(value.to_string().as_bytes()),
            Value::Array(_) | Value::Object(_) => self.0.iter().any(|pieces| pieces == &["", ""]),
        }
    }

    /// Whether one of them has no text, and so occurs everywhere.
    pub(super) fn has_blank(&self) -> bool {
        self.occur_in(b"")
    }
}

fn between<'a>(text: &'a [u8], first: &[u8], last: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(first.len())?;
    let (middle, end) = rest.split_at(rest.len().checked_sub(last.len())?);
    (start.eq_ignore_ascii_case(first) && end.eq_ignore_ascii_case(last)).then_some(middle)
}

fn in_order(text: &[u8], pieces: &[String]) -> bool {
    pieces.iter().try_fold(text, |rest, piece| after(rest, piece.as_bytes())).is_some()
}

fn after<'a>(text: &'a [u8], piece: &[u8]) -> Option<&'a [u8]> {
    let Some(first) = piece.first() else { return Some(text) };
    memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), text)
        .find_map(|at| between(&text[at..], piece, b""))
}
