//! Keeps keys out of results.

use std::borrow::Cow;
use std::cmp::Reverse;

use paceline::redact::{MASK, is_credential};
use percent_encoding::utf8_percent_encode;

use crate::batch::json::{self, Members};
use crate::escaping::RESERVED;

/// A shorter value could turn up in a body by chance, and replacing it there would corrupt data.
const SHORTEST_SECRET: usize = 6;

/// Whether a field of the user's data holds a credential. A bare `key` or `token` is more often what is looked up.
pub(super) fn names_a_secret(name: &str) -> bool {
    is_credential(name) && !["key", "token"].iter().any(|bare| name.eq_ignore_ascii_case(bare))
}

/// The `name=value` parts of a URL's query and fragment that are named like credentials.
pub(crate) fn credential_pairs(url: &str) -> impl Iterator<Item = (&str, &str)> {
    let query = cut_at(url, b'?').map(|(_, query)| query);
    let pairs =
        query.into_iter().flat_map(|query| query.split(['&', '#'])).filter_map(|pair| cut_at(pair, b'='));
    pairs.filter(|(name, value)| !value.is_empty() && is_credential(name))
}

/// A quicker `split_once`. Each row's URL is cut a dozen times.
fn cut_at(text: &str, mark: u8) -> Option<(&str, &str)> {
    memchr::memchr(mark, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
}

/// What follows the scheme, up to the path: userinfo, host and port.
pub(super) fn authority(url: &str) -> &str {
    let rest = cut_at(url, b':').and_then(|(_, rest)| rest.strip_prefix("//")).unwrap_or(url);
    &rest[..memchr::memchr3(b'/', b'?', b'#', rest.as_bytes()).unwrap_or(rest.len())]
}

/// Masks userinfo and credentials in the query, leaving the rest as it was typed. Any text may be given.
pub(crate) fn mask_url(text: &str) -> Cow<'_, str> {
    let mut masked = Cow::Borrowed(text);
    if cut_at(text, b'@').is_some()
        && let Some((userinfo, _)) = authority(text).rsplit_once('@').filter(|_| text.contains("://"))
    {
        masked = masked.replacen(&format!("//{userinfo}@"), &format!("//{MASK}@"), 1).into();
    }
    let Some((path, query)) = credential_pairs(text).next().and_then(|_| cut_at(&masked, b'?')) else {
        return masked;
    };
    let mut shown = format!("{path}?");
    for part in query.split_inclusive(['&', '#']) {
        let pair = part.trim_end_matches(['&', '#']);
        match pair.split_once('=') {
            Some((name, value)) if !value.is_empty() && is_credential(name) => {
                shown.extend([name, "=", MASK, &part[pair.len()..]]);
            }
            _ => shown.push_str(part),
        }
    }
    shown.into()
}

/// JSON with its top-level passwords and keys masked.
pub(crate) fn mask_body(json: &str) -> Cow<'_, str> {
    mask_members(json, names_a_secret)
}

/// A JSON object with the values of some members masked. Anything else comes back as it is.
pub(super) fn mask_members(object: &str, is_secret: fn(&str) -> bool) -> Cow<'_, str> {
    match Members::of(object) {
        Some(Members(members)) if members.iter().any(|(name, _)| is_secret(name)) => {
            let mask = json::quote(MASK);
            let member = |(name, value): &(Cow<str>, &serde_json::value::RawValue)| {
                format!("{}:{}", json::quote(name), if is_secret(name) { &mask } else { value.get() })
            };
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(",")).into()
        }
        _ => object.into(),
    }
}

/// Values that a server may echo, each with what is written in its place.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(super) fn add(&mut self, value: &str, stand_in: &str) {
        if value.len() < SHORTEST_SECRET {
            return;
        }
        let escaped = json::escape(value);
        let encoded = utf8_percent_encode(value, RESERVED).to_string();
        // PHP escapes slashes in JSON, and Base64 keys have them.
        for form in [value.to_owned(), escaped.replace('/', "\\/"), escaped, encoded] {
            if !self.0.iter().any(|(known, _)| *known == form) {
                self.0.push((form, stand_in.to_owned()));
            }
        }
        // One secret may hold another.
        self.0.sort_by_key(|(secret, _)| Reverse(secret.len()));
    }

    /// Adds the value of a credential's header, less any scheme such as `Bearer`.
    pub(super) fn add_header(&mut self, value: &str) {
        self.add(value.rsplit(' ').next().unwrap_or(value), MASK);
    }

    pub(crate) fn appear_in(&self, text: &str) -> bool {
        self.0.iter().any(|(secret, _)| text.contains(secret))
    }

    pub(crate) fn scrub<'a>(&self, text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
        self.0.iter().fold(text.into(), |text, (secret, stand_in)| {
            if text.contains(secret) { text.replace(secret, stand_in).into() } else { text }
        })
    }
}
