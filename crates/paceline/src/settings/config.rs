//! The layers of settings, and which of them wins.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use paceline_core::rate::Pace;
use paceline_core::service::Service;

use super::environment::{Environment, variable_for};
use super::file::{DEFAULT_PROFILE, File};
use super::{DEFINITIONS, NetworkVariables, Options, Settings, SettingsError, Value};

/// Every layer of settings, read once and checked. Cheap to clone.
///
/// Highest first: arguments, the environment, `[PROFILE.hosts."name"]`, `[default.hosts."name"]`,
/// `[PROFILE]`, `[default]`, the preset, the defaults.
#[derive(Clone)]
pub struct Config {
    arguments: Arc<Options>,
    defaults: Arc<Options>,
    surroundings: Arc<Surroundings>,
}

struct Surroundings {
    variables: Options,
    network: Arc<NetworkVariables>,
    file: Option<File>,
    profile: Option<String>,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A builder method, keyword or flag.
    Argument,
    /// The environment variable of this name.
    Variable(String),
    /// The section of the settings file with this heading.
    File(String),
    /// The preset of this name.
    Preset(String),
    /// Nothing set it.
    Default,
}

/// One setting's value, with secrets hidden, and where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Explained {
    /// The setting.
    pub name: &'static str,
    /// Its value, in its usual spelling.
    pub value: Value,
    /// The layer that won.
    pub source: Source,
}

#[derive(Clone, Copy)]
enum Layer<'a> {
    Arguments,
    Variables,
    File(&'a str),
    Preset(&'static Service),
    Defaults,
}

impl Config {
    /// Reads the environment and the settings file, and puts `arguments` above them.
    ///
    /// Fails if any value in any layer is unknown or unreadable, or if a named file or profile is missing.
    pub fn load(arguments: Options) -> Result<Self, SettingsError> {
        Self::load_from(arguments, std::env::vars_os())
    }

    /// As [`load`](Self::load), with these variables in place of the process's environment.
    pub fn load_from(
        arguments: Options,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self, SettingsError> {
        let environment =
            Environment::new(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        let variables = environment.options()?;
        let profile = (arguments.get("profile").or(variables.get("profile")))
            .filter(|name| !name.is_none() && !name.is_word(DEFAULT_PROFILE))
            .map(|name| name.to_string().trim().to_owned());
        let path = (arguments.config_file().or(variables.config_file()))
            .unwrap_or_else(|| environment.default_file().filter(|path| path.exists()));
        let file = path.map(|path| File::read(path, profile.as_deref())).transpose()?;
        if let (Some(name), None) = (&profile, &file) {
            return Err(SettingsError::new(format!(
                "profile {name} was asked for, but there is no settings file"
            )));
        }
        let surroundings = Surroundings { variables, network: environment.network().into(), file, profile };
        Self { arguments: arguments.into(), defaults: Arc::default(), surroundings: surroundings.into() }
            .checked()
    }

    /// The same, with one argument changed. The environment and the file are not read again.
    pub fn with(&self, name: &str, value: impl Into<Value>) -> Result<Self, SettingsError> {
        let mut change = Options::default();
        change.set(name, value)?;
        self.with_all(&change)
    }

    /// As [`with`](Self::with), for several arguments that are checked together.
    pub fn with_all(&self, changes: &Options) -> Result<Self, SettingsError> {
        let mut changed = self.clone();
        for (name, value) in changes.iter() {
            if matches!(name, "config" | "profile") {
                return Err(SettingsError::new(format!("{name} cannot be changed once settings are loaded")));
            }
            Arc::make_mut(&mut changed.arguments).set(name, value)?;
        }
        changed.checked()
    }

    /// Replaces some of the built-in defaults. Every other layer still wins over them.
    #[must_use]
    pub fn with_defaults(self, defaults: Options) -> Self {
        Self { defaults: defaults.into(), ..self }
    }

    fn checked(self) -> Result<Self, SettingsError> {
        self.general().check().map(|()| self)
    }

    /// The top layer.
    pub fn arguments(&self) -> &Options {
        &self.arguments
    }

    /// The settings file that was read.
    pub fn file(&self) -> Option<&Path> {
        self.surroundings.file.as_ref().map(|file| &*file.path)
    }

    /// The profile in use, unless it is the default one.
    pub fn profile(&self) -> Option<&str> {
        self.surroundings.profile.as_deref()
    }

    /// A part of the file that is not a setting, such as `routes`: the profile's, else `[default]`'s.
    pub fn section(&self, name: &str) -> Option<&toml::Value> {
        self.surroundings.file.as_ref()?.profiles.iter().find_map(|profile| profile.others.get(name))
    }

    /// The settings that apply whatever the host.
    pub fn general(&self) -> Settings {
        self.resolve(None, None, |_, _| {})
    }

    /// The settings for a host, given in ASCII as a URL has it. `port` is `None` for the scheme's own.
    ///
    /// `preset` is the one found from the URL. The `service` setting replaces it or turns it off.
    pub fn for_host(&self, host: &str, port: Option<u16>, preset: Option<&'static Service>) -> Settings {
        self.resolve(Some((host, port)), preset, |_, _| {})
    }

    /// Each value and its source: as [`for_host`](Self::for_host), or [`general`](Self::general) with no host.
    pub fn explain(
        &self,
        host: Option<(&str, Option<u16>)>,
        preset: Option<&'static Service>,
    ) -> Vec<Explained> {
        let mut sources = std::collections::HashMap::new();
        let settings = self.resolve(host, preset, |name, layer| {
            let source = match layer {
                Layer::Arguments => Source::Argument,
                Layer::Variables => Source::Variable(variable_for(name)),
                Layer::File(heading) => Source::File(heading.to_owned()),
                Layer::Preset(service) => Source::Preset(service.name().to_owned()),
                Layer::Defaults => Source::Default,
            };
            sources.insert(name, source);
        });
        let explain = |definition: &super::Definition| Explained {
            name: definition.name,
            value: (definition.show)(&settings),
            source: sources.remove(definition.name).unwrap_or(Source::Default),
        };
        DEFINITIONS.iter().map(explain).collect()
    }

    /// What the user has set, highest first.
    fn layers(&self, host: Option<(&str, Option<u16>)>) -> Vec<(Layer<'_>, &Options)> {
        let profiles = self.surroundings.file.iter().flat_map(|file| &file.profiles);
        let for_host = profiles
            .clone()
            .flat_map(|profile| host.into_iter().flat_map(|(host, port)| profile.for_host(host, port)));
        let sections = for_host.chain(profiles.map(|profile| &profile.general));
        [(Layer::Arguments, &*self.arguments), (Layer::Variables, &self.surroundings.variables)]
            .into_iter()
            .chain(sections.map(|section| (Layer::File(&section.heading), &section.options)))
            .collect()
    }

    /// Tells `won` the layer that each value comes from; a later word on a name replaces an earlier one.
    fn resolve(
        &self,
        host: Option<(&str, Option<u16>)>,
        found: Option<&'static Service>,
        mut won: impl FnMut(&'static str, Layer<'_>),
    ) -> Settings {
        let mut settings = Settings { network: self.surroundings.network.clone(), ..Settings::default() };
        let layers = self.layers(host);
        let set_by_user = |name: &str| layers.iter().find_map(|(_, options)| options.get(name));
        for (layer, options) in layers.iter().chain([&(Layer::Defaults, &*self.defaults)]).rev() {
            for (name, _) in options.iter() {
                options.assign(name, &mut settings);
                won(name, *layer);
            }
        }
        if set_by_user("service").is_none_or(|service| service.is_word("auto")) {
            settings.service = found;
            found.inspect(|service| won("service", Layer::Preset(service)));
        }
        let Some(service) = settings.service else { return settings };
        let own_rate = set_by_user("rate").is_some() && settings.rate != Pace::Auto;
        let preset = preset_options(service);
        for (name, _) in preset.iter() {
            let applies = match name {
                "rate" => !own_rate,
                // A preset's burst goes with its rate. On top of the user's rate it would exceed that rate.
                "burst" if own_rate => false,
                _ => set_by_user(name).is_none(),
            };
            if applies {
                preset.assign(name, &mut settings);
                won(name, Layer::Preset(service));
            }
        }
        settings
    }
}

fn preset_options(service: &Service) -> Options {
    let mut options = Options::default();
    for (name, value) in service.settings() {
        options.set(name, value.clone()).expect("presets are built in, and a test reads each one");
    }
    options
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("arguments", &self.arguments)
            .field("variables", &self.surroundings.variables)
            .field("file", &self.file())
            .field("profile", &self.profile())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument => f.write_str("argument"),
            Self::Variable(place) | Self::File(place) => f.write_str(place),
            Self::Preset(name) => write!(f, "preset {name}"),
            Self::Default => f.write_str("default"),
        }
    }
}
