//! JSON handled as text, so that no digit of a number is lost on the way through.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their order, with each value left as text.
pub(crate) struct Members<'a>(pub(crate) Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    /// `None` unless `json` is an object.
    pub(crate) fn of(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.get())
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;
        impl<'de> Visitor<'de> for InOrder {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some((Text(name), value)) = map.next_entry()? {
                    members.push((name, value));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}

/// The elements of an array. `None` for anything else.
pub(crate) fn elements(json: &str) -> Option<impl Iterator<Item = &str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get))
}

/// The text of a JSON string.
pub(crate) fn string(json: &str) -> serde_json::Result<Cow<'_, str>> {
    serde_json::from_str(json).map(|Text(text)| text)
}

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `text` as it appears between a JSON string's quotes.
pub(crate) fn escape(text: &str) -> String {
    let quoted = quote(text);
    quoted[1..quoted.len() - 1].to_owned()
}

pub(crate) fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && text.ends_with(|c: char| c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}

/// Tells, a character at a time, whether JSON text is inside a string.
#[derive(Default)]
pub(crate) struct Quoting {
    pub(crate) inside: bool,
    pub(crate) escaped: bool,
}

impl Quoting {
    pub(crate) fn pass(&mut self, c: char) {
        self.inside ^= c == '"' && !self.escaped;
        self.escaped = self.inside && c == '\\' && !self.escaped;
    }
}

/// How many arrays and objects deep valid JSON goes.
pub(crate) fn depth(json: &str) -> usize {
    let (mut quoting, mut depth, mut deepest) = (Quoting::default(), 0, 0);
    for c in json.chars() {
        quoting.pass(c);
        match c {
            '[' | '{' if !quoting.inside => depth += 1,
            ']' | '}' if !quoting.inside => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Valid JSON without its padding, and so on one line.
pub(crate) fn compact(json: &str) -> Cow<'_, str> {
    if !json.starts_with(['{', '[']) {
        return json.into();
    }
    let mut quoting = Quoting::default();
    let keep = |&c: &char| {
        quoting.pass(c);
        quoting.inside || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}
