//! The configured upstreams, and which of them a path belongs to.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, anyhow, bail, ensure};
use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use paceline::{IntoUrl, Url, redact};
use percent_encoding::utf8_percent_encode;
use url::Position;

use super::refusal::Refusal;
use super::{headers, target};
use crate::escaping::RESERVED;

const EXAMPLE: &str = r#"[default.routes] and then "/name" = "https://api.example.com""#;

pub(super) struct Routes {
    by_prefix: BTreeMap<String, Route>,
    longest_prefix: usize,
}

/// It may hold keys, so it has no `Debug`.
pub(super) struct Route {
    /// With no slash at its end, so empty for the root.
    prefix: String,
    url: Url,
    /// They replace the caller's. `Host` is always among them.
    pub(super) headers: HeaderMap,
    pub(super) waiting: metrics::Gauge,
}

/// Where one request goes.
pub(super) struct Destination {
    pub(super) url: String,
    path_at: usize,
}

impl Destination {
    /// The path and query as the caller spelled them.
    pub(super) fn target(&self) -> &str {
        &self.url[self.path_at..]
    }
}

impl Routes {
    /// Sends every path to `to`, with header lines as `-H` gives them.
    pub(super) fn one(to: &str, headers: &[String]) -> anyhow::Result<Self> {
        let headers =
            headers.iter().map(|line| line.split_once(':').context("write a header as 'Name: value'"));
        let headers = headers.collect::<Result<Vec<_>, _>>()?;
        Self::new(vec![Route::new("/", to, headers)?])
    }

    pub(super) fn from_file(section: Option<&toml::Value>) -> anyhow::Result<Self> {
        let Some(table) = section.and_then(toml::Value::as_table).filter(|table| !table.is_empty()) else {
            bail!("name an upstream with --to URL, or list routes in the settings file: {EXAMPLE}");
        };
        let route = |(prefix, entry): (&String, _)| {
            Route::from_file(prefix, entry).with_context(|| format!("route {prefix:?}"))
        };
        Self::new(table.iter().map(route).collect::<Result<_, _>>()?)
    }

    fn new(routes: Vec<Route>) -> anyhow::Result<Self> {
        let longest_prefix = routes.iter().map(|route| route.prefix.len()).max().unwrap_or(0);
        let mut by_prefix = BTreeMap::new();
        for route in routes {
            if let Some(twin) = by_prefix.insert(route.prefix.clone(), route) {
                bail!("route \"{}/\" is given twice", twin.prefix);
            }
        }
        Ok(Self { by_prefix, longest_prefix })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Route> {
        self.by_prefix.values()
    }

    pub(super) fn find(&self, uri: &Uri) -> Result<(&Route, Destination), Refusal> {
        let path = uri.path();
        if target::climbs(path) {
            return Err(Refusal::invalid("a path may not have a .. segment"));
        }
        let found = target::splits(path, self.longest_prefix)
            .find_map(|(prefix, rest)| Some((self.by_prefix.get(prefix)?, rest)));
        let (route, rest) =
            found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no_route", "no route has this path"))?;
        Ok((route, route.destination(if path == "/" { "" } else { rest }, uri.query())))
    }
}

impl Route {
    fn from_file(prefix: &str, entry: &toml::Value) -> anyhow::Result<Self> {
        // Read by hand, since serde's errors quote the value, which may be a key.
        let Some(table) = entry.as_table() else {
            return Self::new(
                prefix,
                entry.as_str().context("it must be a URL, or a table with `to`")?,
                Vec::new(),
            );
        };
        if let Some(key) = table.keys().find(|key| !matches!(key.as_str(), "to" | "headers")) {
            bail!(
                "a route has `to` and `headers`, not {key:?}; settings such as rate go under [default.hosts.\"name\"]"
            );
        }
        let to = table.get("to").and_then(toml::Value::as_str).context("`to` must be the upstream's URL")?;
        let headers = table.get("headers").map_or(Some(Vec::new()), |headers| {
            headers.as_table()?.iter().map(|(name, value)| Some((name.as_str(), value.as_str()?))).collect()
        });
        Self::new(prefix, to, headers.context("write `headers` as { Name = \"value\" }")?)
    }

    fn new(prefix: &str, to: &str, lines: Vec<(&str, &str)>) -> anyhow::Result<Self> {
        let is_path = prefix.starts_with('/') && prefix.parse().is_ok_and(|uri: Uri| uri.path() == prefix);
        ensure!(is_path && !target::climbs(prefix), "a route's name is a path, such as \"/github\"");
        let (address, query) = to.split_at(to.find('?').unwrap_or(to.len()));
        // Logs show a host and a path.
        ensure!(
            !address.contains("{env."),
            "{{env.NAME}} may stand in the upstream's query or in a header only"
        );
        let query = expand(query, |value| utf8_percent_encode(value, RESERVED).to_string())?;
        let url = format!("{address}{query}").into_url().context("the upstream")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the upstream's URL may not hold a user or password: add an Authorization header"
        );
        let mut added = HeaderMap::new();
        for (name, value) in lines {
            let name: HeaderName =
                name.trim().parse().context("a header's name has a character that HTTP forbids")?;
            ensure!(headers::can_be_added(&name), "the proxy cannot add a {name} header");
            let mut value = HeaderValue::try_from(expand(value, str::to_owned)?.trim())
                .map_err(|_| anyhow!("the {name} header has a line break or control character"))?;
            value.set_sensitive(true);
            added.try_append(name, value)?;
        }
        let host = url[Position::BeforeHost..Position::AfterPort].parse();
        added
            .try_entry(HOST)?
            .or_insert(host.context("the upstream's host has a character that HTTP forbids")?);
        let waiting = metrics::gauge!(super::admin::WAITING, "route" => prefix.to_owned());
        Ok(Self { prefix: prefix.trim_end_matches('/').to_owned(), url, headers: added, waiting })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// Whether its upstream is plainly the proxy that listens on `address`.
    pub(super) fn leads_to(&self, address: SocketAddr) -> bool {
        let host = self.url.host_str().and_then(target::host_name).unwrap_or_default();
        let ip: Option<IpAddr> = if host == "localhost" { "127.0.0.1" } else { host }.parse().ok();
        self.url.port_or_known_default() == Some(address.port())
            && ip.is_some_and(|ip| ip == address.ip() || (ip.is_loopback() && address.ip().is_unspecified()))
    }

    /// `rest` is empty or starts with a slash.
    fn destination(&self, rest: &str, query: Option<&str>) -> Destination {
        let (base, added) = (self.url.path(), self.url.query());
        let mut url =
            String::with_capacity(self.url.as_str().len() + rest.len() + query.map_or(0, str::len) + 1);
        url.push_str(&self.url[..Position::BeforePath]);
        let path_at = url.len();
        url.push_str(if rest.is_empty() { base } else { base.strip_suffix('/').unwrap_or(base) });
        url.push_str(rest);
        for (mark, query) in ["?", "&"].into_iter().zip([query, added].into_iter().flatten()) {
            url.extend([mark, query]);
        }
        Destination { url, path_at }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/ to {}", self.prefix, redact::origin(&self.url))
    }
}

/// Replaces each `{env.NAME}` in `text` with that variable's value, escaped.
fn expand(text: &str, escape: impl Fn(&str) -> String) -> anyhow::Result<String> {
    let mut parts = text.split("{env.");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').context("{env.NAME} lacks its closing brace")?;
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        expanded += &escape(&value.with_context(|| format!("the environment variable {name} is not set"))?);
        expanded += rest;
    }
    Ok(expanded)
}
