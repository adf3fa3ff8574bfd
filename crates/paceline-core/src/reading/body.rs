//! JSON pointers, and a body that is parsed only as far as they reach.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::str::FromStr;

use memchr::memmem;
use serde_json::Value;
use serde_json::value::RawValue;

/// A JSON pointer (RFC 6901) in which `*` stands for every item of an array or object.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pointer {
    steps: Vec<String>,
    /// Keys, in their quotes, that a body must contain for the pointer to reach anything. Searching
    /// for them is many times faster than parsing.
    telltales: Vec<String>,
}

impl FromStr for Pointer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let steps = text
            .strip_prefix('/')
            .ok_or_else(|| format!("{text:?} is not a JSON pointer: write it like \"/error/code\""))?;
        let steps: Vec<_> = steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        // Digits may be an index, and an encoder may escape anything else.
        let is_word = |step: &&String| step.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        let telltales = steps.iter().filter(is_word).map(|key| format!("\"{key}\"")).collect();
        Ok(Self { steps, telltales })
    }
}

/// A response's body.
pub(super) struct Body<'a> {
    bytes: &'a [u8],
    json: OnceCell<Json<'a>>,
}

/// A body checked to be JSON and cut into its top-level values. The answer itself, which can be
/// megabytes beside a few bytes of `errors` or `usage`, is never built.
type Json<'a> = BTreeMap<String, Unparsed<'a>>;

struct Unparsed<'a> {
    text: &'a RawValue,
    value: OnceCell<Value>,
}

impl Unparsed<'_> {
    fn value(&self) -> &Value {
        self.value.get_or_init(|| serde_json::from_str(self.text.get()).unwrap_or_default())
    }
}

impl<'a> Body<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, json: OnceCell::new() }
    }

    /// Offers each value that the pointer reaches to `visit`, until that returns true.
    pub(super) fn any(&self, pointer: &Pointer, visit: &mut dyn FnMut(&Value) -> bool) -> bool {
        let Some((first, rest)) = pointer.steps.split_first() else { return false };
        let is_missing = |key: &String| memmem::find(self.bytes, key.as_bytes()).is_none();
        if self.json.get().is_none() && pointer.telltales.iter().any(is_missing) {
            return false;
        }
        let json = self.json.get_or_init(|| split(self.bytes));
        match first.as_str() {
            "*" => json.values().any(|item| descend(item.value(), rest, visit)),
            key => json.get(key).is_some_and(|item| descend(item.value(), rest, visit)),
        }
    }
}

fn split(bytes: &[u8]) -> Json<'_> {
    let unparsed = |text| Unparsed { text, value: OnceCell::new() };
    if bytes.trim_ascii_start().starts_with(b"[") {
        let items: Vec<&RawValue> = serde_json::from_slice(bytes).unwrap_or_default();
        return items.into_iter().enumerate().map(|(at, text)| (at.to_string(), unparsed(text))).collect();
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes).unwrap_or_default();
    members.into_iter().map(|(key, text)| (key, unparsed(text))).collect()
}

fn descend(value: &Value, steps: &[String], visit: &mut dyn FnMut(&Value) -> bool) -> bool {
    let Some((step, rest)) = steps.split_first() else { return visit(value) };
    let mut next = |inner| descend(inner, rest, visit);
    match (value, step.as_str()) {
        (Value::Array(items), "*") => items.iter().any(next),
        (Value::Object(members), "*") => members.values().any(next),
        (Value::Array(items), at) => at.parse().ok().and_then(|at: usize| items.get(at)).is_some_and(next),
        (_, key) => value.get(key).is_some_and(&mut next),
    }
}
