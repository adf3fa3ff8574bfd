//! Settings that may name another machine, and so may hold a password.

use std::fmt;

/// Who shares a budget.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Share {
    /// Only this client and its clones.
    Client,
    /// Every client in this process.
    Process,
    /// Every process of this user on this machine.
    Machine,
    /// Everyone who names this Redis or Valkey URL. `Display` and `Debug` hide its credentials.
    Redis(String),
}

/// Which proxy carries requests.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ProxySetting {
    /// What `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    Environment,
    /// None: connect directly.
    None,
    /// This one, for every request. `Display` and `Debug` hide its credentials.
    Url(String),
}

/// Works on the text, since a cluster's URL lists several hosts and a password may be badly escaped.
fn write_without_credentials(url: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (userinfo, address) = rest.rsplit_once('@').unwrap_or(("", rest));
    if userinfo.contains(['?', '#']) {
        return write!(f, "{scheme}***");
    }
    let mask = if userinfo.is_empty() { "" } else { "***@" };
    match address.split_once(['?', '#']) {
        Some((address, _)) => write!(f, "{scheme}{mask}{address}?***"),
        None => write!(f, "{scheme}{mask}{address}"),
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client => f.write_str("client"),
            Self::Process => f.write_str("process"),
            Self::Machine => f.write_str("machine"),
            Self::Redis(url) => write_without_credentials(url, f),
        }
    }
}

impl fmt::Display for ProxySetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("environment"),
            Self::None => f.write_str("none"),
            Self::Url(url) => write_without_credentials(url, f),
        }
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for ProxySetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
