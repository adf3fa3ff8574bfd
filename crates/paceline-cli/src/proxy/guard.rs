//! Who may use the proxy: a caller that knows its name and its token, and is not another site's web page.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, ensure};
use http::header::{AUTHORIZATION, HOST, ORIGIN, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use subtle::ConstantTimeEq;

use super::caller::Caller;
use super::refusal::Refusal;
use super::target::host_name;

const TOKEN_VARIABLE: &str = "PACELINE_PROXY_TOKEN";
const SHORTEST_TOKEN: usize = 16;

pub(super) const TOKEN: HeaderName = HeaderName::from_static("paceline-token");
const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Where a token may come. An SDK can often send it only where it would send its API key.
static TOKEN_HEADERS: [HeaderName; 4] =
    [TOKEN, PROXY_AUTHORIZATION, AUTHORIZATION, HeaderName::from_static("x-api-key")];

pub(super) struct Guard {
    token: Option<String>,
    allowed_hosts: Vec<String>,
}

impl Guard {
    pub(super) fn new(token_file: Option<&Path>, allowed_hosts: Vec<String>) -> anyhow::Result<Self> {
        // The path is not repeated, since it may be the token itself.
        let read =
            |path: &Path| std::fs::read_to_string(path).context("cannot read the file of --token-file");
        let variable = || Some(std::env::var_os(TOKEN_VARIABLE)?.to_string_lossy().into_owned());
        let token =
            token_file.map(read).transpose()?.or_else(|| variable().filter(|token| !token.is_empty()));
        let token = token.map(|token| token.trim().to_owned());
        ensure!(
            token
                .iter()
                .all(|token| token.len() >= SHORTEST_TOKEN && token.bytes().all(|b| b.is_ascii_graphic())),
            "the token must be {SHORTEST_TOKEN} or more ASCII characters, with no spaces"
        );
        // Over plain HTTP, browsers send Sec-Fetch-Site to loopback names only. Under any other name, a
        // page's image would look like an ordinary caller.
        ensure!(
            token.is_some() || allowed_hosts.is_empty(),
            "--allow-host needs a token: set {TOKEN_VARIABLE} or --token-file"
        );
        if let Some(host) =
            allowed_hosts.iter().find(|host| host_name(host) != Some(host.trim_matches(['[', ']'])))
        {
            anyhow::bail!("--allow-host takes a name with no scheme or port, not {host:?}");
        }
        Ok(Self { token, allowed_hosts })
    }

    /// Fails if listening on `address` would open the proxy to other machines.
    pub(super) fn permit(&self, address: SocketAddr) -> anyhow::Result<()> {
        ensure!(
            self.token.is_some() || address.ip().is_loopback(),
            "other machines can reach {address}, so callers need a token: set {TOKEN_VARIABLE} or --token-file"
        );
        Ok(())
    }

    /// Checks a request of `caller`'s, and takes the token out of it.
    pub(super) fn admit(&self, request: &mut Parts, caller: &Caller) -> Result<(), Refusal> {
        self.check_source(request, caller)?;
        self.take_token(&mut request.headers)
    }

    fn check_source(&self, request: &Parts, caller: &Caller) -> Result<(), Refusal> {
        let forbidden = |message| Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", message));
        let mut hosts = request.headers.get_all(HOST).iter();
        let (Some(Ok(host)), None) = (hosts.next().map(|host| host.to_str()), hosts.next()) else {
            return Err(Refusal::invalid("a request must have one Host header"));
        };
        if request.uri.authority().is_some() {
            return forbidden("this is not a forward proxy: use its address in place of the API's");
        }
        if caller.accepted_host.get().is_none_or(|accepted| **accepted != *host.as_bytes()) {
            if !self.is_own(host, caller.reached) {
                return forbidden("the Host header does not name this proxy; --allow-host adds a name");
            }
            caller.accepted_host.get_or_init(|| host.as_bytes().into());
        }
        let is_own_origin = |origin: &[u8]| origin.strip_prefix(b"http://") == Some(host.as_bytes());
        if request.headers.get_all(ORIGIN).iter().any(|origin| !is_own_origin(origin.as_bytes()))
            || request
                .headers
                .get_all(SEC_FETCH_SITE)
                .iter()
                .any(|site| site != "none" && site != "same-origin")
        {
            return forbidden("requests from other sites' web pages are refused");
        }
        Ok(())
    }

    /// Any port will do, since tunnels and containers change it, and only a name can be rebound.
    fn is_own(&self, authority: &str, reached: IpAddr) -> bool {
        let Some(name) = host_name(authority) else { return false };
        name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip == reached)
            || name.eq_ignore_ascii_case("localhost")
            || self.allowed_hosts.iter().any(|host| name.eq_ignore_ascii_case(host.trim_matches(['[', ']'])))
    }

    fn take_token(&self, headers: &mut HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let mut is_presented = false;
        for name in &TOKEN_HEADERS {
            // The last word, since `Bearer` may come before it.
            let words = headers
                .get_all(name)
                .into_iter()
                .filter_map(|line| line.as_bytes().rsplit(|b| *b == b' ').next());
            if words.into_iter().any(|word| word.ct_eq(token.as_bytes()).into()) {
                headers.remove(name);
                is_presented = true;
            }
        }
        let message = "send the proxy's token as Paceline-Token, or as a bearer token";
        if is_presented {
            Ok(())
        } else {
            Err(Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
        }
    }
}
