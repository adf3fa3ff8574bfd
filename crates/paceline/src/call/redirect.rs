//! Turning a request into its next hop.

use http::header::LOCATION;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use percent_encoding::{CONTROLS, percent_encode};
use url::Url;

use crate::request::Request;
use crate::{Body, IntoUrl};

/// The only headers that follow a request to another origin. Any other could hold a secret, whatever it is
/// called.
const HARMLESS: [&str; 16] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-type",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "range",
    "user-agent",
];

/// Where a response sends its request, if it is a redirect that can be followed without asking anyone.
pub(super) fn location(status: StatusCode, headers: &HeaderMap) -> Option<&[u8]> {
    matches!(status.as_u16(), 301..=303 | 307 | 308)
        .then(|| headers.get(LOCATION))?
        .map(|value| value.as_bytes())
}

/// Points `request` at `location`, or says why it cannot go there.
pub(super) fn follow(request: &mut Request, status: StatusCode, location: &[u8]) -> Result<(), &'static str> {
    // Bytes beyond ASCII go back as they came, whatever charset the server meant.
    let location = percent_encode(location, CONTROLS).to_string();
    let target = request.url.join(&location).ok().and_then(|url| url.into_url().ok());
    let mut target = target.ok_or("it redirects to something that is not an http or https URL")?;
    // RFC 9110 10.2.2.
    if target.fragment().is_none() {
        target.set_fragment(request.url.fragment());
    }
    // RFC 9110 15.4: a 303 asks for a GET, and by long habit a 301 or 302 does after a POST.
    let becomes_get = match status.as_u16() {
        303 => request.method != Method::HEAD,
        301 | 302 => request.method == Method::POST,
        _ => false,
    };
    if becomes_get {
        (request.method, request.body, request.idempotent) = (Method::GET, Body::default(), None);
        keep_headers(&mut request.headers, |name| {
            !name.starts_with("content-") && name != "transfer-encoding"
        });
    } else if !request.body.can_be_sent() {
        return Err("it redirects, and the request's body is a stream that cannot be sent again");
    } else if (request.url.scheme(), target.scheme()) == ("https", "http")
        && request.body.as_bytes().is_none_or(|body| !body.is_empty())
    {
        return Err("it redirects from https to http, where the request's body would go unencrypted");
    }
    if !is_trusted(&request.url, &target) {
        keep_headers(&mut request.headers, |name| HARMLESS.contains(&name));
        (request.signer, request.limiter) = (None, None);
        request.sender.take_if(|sender| sender.adds_credentials());
    }
    (request.url, request.exact_target) = (target.into(), None);
    request.take_userinfo();
    Ok(())
}

/// Whether a request's header may follow a redirect. To another origin, only a few known to be harmless do.
pub fn may_follow(header: &str, from: &Url, to: &Url) -> bool {
    is_trusted(from, to) || HARMLESS.iter().any(|harmless| harmless.eq_ignore_ascii_case(header))
}

/// The same origin, or its upgrade from `http` to `https` on the default ports.
fn is_trusted(from: &Url, to: &Url) -> bool {
    let is_upgrade = to.scheme() == "https" && from.port().is_none();
    from.host() == to.host() && from.port() == to.port() && (from.scheme() == to.scheme() || is_upgrade)
}

fn keep_headers(headers: &mut HeaderMap, keep: impl Fn(&str) -> bool) {
    let unwanted: Vec<HeaderName> = headers.keys().filter(|name| !keep(name.as_str())).cloned().collect();
    unwanted.iter().for_each(|name| _ = headers.remove(name));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_origin_or_its_upgrade_is_trusted() {
        for (from, to, trusted) in [
            ("https://a.example/x", "https://A.example:443/y", true),
            ("http://a.example/", "https://a.example/", true),
            ("https://a.example/", "http://a.example/", false),
            ("https://a.example/", "https://a.example:8443/", false),
            ("http://a.example:8080/", "https://a.example:8080/", false),
            ("https://a.example/", "https://b.a.example/", false),
        ] {
            assert_eq!(is_trusted(&from.parse().unwrap(), &to.parse().unwrap()), trusted, "{from} to {to}");
        }
    }
}
