//! What the environment says.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::error::misspelling_of;
use super::{Options, SettingsError};

const PREFIX: &str = "PACELINE_";

/// A variable's name, and its value.
type Variable<T> = (&'static str, T);

/// The variables that HTTP clients have in common. Proxy URLs may hold passwords, so it has no `Debug`.
#[derive(Default)]
pub(crate) struct NetworkVariables {
    pub(crate) http_proxy: Option<Variable<String>>,
    pub(crate) https_proxy: Option<Variable<String>>,
    pub(crate) no_proxy: String,
    /// Files and folders of certificate authorities.
    pub(crate) authorities: Vec<Variable<PathBuf>>,
}

/// Variables that are set and not empty: scripts and containers often unset one by emptying it.
pub(super) struct Environment(BTreeMap<String, OsString>);

pub(super) fn variable_for(setting: &str) -> String {
    format!("{PREFIX}{}", setting.to_ascii_uppercase())
}

impl Environment {
    pub(super) fn new(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let set = variables.filter(|(_, value)| !value.is_empty());
        // Windows ignores the case of a variable's name.
        let fold = |name: String| if cfg!(windows) { name.to_ascii_uppercase() } else { name };
        Self(set.filter_map(|(name, value)| Some((fold(name.into_string().ok()?), value))).collect())
    }

    pub(super) fn options(&self) -> Result<Options, SettingsError> {
        let mut options = Options::default();
        for (variable, value) in &self.0 {
            // Other names are not ours to judge: Kubernetes, for one, sets PACELINE_PORT for a service.
            let Some(name) =
                variable.strip_prefix(PREFIX).and_then(|rest| misspelling_of(rest, Options::names()))
            else {
                continue;
            };
            let right = variable_for(name);
            if *variable != right {
                return Err(SettingsError::new(format!(
                    "{variable} is not a setting; did you mean {right}?"
                )));
            }
            options.set(name, value).map_err(|error| error.within(variable))?;
        }
        Ok(options)
    }

    /// Where the user's own settings file would be.
    pub(super) fn default_file(&self) -> Option<PathBuf> {
        let folder = |name: &str| self.0.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = || if cfg!(windows) { folder("APPDATA") } else { Some(folder("HOME")?.join(".config")) };
        Some(folder("XDG_CONFIG_HOME").or_else(usual)?.join("paceline.toml"))
    }

    pub(super) fn network(&self) -> NetworkVariables {
        let first = |names: &[&'static str]| {
            // Under CGI, whoever sends the request sets HTTP_PROXY, with a `Proxy` header.
            let trusted = |name: &&&str| **name != "HTTP_PROXY" || !self.0.contains_key("REQUEST_METHOD");
            let mut names = names.iter().filter(trusted);
            names.find_map(|name| Some((*name, self.0.get(*name)?.to_string_lossy().trim().to_owned())))
        };
        let files = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
            .into_iter()
            .filter_map(|name| Some((name, PathBuf::from(self.0.get(name)?))));
        let folders = self.0.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
        NetworkVariables {
            // Lower case wins, as it does for curl and Python.
            http_proxy: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1,
            authorities: files.chain(folders.map(|folder| ("SSL_CERT_DIR", folder))).collect(),
        }
    }
}
