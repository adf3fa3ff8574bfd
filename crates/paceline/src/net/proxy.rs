//! Chooses a proxy, and asks it for a way through to the origin.

use std::convert::Infallible;
use std::fmt;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::Empty;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tower_service::Service;

use super::connect::{ConnectError, bare_host, describe};
use super::stream::Stream;
use crate::settings::{ProxySetting, Settings, SettingsError};

const SOCKS_PORT: u16 = 1080;

/// Refuses a proxy URL that would be ignored or misread. The reason does not repeat it.
pub(crate) fn check_url(text: &str) -> Result<(), String> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    // A bare `/`, `?`, `#` or `@` in a password would make part of it the proxy's host.
    let plain = |url: url::Url| url.has_host() && url[url::Position::BeforePath..].len() <= 1;
    let readable = Matcher::builder().all(text).build_strict().is_ok();
    if readable && whole.parse().is_ok_and(plain) && text.matches('@').count() <= 1 {
        return Ok(());
    }
    Err("must be a proxy's URL, like http://user:password@host:3128, with the password percent-encoded; \
         the schemes are http, https, socks4, socks4a, socks5 and socks5h"
        .into())
}

/// Which origins go through which proxy.
#[derive(Clone)]
pub(super) struct Proxies {
    matcher: Option<Arc<Matcher>>,
    no_proxy: String,
}

impl Proxies {
    pub(super) fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let network = &settings.network;
        let checked = |variable: &Option<(&str, String)>| match variable {
            Some((name, url)) if !url.is_empty() => check_url(url)
                .map(|()| url.clone())
                .map_err(|reason| SettingsError::new(format!("{name}: {reason}"))),
            _ => Ok(String::new()),
        };
        let mut no_proxy = String::new();
        let builder = match &settings.proxy {
            ProxySetting::Url(url) => Matcher::builder().all(url),
            ProxySetting::Environment if network.http_proxy.is_some() || network.https_proxy.is_some() => {
                no_proxy.clone_from(&network.no_proxy);
                Matcher::builder().http(checked(&network.http_proxy)?).https(checked(&network.https_proxy)?)
            }
            ProxySetting::Environment | ProxySetting::None => return Ok(Self { matcher: None, no_proxy }),
        };
        let matcher = builder.build_strict().map_err(|error| SettingsError::new(error.to_string()))?;
        Ok(Self { matcher: Some(matcher.into()), no_proxy })
    }

    pub(super) fn for_origin(&self, origin: &Uri) -> Option<Proxy> {
        self.matcher.as_ref()?.intercept(origin).filter(|_| !is_excepted(&self.no_proxy, origin)).map(Proxy)
    }
}

/// hyper-util matches domains and ranges. It would pass over an entry with a port, brackets or `*.`, as Go and
/// Python take them, and so show the proxy a request that was meant to avoid it.
fn is_excepted(no_proxy: &str, origin: &Uri) -> bool {
    let hosts = no_proxy.split([',', ' ']).filter_map(|entry| {
        let host = match entry.rsplit_once(':') {
            Some((host, only)) if host.ends_with(']') || !host.contains(':') => {
                (only.parse() == Ok(port(origin))).then_some(host)?
            }
            _ => entry,
        };
        Some(host.trim_start_matches("*.").trim_matches(['[', ']']))
    });
    let matcher = Matcher::builder().all("any.invalid").no(hosts.collect::<Vec<_>>().join(",")).build_lossy();
    matcher.intercept(origin).is_none()
}

pub(super) struct Proxy(Intercept);

impl Proxy {
    fn scheme(&self) -> &str {
        self.0.uri().scheme_str().unwrap_or_default()
    }

    pub(super) fn is_socks(&self) -> bool {
        self.scheme().starts_with("socks")
    }

    /// Where to dial. It holds no credentials.
    pub(super) fn address(&self) -> Uri {
        let uri = self.0.uri();
        let with_port = || format!("{}://{}:{SOCKS_PORT}", self.scheme(), uri.host()?).parse().ok();
        (self.is_socks() && uri.port().is_none()).then(with_port).flatten().unwrap_or_else(|| uri.clone())
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// Sends `CONNECT`. hyper-util's `Tunnel` hides the status, which says whether to try again.
    pub(super) async fn tunnel(&self, stream: Stream, origin: &Uri) -> Result<Stream, ConnectError> {
        let broken = |error: hyper::Error| ConnectError::passing(describe(&error));
        let target = format!("{}:{}", origin.host().unwrap_or_default(), port(origin));
        let mut request = Request::connect(&target).header(HOST, &target);
        if let Some(authorization) = self.authorization() {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request
            .body(Empty::<Bytes>::new())
            .map_err(|error| ConnectError::permanent(error.to_string()))?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
        let ask = async {
            let response = sender.send_request(request).await.map_err(broken)?;
            if !response.status().is_success() {
                return Err(refusal(response.status()));
            }
            hyper::upgrade::on(response).await.map_err(broken)
        };
        let (tunnel, ()) = tokio::try_join!(ask, async { connection.with_upgrades().await.map_err(broken) })?;
        match tunnel.downcast::<TokioIo<Stream>>() {
            Ok(parts) => Ok(parts.io.into_inner()),
            Err(_) => Err(ConnectError::permanent("the tunnel is not the connection that was opened")),
        }
    }

    pub(super) async fn socks(&self, stream: Stream, origin: &Uri) -> Result<Stream, ConnectError> {
        let version_4 = self.scheme().starts_with("socks4");
        let proxy_resolves = matches!(self.scheme(), "socks4a" | "socks5h");
        let target = if proxy_resolves { origin.clone() } else { resolve(origin, version_4).await? };
        let (address, opened) = (self.address(), Opened(Some(stream)));
        let through = if version_4 {
            SocksV4::new(address, opened).local_dns(false).call(target).await
        } else {
            let mut socks = SocksV5::new(address, opened).local_dns(false);
            if let Some((user, password)) = self.0.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.call(target).await
        };
        through.map(TokioIo::into_inner).map_err(|error| socks_failure(&error))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.address().to_string().trim_end_matches('/'))
    }
}

fn port(origin: &Uri) -> u16 {
    origin.port_u16().unwrap_or(if origin.scheme_str() == Some("https") { 443 } else { 80 })
}

fn refusal(status: StatusCode) -> ConnectError {
    let message = format!("it answered {status}");
    match status.as_u16() {
        407 => {
            ConnectError::permanent(format!("{message}; give the right user and password in the proxy's URL"))
        }
        408 | 429 | 500.. => ConnectError::passing(message),
        _ => ConnectError::permanent(message),
    }
}

/// hyper-util does not export this error's type, so only its text tells a refusal from a failure.
fn socks_failure(error: &impl fmt::Display) -> ConnectError {
    let message = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if says(&["credentials", "authentication"]) {
        ConnectError::permanent(format!("{message}; give the right user and password in the proxy's URL"))
    } else if says(&["not allowed", "not supported", "ident service"]) {
        ConnectError::permanent(message)
    } else {
        ConnectError::passing(message)
    }
}

/// hyper-util can look the name up itself, but blocks the runtime's thread while it does.
async fn resolve(origin: &Uri, only_ipv4: bool) -> Result<Uri, ConnectError> {
    let found = tokio::net::lookup_host((bare_host(origin), port(origin))).await;
    let addresses = found.map_err(|error| ConnectError::passing(format!("dns error: {error}")))?;
    // Only one address can be offered, and more proxies reach IPv4.
    (addresses.filter(|address| address.is_ipv4() || !only_ipv4).min_by_key(|address| address.is_ipv6()))
        .and_then(|address| format!("http://{address}").parse().ok())
        .ok_or_else(|| ConnectError::permanent("the host has no address that this proxy can reach"))
}

/// Hands hyper-util's SOCKS handshakes the connection that is already open.
struct Opened(Option<Stream>);

impl Service<Uri> for Opened {
    type Response = TokioIo<Stream>;
    type Error = Infallible;
    type Future = Ready<Result<TokioIo<Stream>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(Ok(TokioIo::new(self.0.take().expect("a handshake dials once"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_in_each_usual_spelling() {
        for (no_proxy, origin, excepted) in [
            ("", "http://a.example", false),
            ("*", "http://a.example", true),
            ("b.example a.example", "http://x.a.example:81", true),
            ("*.a.example", "http://x.a.example", true),
            ("*.a.example", "http://xa.example", false),
            ("a.example:443", "https://a.example", true),
            ("a.example:443", "http://a.example", false),
            ("127.0.0.1:81", "http://127.0.0.1:81", true),
            ("127.0.0.1:81", "http://127.0.0.1:82", false),
            ("::1", "http://[::1]:81", true),
            ("[::1]", "http://[::1]:81", true),
            ("[::1]:81", "http://[::1]:81", true),
            ("[::1]:81", "http://[::1]:82", false),
            ("fd00::/8", "http://[fd00::1]", true),
        ] {
            assert_eq!(is_excepted(no_proxy, &origin.parse().unwrap()), excepted, "{no_proxy} for {origin}");
        }
    }
}
