//! Presets: what is known about a service, read from the files in `services/`.

use std::cmp::Reverse;
use std::fmt;
use std::sync::OnceLock;

use http::Method;

use crate::reading::Rule;

include!(concat!(env!("OUT_DIR"), "/services.rs"));

/// One service's limits and the rules for reading its responses.
///
/// ```
/// # use paceline_core::service::Service;
/// let preset = Service::find("pubchem.ncbi.nlm.nih.gov", "/rest/pug/compound").unwrap();
/// assert_eq!(preset.settings()["rate"].as_str(), Some("5/s"));
/// ```
pub struct Service {
    name: &'static str,
    hosts: &'static [&'static str],
    paths: &'static [&'static str],
    text: &'static str,
    preset: OnceLock<Preset>,
}

#[derive(serde::Deserialize)]
struct Preset {
    title: String,
    sources: Vec<String>,
    /// Another preset, whose reads, settings and rules lie beneath these.
    extends: Option<String>,
    #[serde(default)]
    reads: Vec<String>,
    #[serde(default)]
    settings: toml::Table,
    #[serde(default)]
    rules: Vec<Rule>,
}

impl Service {
    const fn new(
        name: &'static str,
        hosts: &'static [&'static str],
        paths: &'static [&'static str],
        text: &'static str,
    ) -> Self {
        Self { name, hosts, paths, text, preset: OnceLock::new() }
    }

    /// Every preset, in order of name.
    pub fn all() -> &'static [Self] {
        &SERVICES
    }

    /// The name of every preset, in order.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        SERVICES.iter().map(Self::name)
    }

    /// The preset of that name, in any case.
    pub fn named(name: &str) -> Option<&'static Self> {
        SERVICES.iter().find(|service| service.name.eq_ignore_ascii_case(name))
    }

    /// Every preset that lives on a lower-case host, the most specific first.
    pub fn for_host(host: &str) -> Vec<&'static Self> {
        let mut found: Vec<_> = SERVICES.iter().filter(|service| service.lives_on(host)).collect();
        found.sort_by_key(|service| {
            Reverse((service.hosts.contains(&host), service.paths.iter().map(|path| path.len()).max()))
        });
        found
    }

    /// The most specific preset for a path on a lower-case host.
    pub fn find(host: &str, path: &str) -> Option<&'static Self> {
        Self::for_host(host).into_iter().find(|service| service.covers(path))
    }

    fn lives_on(&self, host: &str) -> bool {
        self.hosts
            .iter()
            .any(|own| own.strip_prefix('*').map_or(*own == host, |domain| host.ends_with(domain)))
    }

    /// Whether a path on one of its hosts belongs to this service.
    pub fn covers(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|prefix| is_under(path, prefix))
    }

    /// Whether a request is a POST that only reads, and so is as safe to resend as a GET.
    pub fn is_read(&self, method: &Method, path: &str) -> bool {
        method == Method::POST && self.preset().reads.iter().any(|prefix| is_under(path, prefix))
    }

    /// The value of the `service` setting that selects it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What its owner calls it.
    pub fn title(&self) -> &str {
        &self.preset().title
    }

    /// The hosts for which it is chosen. `*.example.org` stands for every subdomain.
    pub fn hosts(&self) -> &'static [&'static str] {
        self.hosts
    }

    /// The path prefixes for which it is chosen. None means the whole host.
    pub fn paths(&self) -> &'static [&'static str] {
        self.paths
    }

    /// Where its facts come from.
    pub fn sources(&self) -> &[String] {
        &self.preset().sources
    }

    /// Its defaults, under the keys that users write.
    pub fn settings(&self) -> &toml::Table {
        &self.preset().settings
    }

    /// Its file, comments and all.
    pub fn text(&self) -> &'static str {
        self.text
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.preset().rules
    }

    fn preset(&self) -> &Preset {
        self.preset.get_or_init(|| {
            let mut preset: Preset = toml::from_str(self.text).expect("a test parses every built-in preset");
            if let Some(base) = preset.extends.as_deref().and_then(Self::named).map(Self::preset) {
                preset.reads.extend_from_slice(&base.reads);
                preset.rules.extend_from_slice(&base.rules);
                preset.settings = base.settings.clone().into_iter().chain(preset.settings).collect();
            }
            preset
        })
    }
}

/// Compares whole segments, so that `/rest/pug` does not take in `/rest/pug_view`.
fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Service {}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.name).finish()
    }
}
