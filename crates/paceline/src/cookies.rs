//! A client's cookies, when it is asked to keep them.

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use parking_lot::RwLock;
use url::{Host, Url};

#[derive(Default)]
pub(crate) struct Jar(RwLock<CookieStore>);

impl Jar {
    pub(crate) fn keep(&self, url: &Url, headers: &HeaderMap) {
        let lines =
            headers.get_all(SET_COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let parsed = lines.filter_map(|line| RawCookie::parse(line.to_owned()).ok());
        let mut cookies = parsed.filter_map(|cookie| confine(cookie, url.host_str()?)).peekable();
        if cookies.peek().is_some() {
            self.0.write().store_response_cookies(cookies, url);
        }
    }

    pub(crate) fn attach(&self, url: &Url, headers: &mut HeaderMap) {
        let store = self.0.read();
        let own = headers.get_all(COOKIE).iter().map(|line| line.as_bytes().to_vec());
        let kept = store.get_request_values(url).map(|(name, value)| format!("{name}={value}").into_bytes());
        let line = own.chain(kept).collect::<Vec<_>>().join(&b"; "[..]);
        if let Some(mut line) = HeaderValue::try_from(line).ok().filter(|line| !line.is_empty()) {
            line.set_sensitive(true);
            headers.insert(COOKIE, line);
        }
    }
}

/// `cookie`, unless its domain takes in hosts of other owners, as `co.uk` does (RFC 6265 5.3).
fn confine<'a>(mut cookie: RawCookie<'a>, host: &str) -> Option<RawCookie<'a>> {
    let Some(domain) = cookie.domain().filter(|domain| !domain.is_empty()) else { return Some(cookie) };
    let domain = Host::parse(domain).ok()?.to_string();
    match psl::domain_str(&domain) {
        None if domain == host => cookie.unset_domain(),
        Some(owner) if psl::domain_str(host) == Some(owner) => {}
        _ => return None,
    }
    Some(cookie)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_reaches_only_hosts_of_the_same_owner() {
        for (from, domain, to, reaches) in [
            ("a.shop.co.uk", ".Shop.co.uk", "b.shop.co.uk", true),
            ("shop.co.uk", "CO.UK", "bank.co.uk", false),
            ("shop.example", "example", "bank.example", false),
            ("shop.example.", "example.", "bank.example.", false),
            ("me.github.io", "github.io", "you.github.io", false),
            ("me.s3.amazonaws.com", "amazonaws.com", "you.s3.amazonaws.com", false),
            ("github.io", "github.io", "you.github.io", false),
            ("localhost", "localhost", "localhost", true),
            ("127.0.0.1", "127.0.0.1", "127.0.0.1", true),
        ] {
            let (jar, url) = (Jar::default(), |host| format!("https://{host}/").parse().unwrap());
            let line = format!("id=7; Domain={domain}").parse().unwrap();
            jar.keep(&url(from), &HeaderMap::from_iter([(SET_COOKIE, line)]));
            let mut headers = HeaderMap::from_iter([(COOKIE, HeaderValue::from_bytes(b"own=\xe9").unwrap())]);
            jar.attach(&url(to), &mut headers);
            let expected: &[u8] = if reaches { b"own=\xe9; id=7" } else { b"own=\xe9" };
            assert_eq!(headers[COOKIE], expected, "{from} for {domain}");
        }
    }
}
