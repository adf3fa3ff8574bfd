//! A flag for every setting.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use paceline::settings::{Config, DEFINITIONS, Definition, Kind, Options, SettingsError, Value};

const HEADING: &str = "Settings (see --help for all; each is also PACELINE_NAME and a key in paceline.toml)";

/// The settings that `-h` shows.
const EVERYDAY: [&str; 7] = ["rate", "burst", "concurrency", "share", "service", "timeout", "max_retries"];

/// The settings given as flags. Flatten it into a subcommand's arguments.
#[derive(Clone, Default)]
pub(crate) struct SettingFlags(Vec<(&'static str, Value)>);

impl SettingFlags {
    /// The flags as a layer of settings.
    pub(crate) fn options(&self) -> Result<Options, SettingsError> {
        let mut options = Options::default();
        self.0.iter().try_for_each(|(name, value)| options.add(name, value))?;
        Ok(options)
    }

    /// The flags, above the environment and the settings file.
    pub(crate) fn config(&self) -> Result<Config, SettingsError> {
        Config::load(self.options()?)
    }
}

fn long(name: &str) -> String {
    name.replace('_', "-")
}

fn negation(name: &str) -> String {
    format!("no-{}", long(name))
}

/// Values are left for `Options` to check: clap's errors would repeat a password.
fn flag(name: &'static str, value_name: &'static str, help: String) -> Arg {
    Arg::new(name)
        .long(long(name))
        .value_name(value_name)
        .value_parser(value_parser!(OsString))
        .allow_negative_numbers(true)
        .help(help)
        .help_heading(HEADING)
}

fn flags_for(setting: &Definition) -> Vec<Arg> {
    let Definition { name, kind, .. } = *setting;
    let value_name = match kind {
        Kind::Bool => "BOOL",
        Kind::Count => "N",
        Kind::Duration => "DURATION",
        Kind::Size => "SIZE",
        Kind::Rate => "RATE",
        Kind::Path => "PATH",
        Kind::Rule => "TOML",
        Kind::Text => "TEXT",
    };
    let help = format!("{} [default: {}]", setting.help.trim_end_matches('.'), setting.default);
    let flag = flag(name, value_name, help)
        .action(if setting.is_list { ArgAction::Append } else { ArgAction::Set })
        .hide_short_help(!EVERYDAY.contains(&name));
    match kind {
        Kind::Bool => vec![
            flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
            Arg::new(negation(name))
                .long(negation(name))
                .action(ArgAction::SetTrue)
                .overrides_with(name)
                .hide(true),
        ],
        Kind::Path => vec![flag.value_hint(ValueHint::AnyPath)],
        _ => vec![flag],
    }
}

/// Turns `--verify false` into `--verify=false`. clap needs the `=`, or `--cookies URL` would swallow the URL.
pub(crate) fn attach_booleans(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let booleans = DEFINITIONS.iter().filter(|setting| setting.kind == Kind::Bool);
    let booleans: Vec<OsString> =
        booleans.map(|setting| format!("--{}", long(setting.name)).into()).collect();
    let mut attached: Vec<OsString> = Vec::new();
    for arg in args {
        match attached.last_mut() {
            Some(flag)
                if booleans.contains(flag)
                    && ["true", "false"].iter().any(|word| arg.eq_ignore_ascii_case(word)) =>
            {
                flag.push("=");
                flag.push(arg);
            }
            _ => attached.push(arg),
        }
    }
    attached
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        let config = "The settings file, or none [default: paceline.toml in your configuration folder]";
        command
            .args(DEFINITIONS.iter().flat_map(flags_for))
            .arg(flag("config", "FILE", config.into()).value_hint(ValueHint::FilePath))
            .arg(flag(
                "profile",
                "NAME",
                "The section of the settings file to apply on top of [default]".into(),
            ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for name in Options::names() {
            self.0.extend(
                matches.get_many::<OsString>(name).into_iter().flatten().map(|value| (name, value.into())),
            );
        }
        let booleans = DEFINITIONS.iter().filter(|setting| setting.kind == Kind::Bool);
        let negated = booleans.filter(|setting| matches.get_flag(&negation(setting.name)));
        self.0.extend(negated.map(|setting| (setting.name, false.into())));
        Ok(())
    }
}
