//! The small grammars inside header values: numbers, and lists with parameters.
//!
//! A strict RFC 9651 parser would not do. It refuses Hugging Face's `RateLimit-Policy`, and each of
//! the older drafts would need a parser of its own.

use http::HeaderMap;
use http::header::AsHeaderName;

/// Each readable line of a header.
pub(super) fn lines(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| Some(value.to_str().ok()?.trim()))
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
    split_outside_quotes(line, ',').map(Member)
}

impl<'a> Member<'a> {
    /// The value that the parameters describe, unquoted. Where there are several, as in
    /// `"fixed window";"api";q=500`, it is the last.
    pub(super) fn item(self) -> &'a str {
        let mut parts = split_outside_quotes(self.0, ';');
        let first = parts.next().unwrap_or_default();
        parts.take_while(|part| part.starts_with('"')).last().unwrap_or(first).trim_matches('"')
    }

    /// The value, unquoted, of the first parameter that has one of these names.
    pub(super) fn parameter(self, names: &[&str]) -> Option<&'a str> {
        split_outside_quotes(self.0, ';')
            .filter_map(|part| part.split_once('='))
            .find(|(name, _)| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name.trim_end())))
            .map(|(_, value)| value.trim_start().trim_matches('"'))
    }
}

fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |c| {
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        c == separator && !quoted
    })
    .map(str::trim)
}
