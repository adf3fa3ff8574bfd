//! `paceline services`.

use std::io::{self, Write};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use paceline_core::service::Service;
use serde_json::{Value, json};

use crate::exit::Exit;

/// List the presets, or show the limits, rules and sources of one
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The preset to show
    #[arg(
        ignore_case = true,
        hide_possible_values = true,
        value_parser = PossibleValuesParser::new(Service::names()).try_map(|name| Service::named(&name).ok_or("no such preset")),
    )]
    name: Option<&'static Service>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let text = match (args.name, args.json) {
        (Some(service), true) => format!("{:#}", as_json(service)),
        (Some(service), false) => service.text().trim_end().to_owned(),
        (None, true) => format!("{:#}", Service::all().iter().map(as_json).collect::<Value>()),
        (None, false) => as_table(),
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(Exit::Done)
}

fn as_json(service: &Service) -> Value {
    json!({
        "name": service.name(),
        "title": service.title(),
        "hosts": service.hosts(),
        "paths": service.paths(),
        "settings": service.settings(),
        "sources": service.sources(),
    })
}

fn as_table() -> String {
    let heading = ["NAME", "RATE", "CHOSEN FOR"].map(String::from);
    let row = |service: &Service| [service.name().to_owned(), rate(service), chosen_for(service)];
    let rows: Vec<_> = [heading].into_iter().chain(Service::all().iter().map(row)).collect();
    let [names, rates] = [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let lines = rows.iter().map(|[name, rate, hosts]| format!("{name:names$}  {rate:rates$}  {hosts}"));
    lines.collect::<Vec<_>>().join("\n")
}

fn rate(service: &Service) -> String {
    let Some(rate) = service.settings().get("rate") else { return "auto".into() };
    let rates = rate.as_array().map_or(std::slice::from_ref(rate), Vec::as_slice);
    rates.iter().filter_map(|rate| rate.as_str()).collect::<Vec<_>>().join(", ")
}

fn chosen_for(service: &Service) -> String {
    match service.hosts() {
        [] => format!("--service {}", service.name()),
        [host] => format!("{host}{}", service.paths().join(", ")),
        [first, second] => format!("{first}, {second}"),
        [first, rest @ ..] => format!("{first} and {} more", rest.len()),
    }
}
