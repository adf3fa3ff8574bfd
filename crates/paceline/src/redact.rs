//! Keeps secrets out of errors, logs and results.

use url::{Position, Url};

pub use crate::call::may_follow;

/// What stands in for a hidden value.
pub const MASK: &str = "***";

/// Any name that holds one of these is a credential's.
const TELLING_PARTS: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "signature",
    "authoriz",
    "authentic",
    "apikey",
    "cookie",
    "session",
];

/// These tell only as a whole word: `author`, `keyword` and `design` are no secrets.
const TELLING_WORDS: [&str; 13] = [
    "key",
    "auth",
    "oauth",
    "sig",
    "pass",
    "pwd",
    "jwt",
    "bearer",
    "hmac",
    "appid",
    "appkey",
    "accesskey",
    "authkey",
];

/// Names that look like a credential's, but change with each request or only count something.
const HARMLESS_PARTS: [&str; 4] = ["idempotency", "tokens", "pagetoken", "page_token"];

/// Keys are no shorter than this, and few words are as long.
const SHORTEST_KEY: usize = 20;

/// Random text of that length changes about nine times between letters and digits, or into upper case.
const FEWEST_CHANGES: usize = 4;

/// A URL fit for an error or a log: no userinfo or fragment. Every query value is masked, and so is any segment
/// of the path that looks like a key.
///
/// ```
/// let url = "https://me:pw@example.org/find?name=aspirin&key=k3y#top".parse()?;
/// assert_eq!(paceline::redact::url(&url), "https://example.org/find?name=***&key=***");
/// # Ok::<(), url::ParseError>(())
/// ```
pub fn url(url: &Url) -> String {
    let mut shown = origin(url);
    // Text such as `user:password@host` parses as a scheme and a path.
    let path = if url.has_host() { url.path() } else { MASK };
    for (index, segment) in path.split('/').enumerate() {
        shown.extend((index > 0).then_some('/'));
        shown.push_str(if holds_a_key(segment) { MASK } else { segment });
    }
    for (index, pair) in url.query().into_iter().flat_map(|query| query.split('&')).enumerate() {
        shown.push(if index == 0 { '?' } else { '&' });
        // A part with no `=`, or only Base64's padding, may itself be a token.
        if let Some((name, _)) = pair.split_once('=').filter(|(_, value)| !value.trim_matches('=').is_empty())
        {
            shown.push_str(name);
            shown.push('=');
        }
        shown.push_str(MASK);
    }
    shown
}

/// Webhooks and bot APIs keep their keys in the path.
fn holds_a_key(segment: &str) -> bool {
    let changes = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let mut runs = segment.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
    runs.any(|run| run.len() >= SHORTEST_KEY && run.windows(2).filter(changes).count() >= FEWEST_CHANGES)
}

/// The scheme, host and port alone, for places where even a path says too much.
pub fn origin(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
}

/// Whether a header's name or a query key looks like that of a credential.
///
/// ```
/// use paceline::redact::is_credential;
/// assert!(is_credential("X-Api-Key") && is_credential("accessToken"));
/// assert!(!is_credential("author") && !is_credential("inchikey"));
/// ```
pub fn is_credential(name: &str) -> bool {
    let name = name.as_bytes();
    let holds =
        |part: &&str| name.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()));
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let tells = |word: &[u8]| TELLING_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    (name.chunk_by(same_word).any(tells) || TELLING_PARTS.iter().any(holds))
        && !HARMLESS_PARTS.iter().any(holds)
}

/// Refuses a budget's name that is a URL with userinfo, or has a query with a key.
pub(crate) fn check_name(name: &str) -> Result<(), &'static str> {
    let has_userinfo = name.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    let pairs = name.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    if has_userinfo || pairs.map(|(key, _)| key).any(is_credential) {
        return Err("a budget's name is stored and shown, so it must hold no password or key");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_origin_path_and_query_keys_of_a_url_show() {
        for (given, shown) in [
            ("http://SECRET:SECRET@[::1]:81/a/b#SECRET", "http://[::1]:81/a/b"),
            ("https://example.org:443/?a=SECRET&b=SECRET=x", "https://example.org/?a=***&b=***"),
            ("https://example.org/?SECRET&SECRET==", "https://example.org/?***&***"),
            ("me:SECRET@example.org/", "me://***"),
        ] {
            assert_eq!(url(&given.parse().unwrap()), shown);
        }
    }

    #[test]
    fn a_key_in_the_path_is_masked_but_a_name_is_not() {
        let shown = |segment: &str| url(&format!("https://a.example/v1/{segment}/x").parse().unwrap());
        for key in [
            "bot110201543:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw",
            "kTqWzPbVnRmYcXjLdHsGfEua",
            "9aa3d95b3bc440fa88ea12eaa4456161",
            "3f2504e0-4f89-41d3-9a0c-0305e82c3301.json",
        ] {
            assert_eq!(shown(key), "https://a.example/v1/***/x");
        }
        for name in [
            "BSYNRYMUTXBXSQ-UHFFFAOYSA-N",
            "MolecularFormula,MolecularWeight,CanonicalSMILES,InChIKey",
            "annual-report-for-2024.pdf",
            "123456789012345678901234",
        ] {
            assert!(shown(name).contains(name), "{name}");
        }
    }

    #[test]
    fn credentials_are_told_from_ordinary_names() {
        let secret = "Authorization Proxy-Authorization Cookie x-api-key X-APIKEY api_key apiKey key PRIVATE-TOKEN \
            Ocp-Apim-Subscription-Key client_secret X-Amz-Signature sig X-Auth-Email appid password";
        let ordinary = "Accept Content-Type User-Agent Idempotency-Key author keyword inchikey design passenger \
            max_tokens pageToken q";
        for name in secret.split_whitespace() {
            assert!(is_credential(name), "{name}");
        }
        for name in ordinary.split_whitespace().chain([""]) {
            assert!(!is_credential(name), "{name}");
        }
    }
}
