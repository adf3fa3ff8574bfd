//! Keeps keys out of results.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use paceline::redact::{MASK, is_credential};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::batch::json::{self, Members};
use crate::escaping::RESERVED;

/// A shorter value could turn up in a body by chance, and replacing it there would corrupt data.
const SHORTEST_SECRET: usize = 6;
/// Each is searched for in every body, so a row full of passwords must not add them all.
const MOST_FORMS: usize = 1000;
/// A cookie's value of this length is taken for a key, whatever its name.
const SHORTEST_RANDOM: usize = 16;

/// Whether a field of the user's data holds a credential. A bare `key` or `token` is more often what is looked up.
pub(super) fn names_a_secret(name: &str) -> bool {
    is_credential(name) && !["key", "token"].iter().any(|bare| name.eq_ignore_ascii_case(bare))
}

/// Whether a name leaves no doubt. The value of a `sort_key` or a `session` may be data that a result needs.
pub(super) fn surely_names_a_secret(name: &str) -> bool {
    const ENDINGS: [&str; 9] = [
        "apikey",
        "accesskey",
        "secretkey",
        "subscriptionkey",
        "apitoken",
        "accesstoken",
        "authtoken",
        "secret",
        "password",
    ];
    let letters = name.bytes().rev().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    ENDINGS.iter().any(|ending| letters.clone().take(ending.len()).eq(ending.bytes().rev()))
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

/// What stands before the host and its `@`.
fn userinfo(url: &str) -> Option<&str> {
    let (rest, authority) = (url.split_once("://")?.1, authority(url));
    // A password's unescaped `/`, `?` or `#` ends the authority early, and leaves a port that is no number.
    let is_cut = !authority.contains(['@', '[', '{'])
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    Some(if is_cut { rest } else { authority }.rsplit_once('@')?.0)
}

/// Masks userinfo and credentials in the query, leaving the rest as it was typed. Any text may be given.
pub(crate) fn mask_url(text: &str) -> Cow<'_, str> {
    let mut masked = Cow::Borrowed(text);
    if let Some(userinfo) = cut_at(text, b'@').and_then(|_| userinfo(text)) {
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

/// JSON with its passwords and keys masked. Below the top level, only names that leave no doubt count.
pub(crate) fn mask_body(json: &str) -> Cow<'_, str> {
    let json = mask_members(json, names_a_secret);
    let (mut masked, mut copied) = (String::new(), 0);
    for value in secret_values(&json) {
        masked.extend([&json[copied..value.start], "\"", MASK, "\""]);
        copied = value.end;
    }
    if copied == 0 { json } else { (masked + &json[copied..]).into() }
}

/// Where JSON holds a value whose name is surely a secret's, at any depth.
fn secret_values(json: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut at, mut quoting) = (0, json::Quoting::default());
    let mut colons = json.char_indices().filter(move |&(_, c)| {
        quoting.pass(c);
        c == ':' && !quoting.inside
    });
    std::iter::from_fn(move || {
        let (colon, _) = colons.find(|&(colon, _)| colon >= at && follows_a_secrets_name(&json[..=colon]))?;
        let mut values = serde_json::Deserializer::from_str(&json[colon + 1..]).into_iter::<&RawValue>();
        let length = values.next()?.ok()?.get().len();
        at = colon + 1 + values.byte_offset();
        Some(at - length..at)
    })
}

/// Whether what comes after this JSON is the value of a name that is surely a secret's.
pub(super) fn follows_a_secrets_name(json: &str) -> bool {
    let name = json.trim_end().strip_suffix(':').and_then(|rest| rest.trim_end().strip_suffix('"'));
    name.and_then(|name| name.rsplit('"').next()).is_some_and(surely_names_a_secret)
}

/// A JSON object with the values of some members masked. Anything else comes back as it is.
pub(super) fn mask_members(object: &str, is_secret: fn(&str) -> bool) -> Cow<'_, str> {
    match Members::of(object) {
        Some(Members(members)) if members.iter().any(|(name, _)| is_secret(name)) => {
            let mask = json::quote(MASK);
            let member = |(name, value): &(Cow<str>, &RawValue)| {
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
        if value.len() < SHORTEST_SECRET || self.0.len() >= MOST_FORMS {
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
        for pair in value.split([';', ',', ' ']) {
            // A cookie's value alone may be an ordinary word.
            if let Some((name, value)) =
                pair.split_once('=').filter(|(_, value)| value.len() >= SHORTEST_SECRET)
            {
                self.add(
                    if is_credential(name) || value.len() >= SHORTEST_RANDOM { value } else { pair },
                    MASK,
                );
            }
        }
    }

    /// `self`, with the credentials in a request's URL and JSON body.
    pub(super) fn with_those_in(&self, url: &str, body: &str) -> Cow<'_, Self> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let mut all = Cow::Borrowed(self);
        if let Some(userinfo) = userinfo(url) {
            let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
            let (user, password) = (decoded(user), decoded(password));
            all.to_mut().add(&BASE64_STANDARD_NO_PAD.encode(format!("{user}:{password}")), MASK);
            all.to_mut().add(if password.is_empty() { &user } else { &password }, MASK);
        }
        for (name, value) in credential_pairs(url) {
            all.to_mut().add(&format!("{name}={value}"), &format!("{name}={MASK}"));
            if surely_names_a_secret(name) {
                all.to_mut().add(&decoded(value), MASK);
            }
        }
        for value in secret_values(body).filter_map(|value| json::string(&body[value]).ok()) {
            all.to_mut().add(&value, MASK);
        }
        all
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
