//! Telling one caller's credential from another's without keeping it.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};

/// Schemes whose value is the same on every request. A signature is not, and would split a budget per
/// request; a password could be guessed from its hash.
const TOKEN_SCHEMES: [&str; 6] = ["bearer", "token", "bot", "key", "apikey", "api-key"];

const KEY_HEADER_ENDINGS: [&str; 8] = [
    "api-key",
    "apikey",
    "api_key",
    "api-token",
    "access-token",
    "auth-token",
    "private-token",
    "subscription-key",
];

/// The bearer token or API key among `headers`.
pub(super) fn credential(headers: &HeaderMap) -> Option<&HeaderValue> {
    let is_token = |value: &&HeaderValue| {
        let scheme = value.as_bytes().split(|byte| *byte == b' ').next().unwrap_or_default();
        TOKEN_SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
    };
    // The first test only spares most headers the second.
    let is_key = |name: &str| {
        (name.ends_with("key") || name.ends_with("token"))
            && KEY_HEADER_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let api_key = || headers.iter().find(|(name, _)| is_key(name.as_str()));
    headers.get(AUTHORIZATION).filter(is_token).or_else(|| api_key().map(|(_, value)| value))
}

/// The same in every process and release, and too short to stand for the secret.
pub(super) fn fingerprint(secret: &HeaderValue) -> u64 {
    digest(&SHA256, secret.as_bytes()).as_ref()[..6].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
