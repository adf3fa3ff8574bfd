//! `paceline demo`: a real batch against the built-in server.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures_util::StreamExt;
use paceline::settings::{Config, Options};
use paceline_mock::{Answer, Arrival, Limit, Server};
use serde_json::json;

use crate::batch;
use crate::exit::Exit;

/// Requests a second that the server allows.
const LIMIT: u64 = 20;
const PATH: &str = "/rest/pug/compound/name/{name}/property/MolecularWeight/JSON";
const SELECT: &str = "weight=/PropertyTable/Properties/0/MolecularWeight";
/// Requests that the unpaced client has open at once, as a pool of threads would.
const UNPACED_WORKERS: usize = 16;

/// The straight-chain alkanes, from five carbon atoms up.
const CHAINS: [&str; 16] = [
    "pentane",
    "hexane",
    "heptane",
    "octane",
    "nonane",
    "decane",
    "undecane",
    "dodecane",
    "tridecane",
    "tetradecane",
    "pentadecane",
    "hexadecane",
    "heptadecane",
    "octadecane",
    "nonadecane",
    "icosane",
];
/// Each halogen's prefix and atomic weight.
const HALOGENS: [(&str, f64); 4] =
    [("fluoro", 18.998), ("chloro", 35.45), ("bromo", 79.904), ("iodo", 126.904)];
const CARBON: f64 = 12.011;
const HYDROGEN: f64 = 1.008;

/// Look up a sheet of chemical names on a built-in rate-limited server, with Paceline and without
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep the sheet, the results and a report page in this folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<std::path::PathBuf>,
}

#[derive(Parser)]
struct BatchCommand {
    #[command(flatten)]
    args: batch::Args,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let (scratch, mut out) = (tempfile::tempdir()?, io::stdout());
    let folder = scratch.path();
    let names: Vec<String> = compounds().map(|(name, _)| name).chain(["unobtainium".into()]).collect();
    let rows: String =
        names.iter().enumerate().map(|(at, name)| format!("{:03},\"{name}\"\n", at + 1)).collect();
    fs::write(folder.join("names.csv"), format!("Sample,Name\n{rows}"))?;

    let server = start_server()?;
    let (url, rate) = (server.url(PATH), format!("{LIMIT}/s"));
    writeln!(
        out,
        "A local server, shaped like PubChem, allows {LIMIT} requests in any second. Looking up {} names:\n",
        names.len()
    )?;
    writeln!(
        out,
        "  paceline batch names.csv --output weights.csv --rate {rate} \\\n    --url '{url}' \\\n    --select {SELECT}\n"
    )?;
    let exit = run_batch(folder, &url, &rate)?;
    let weights = fs::read_to_string(folder.join("weights.csv"))?;
    writeln!(out, "\nweights.csv:\n")?;
    weights
        .lines()
        .take(4)
        .chain(["..."])
        .chain(weights.lines().last())
        .try_for_each(|line| writeln!(out, "  {line}"))?;
    if exit != Exit::Done {
        return Ok(exit);
    }

    let unpaced = start_server()?;
    run_unpaced(&unpaced, &names)?;
    writeln!(out, "\n{:<26}{:>10}{:>10}", "What the server saw", "Paceline", "unpaced")?;
    for ((name, paced), (_, unpaced)) in observe(&server).into_iter().zip(observe(&unpaced)) {
        writeln!(out, "  {name:<24}{paced:>10}{unpaced:>10}")?;
    }
    if let Some(keep) = &args.keep {
        keep_files(folder, keep)?;
        writeln!(out, "\nnames.csv, weights.csv and report.html are in {}", keep.display())?;
    }
    Ok(exit)
}

/// Dihalogenated alkanes, such as `1,2-dichloropentane`, and their molecular weights.
fn compounds() -> impl Iterator<Item = (String, f64)> {
    let skeletons = (2..=4).flat_map(|place| CHAINS.into_iter().zip(5..).map(move |chain| (place, chain)));
    skeletons.flat_map(|(place, (chain, carbons))| {
        let weight = f64::from(carbons) * (CARBON + 2.0 * HYDROGEN);
        HALOGENS.map(|(halogen, mass)| (format!("1,{place}-di{halogen}{chain}"), weight + 2.0 * mass))
    })
}

fn start_server() -> io::Result<Server> {
    let latency = [20, 80].map(Duration::from_millis);
    Server::builder()
        .limit(Limit::per_second(LIMIT))
        .latency_between(latency[0], latency[1])
        .handler(look_up)
        .try_start()
}

fn look_up(arrival: &Arrival) -> Answer {
    let asked = percent_encoding::percent_decode_str(arrival.path().split('/').nth(5).unwrap_or_default());
    let asked = asked.decode_utf8_lossy();
    match compounds().find(|(name, _)| *name == asked) {
        Some((_, weight)) => Answer::json(
            &json!({ "PropertyTable": { "Properties": [{ "MolecularWeight": format!("{weight:.2}") }] } }),
        ),
        None => Answer::json(&json!({ "Fault": { "Code": "PUGREST.NotFound" } })).with_status(404),
    }
}

/// Leaves out the user's settings, proxies and budgets, so that the demo neither depends on them nor touches them.
fn isolated(rate: &str) -> Result<Config> {
    let config = Config::load_from(Options::default(), [("PACELINE_CONFIG", "none")])?;
    Ok(config.with("share", "client")?.with("rate", rate)?)
}

fn run_batch(folder: &Path, url: &str, rate: &str) -> Result<Exit> {
    let [input, output, report] =
        ["names.csv", "weights.csv", "report.html"].map(|name| folder.join(name).into());
    let mut line: Vec<OsString> = ["batch", "--url", url, "--select", SELECT].map(Into::into).into();
    line.extend([input, "--output".into(), output, "--report".into(), report]);
    batch::run_with(&BatchCommand::try_parse_from(line)?.args, isolated(rate)?)
}

/// Asks for each name once, as fast as the replies come.
fn run_unpaced(server: &Server, names: &[String]) -> Result<()> {
    let config = isolated("off")?.with("adaptive", false)?.with("max_retries", 0)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client: paceline::Client = paceline::ClientBuilder::from_config(config).build()?;
        let ask =
            async |name: &String| drop(client.get(server.url(&PATH.replace("{name}", name))).send().await);
        futures_util::stream::iter(names).for_each_concurrent(UNPACED_WORKERS, ask).await;
        Ok(())
    })
}

fn observe(server: &Server) -> [(&'static str, String); 5] {
    [
        ("requests", server.count().to_string()),
        ("answered", (server.count() - server.refused()).to_string()),
        ("refused with 429", server.refused().to_string()),
        ("most in any second", server.most_in_any(Duration::from_secs(1)).to_string()),
        ("first to last", format!("{:.1}s", server.span().as_secs_f64())),
    ]
}

fn keep_files(from: &Path, to: &Path) -> Result<()> {
    use anyhow::Context;
    fs::create_dir_all(to)?;
    for name in ["names.csv", "weights.csv", "report.html"] {
        let path = to.join(name);
        let mut copy =
            fs::File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        io::copy(&mut fs::File::open(from.join(name))?, &mut copy)?;
    }
    Ok(())
}
