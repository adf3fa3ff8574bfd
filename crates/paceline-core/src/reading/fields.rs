//! The small grammars inside header values: numbers, and lists with parameters.
//!
//! A strict RFC 9651 parser would not do. It refuses Hugging Face's `RateLimit-Policy`, and each of
//! the older drafts would need a parser of its own.

use std::iter;

use http::HeaderMap;
use http::header::AsHeaderName;

/// Each readable line of a header.
pub(super) fn lines(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| Some(value.to_str().ok()?.trim_ascii()))
}

/// Digits with an optional fraction. Signs, exponents, `inf` and `nan` are not numbers here.
pub(super) fn number(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// A number rounded down to a whole one.
pub(super) fn count(text: &str) -> Option<u64> {
    number(text).map(|number| number as u64)
}

/// One entry of a list, such as `"burst";r=9;t=20` or `100;w=60`.
#[derive(Clone, Copy)]
pub(super) struct Member<'a>(&'a str);

/// The entries of a comma-separated list.
pub(super) fn members(line: &str) -> impl Iterator<Item = Member<'_>> {
    split_outside_quotes(line, b',').map(Member)
}

impl<'a> Member<'a> {
    /// The value that the parameters describe, unquoted. Where there are several, as in
    /// `"fixed window";"api";q=500`, it is the last.
    pub(super) fn item(self) -> &'a str {
        let mut parts = split_outside_quotes(self.0, b';');
        let first = parts.next().unwrap_or_default();
        parts.take_while(|part| part.starts_with('"')).last().unwrap_or(first).trim_matches('"')
    }

    /// The value, unquoted, of the first parameter that has one of these names.
    pub(super) fn parameter(self, names: &[&str]) -> Option<&'a str> {
        split_outside_quotes(self.0, b';').find_map(|part| {
            let (name, value) = part.split_at(part.bytes().position(|byte| byte == b'=')?);
            let is_wanted = names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name.trim_ascii_end()));
            is_wanted.then(|| value[1..].trim_ascii_start().trim_matches('"'))
        })
    }
}

fn split_outside_quotes(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    iter::from_fn(move || {
        let text = rest?;
        let (mut quoted, mut escaped) = (false, false);
        let end = text.bytes().position(|byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = quoted && byte == b'\\' && !escaped;
            byte == separator && !quoted
        });
        rest = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim_ascii())
    })
}
