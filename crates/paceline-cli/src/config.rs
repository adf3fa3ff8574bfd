//! `paceline config`.

use std::io::{self, Write};

use anyhow::Context;
use paceline::settings::{Config, Explained};
use paceline_core::service::Service;
use serde_json::json;
use url::Url;

use crate::exit::Exit;
use crate::flags::SettingFlags;

/// A longer value, such as a path, pushes its own source along and no other.
const WIDEST_VALUE: usize = 32;

/// Show each setting's value, and where it came from
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show the settings for this URL or host, with its sections and its preset
    url: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let config = args.settings.config()?;
    let values = match args.url.as_deref().map(read_url).transpose()? {
        Some(url) => {
            let host = url.host_str().unwrap_or_default().trim_end_matches('.');
            let preset = Service::find(host, url.path());
            config.explain(Some((host, url.port())), preset)
        }
        None => config.explain(None, None),
    };
    let text = if args.json { as_json(&config, &values) } else { as_table(&config, &values) };
    writeln!(io::stdout(), "{text}")?;
    Ok(Exit::Done)
}

pub(crate) fn read_url(text: &str) -> anyhow::Result<Url> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    whole.parse().context("give a URL or a host, such as api.example.org")
}

fn as_json(config: &Config, values: &[Explained]) -> String {
    let describe =
        |one: &Explained| (one.name.into(), json!({"value": one.value, "source": one.source.to_string()}));
    let settings: serde_json::Map<_, _> = values.iter().map(describe).collect();
    let file = config.file().map(|path| path.to_string_lossy());
    format!("{:#}", json!({"file": file, "profile": config.profile(), "settings": settings}))
}

fn as_table(config: &Config, values: &[Explained]) -> String {
    let file = config.file().map_or("none".into(), |path| path.to_string_lossy());
    let mut table = format!("file: {file}\nprofile: {}\n", config.profile().unwrap_or("default"));
    let names = values.iter().map(|one| one.name.len()).max().unwrap_or(0);
    let width = values.iter().map(|one| one.value.to_string().len().min(WIDEST_VALUE)).max().unwrap_or(0);
    for Explained { name, value, source } in values {
        table += &format!("\n{name:names$}  {:width$}  {source}", value.to_string());
    }
    table
}
