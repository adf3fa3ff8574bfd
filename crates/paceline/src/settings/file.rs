//! The settings file: profiles, and sections for hosts within them.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::error::{misspelling_of, suggestion};
use super::{DEFINITIONS, Kind, Options, SettingsError, Value};

const LARGEST_FILE: u64 = 16 << 20;

/// Keys of a profile that are not settings. Their owners read them with `Config::section`.
const SECTIONS: [&str; 1] = ["routes"];

pub(super) const DEFAULT_PROFILE: &str = "default";

/// The values under one heading.
pub(super) struct Section {
    pub(super) heading: String,
    pub(super) options: Options,
}

pub(super) struct Profile {
    pub(super) general: Section,
    pub(super) others: toml::Table,
    hosts: HashMap<(String, Option<u16>), Section>,
}

impl Profile {
    /// The sections for a host, the most exact first.
    pub(super) fn for_host(&self, host: &str, port: Option<u16>) -> impl Iterator<Item = &Section> {
        let ports = port.map_or(vec![Some(443), Some(80), None], |port| vec![Some(port), None]);
        let host = bare_host(host);
        ports.into_iter().filter_map(move |port| self.hosts.get(&(host.clone(), port)))
    }
}

pub(super) struct File {
    pub(super) path: PathBuf,
    /// The chosen profile, then `[default]`.
    pub(super) profiles: Vec<Profile>,
}

impl File {
    /// Checks every profile, so that a mistake shows before the day that its profile is used.
    pub(super) fn read(path: PathBuf, chosen: Option<&str>) -> Result<Self, SettingsError> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let profiles = read_text(&path).and_then(|text| choose(read_profiles(&text, folder)?, chosen));
        Ok(Self { profiles: profiles.map_err(|error| error.within(path.display()))?, path })
    }
}

fn read_text(path: &Path) -> Result<String, SettingsError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| SettingsError::new(format!("cannot read this settings file: {error}")))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(SettingsError::new("a settings file may be 16 MiB at most"));
    }
    String::from_utf8(bytes).map_err(|_| SettingsError::new("a TOML file must be saved as UTF-8"))
}

fn choose(mut all: BTreeMap<String, Profile>, chosen: Option<&str>) -> Result<Vec<Profile>, SettingsError> {
    if let Some(name) = chosen.filter(|name| !all.contains_key(*name)) {
        let hint = suggestion(name, all.keys().map(String::as_str));
        return Err(SettingsError::new(format!("there is no profile [{name}]{hint}")));
    }
    Ok(chosen.into_iter().chain([DEFAULT_PROFILE]).filter_map(|name| all.remove(name)).collect())
}

fn read_profiles(text: &str, folder: &Path) -> Result<BTreeMap<String, Profile>, SettingsError> {
    // The parser's own report quotes the line, which may hold a password.
    let document = text.parse::<toml::Table>().map_err(|error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(before).filter(|byte| *byte == b'\n').count();
        SettingsError::new(format!("line {line} is not valid TOML: {}", error.message()))
    })?;
    let mut profiles = BTreeMap::new();
    for (name, value) in document {
        let misplaced = match value {
            toml::Value::Table(_) if name == "hosts" || SECTIONS.contains(&&*name) => {
                format!("[{name}] belongs in a profile: write [default.{name}]")
            }
            _ if name != DEFAULT_PROFILE
                && misspelling_of(&name, [DEFAULT_PROFILE].into_iter()).is_some() =>
            {
                format!("[{name}] would not apply by default; did you mean [default]?")
            }
            toml::Value::Table(table) => {
                profiles.insert(name.clone(), read_profile(&name, table, folder)?);
                continue;
            }
            _ => format!("{name} must be under a heading, such as [default]"),
        };
        return Err(SettingsError::new(misplaced));
    }
    Ok(profiles)
}

fn read_profile(name: &str, mut table: toml::Table, folder: &Path) -> Result<Profile, SettingsError> {
    let not_a_host = || SettingsError::new(format!("write each host as [{name}.hosts.\"api.example.org\"]"));
    let others = SECTIONS.iter().filter_map(|key| table.remove_entry(*key)).collect();
    let listed = match table.remove("hosts") {
        Some(toml::Value::Table(listed)) => listed,
        Some(_) => return Err(not_a_host()),
        None => toml::Table::new(),
    };
    let mut hosts = HashMap::new();
    for (host, value) in listed {
        let toml::Value::Table(table) = value else { return Err(not_a_host()) };
        // Without quotes, TOML splits a host's name at its dots into tables within tables.
        if table.iter().any(|(key, value)| value.is_table() && !Options::names().any(|name| name == key)) {
            return Err(not_a_host().within("a host's name needs quotes"));
        }
        let key = host_and_port(&host).ok_or_else(|| {
            not_a_host().within("a host is a name and an optional port, with no scheme, path or wildcard")
        })?;
        let section = read_section(format!("[{name}.hosts.{host:?}]"), table, folder)?;
        if let Some(twin) = hosts.insert(key, section) {
            return Err(SettingsError::new(format!("{} and {host:?} name the same host", twin.heading)));
        }
    }
    Ok(Profile { general: read_section(format!("[{name}]"), table, folder)?, others, hosts })
}

fn read_section(heading: String, table: toml::Table, folder: &Path) -> Result<Section, SettingsError> {
    let mut options = Options::default();
    for (key, value) in table {
        let outcome = match DEFINITIONS.iter().find(|definition| definition.name == key) {
            Some(definition) if definition.kind == Kind::Path => {
                options.set(&key, beside(folder, value.into()))
            }
            Some(_) => options.set(&key, value),
            None if Options::names().any(|name| name == key) => {
                Err(SettingsError::new(format!("{key} can only be an argument or an environment variable")))
            }
            None => {
                let hint = suggestion(&key, Options::names().chain(SECTIONS).chain(["hosts"]));
                Err(SettingsError::new(format!("{key:?} is not a setting{hint}")))
            }
        };
        outcome.map_err(|error| error.within(&heading))?;
    }
    Ok(Section { heading, options })
}

/// A relative path in a file means the same from whatever directory the program is run.
fn beside(folder: &Path, value: Value) -> Value {
    match &value {
        Value::Text(path) if !value.is_none() && !path.is_empty() && !Path::new(path).starts_with("~") => {
            folder.join(path).into()
        }
        _ => value,
    }
}

fn host_and_port(key: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match key.trim().rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (key.trim(), None),
    };
    let host = url::Host::parse(host).ok()?.to_string();
    (!host.contains(['*', ',']) && !host.starts_with('.')).then(|| (bare_host(&host), port))
}

fn bare_host(host: &str) -> String {
    host.trim_matches(['[', ']', '.']).to_ascii_lowercase()
}
