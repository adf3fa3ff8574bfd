//! A client's cookies, when it is asked to keep them.

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use parking_lot::RwLock;
use url::Url;

#[derive(Default)]
pub(crate) struct Jar(RwLock<CookieStore>);

impl Jar {
    pub(crate) fn keep(&self, url: &Url, headers: &HeaderMap) {
        // No public suffix list is loaded, but no host may set a cookie for a whole top-level domain.
        let is_own = |cookie: &RawCookie<'_>| {
            cookie.domain().is_none_or(|domain| domain.contains('.') || Some(domain) == url.host_str())
        };
        let lines =
            headers.get_all(SET_COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let mut cookies =
            lines.filter_map(|line| RawCookie::parse(line.to_owned()).ok()).filter(is_own).peekable();
        if cookies.peek().is_some() {
            self.0.write().store_response_cookies(cookies, url);
        }
    }

    pub(crate) fn attach(&self, url: &Url, headers: &mut HeaderMap) {
        let store = self.0.read();
        let own = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok().map(str::to_owned));
        let pairs: Vec<_> =
            own.chain(store.get_request_values(url).map(|(name, value)| format!("{name}={value}"))).collect();
        if let Some(mut line) = HeaderValue::try_from(pairs.join("; ")).ok().filter(|line| !line.is_empty()) {
            line.set_sensitive(true);
            headers.insert(COOKIE, line);
        }
    }
}
