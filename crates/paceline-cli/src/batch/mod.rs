//! `paceline batch`: a file of rows in, a result for each out.
//!
//! ```text
//! input ─ request ─▶ plan ─ results of earlier runs ─▶ backlog ─▶ run ─▶ results ─▶ output, summary, report
//! ```

mod backlog;
mod cautions;
mod dry_run;
pub mod fuzzing;
mod input;
mod json;
mod output;
mod plan;
mod progress;
mod report;
mod request;
mod results;
mod run;
mod select;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use paceline::settings::{Config, Options};
use paceline::{Client, ClientBuilder};
use parking_lot::Mutex;

use self::input::InputFlags;
use self::output::Spreadsheet;
use self::plan::Plan;
pub(crate) use self::request::mask_url;
use self::request::{Recipe, RequestFlags};
use self::results::{Files, Journal, Results, Retry, Survey};
use self::run::{Fetcher, Job, PageFlags};
use self::select::Select;
use self::summary::{Summary, counted};
use crate::exit::{self, Exit};
use crate::flags::SettingFlags;
use crate::logging;
use crate::signals::catch_interrupts;

const MAX_BACKOFF: &str = "1h";

/// Many bodies are in memory at once, and each ends up in one line of the results.
const MAX_BODY: &str = "128MiB";

/// Make a request for each row of a file, and write a result for each. Run it again to resume
#[derive(clap::Args)]
#[command(after_help = "Example:
  paceline batch names.xlsx --url 'https://api.example.org/compound/{name}' \\
      --select weight=/properties/weight --rate 5/s --output weights.csv

Exit status: 0 every row is ok or absent; 1 some failed; 2 bad usage or input; 3 rows are left to do; 130 interrupted")]
#[command(mut_arg("max_backoff", |flag| {
    flag.help(format!("Longest backoff, hold or outage to sit out; past it, a host is given up [default: {MAX_BACKOFF}]"))
}))]
#[command(mut_arg("max_body", |flag| {
    flag.help(format!("Largest body to hold in memory or to decompress [default: {MAX_BODY}]"))
}))]
pub(crate) struct Args {
    /// A list, CSV, TSV, XLSX or JSON lines file, or - for standard input
    input: PathBuf,
    /// Where results go: .jsonl, .csv, .tsv or .xlsx
    #[arg(short, long, value_name = "FILE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Pick a field from each JSON body, such as weight=/items/0/weight
    #[arg(long, value_name = "NAME=POINTER")]
    select: Vec<Select>,
    /// Stream each body to a file in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["select", "paginate"])]
    save_dir: Option<PathBuf>,
    /// Write a page that shows how the run went
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Show the first requests, their number and the expected duration, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// A POST or PATCH is safe to send twice, so retry and resume it like a GET
    #[arg(long)]
    idempotent: bool,
    /// Record each 401 and 403 as its row's failure, instead of giving up a host that answers nothing else
    #[arg(long)]
    record_denied: bool,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    reading: InputFlags,
    #[command(flatten)]
    pages: PageFlags,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    settings: SettingFlags,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    let config = args.settings.config()?;
    run_with(&args, config)
}

/// Runs a batch under `config`, in place of the settings in `args`.
pub(crate) fn run_with(args: &Args, config: Config) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(async {
        let client = client(config)?;
        let sheet = args.output.as_deref().map(Spreadsheet::for_path).transpose()?.flatten();
        let files = args.output.as_deref().map(|output| Files::new(output, sheet.is_some())).transpose()?;
        check_paths(args)?;
        let mut plan = plan(args)?;
        match files {
            Some(files) if !args.dry_run => carry_out(args, plan, client, &files, sheet).await,
            files => {
                let survey = Survey::preview(files.as_ref(), &plan, args.retry)?;
                dry_run::show(&mut io::stdout().lock(), &mut plan, &survey, &client).map(|()| Exit::Done)
            }
        }
    });
    // A name lookup that hangs must not keep the command from ending.
    runtime.shutdown_background();
    exit
}

fn client(config: Config) -> Result<Client> {
    let mut defaults = Options::default();
    defaults.set("max_backoff", MAX_BACKOFF)?;
    defaults.set("max_body", MAX_BODY)?;
    Ok(ClientBuilder::from_config(config.with_defaults(defaults)).persistent(true).build()?)
}

fn check_paths(args: &Args) -> Result<()> {
    let named = [
        ("the input", Some(&args.input)),
        ("--output", args.output.as_ref()),
        ("--report", args.report.as_ref()),
    ];
    for (at, (role, path)) in named.iter().enumerate() {
        for (other_role, other) in &named[..at] {
            let same = path.zip(*other).is_some_and(|(a, b)| {
                a == b || (a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false))
            });
            ensure!(!same, "{role} and {other_role} are the same file");
        }
    }
    args.report.as_deref().map_or(Ok(()), report::check_path)
}

fn plan(args: &Args) -> Result<Plan> {
    for (at, Select { name, .. }) in args.select.iter().enumerate() {
        ensure!(args.select[..at].iter().all(|other| other.name != *name), "--select names {name:?} twice");
    }
    let recipe = Recipe::new(&args.request, &|name| env::var(name).ok())?;
    let table = input::read_path(&args.input, &args.reading, &recipe.wanted())?;
    if table.rows_above_header > 0 && !logging::is_quiet() {
        logging::line(&format!("Passed over {} above the header.", counted(table.rows_above_header, "row")));
    }
    let manner = if args.save_dir.is_some() { "saved".into() } else { args.pages.identity() };
    Plan::new(table, recipe, args.select.clone(), &manner)
}

async fn carry_out(
    args: &Args,
    mut plan: Plan,
    client: Client,
    files: &Files,
    sheet: Option<Spreadsheet>,
) -> Result<Exit> {
    let journal = Journal::open(files)?;
    if let Some(sheet) = sheet {
        sheet.check(files, &journal, &plan)?;
    }
    let mut results = Results::open(files, &mut plan, args.retry)?;
    if results.set_aside > 0 {
        logging::line(&format!(
            "Moved {} to {}: no row makes those requests now. They will be used again if one does.",
            counted(results.set_aside, "earlier result"),
            files.spare.display(),
        ));
    }
    if let Some(folder) = &args.save_dir {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    // Each connection is an open file, and the usual allowance of them is small. With fewer, the run still works.
    let _ = rlimit::increase_nofile_limit(u64::MAX);

    let (journal, interrupted, done_before) =
        (Arc::new(Mutex::new(journal)), catch_interrupts()?, results.done());
    let secrets = plan.recipe.secrets.clone();
    let fetcher = Fetcher { client, secrets, pages: args.pages.clone(), idempotent: args.idempotent };
    let mut record = run::run(Job {
        plan: &mut plan,
        results: &mut results,
        journal: journal.clone(),
        fetcher: &fetcher,
        save_dir: args.save_dir.as_deref(),
        record_denied: args.record_denied,
        interrupted: interrupted.clone(),
    })
    .await;

    let mut note = None;
    if let (Some(sheet), None) = (sheet, &record.fault) {
        match sheet.export(files, &mut journal.lock(), &mut plan, &results, args.save_dir.is_some()) {
            Ok(told) => note = told,
            Err(error) => record.fault = Some(error),
        }
    }
    let cautions = [
        cautions::no_second_page(&args.pages, &plan, &results)?,
        cautions::missing_files(args.save_dir.as_deref(), files, &plan, &results)?,
        note,
    ];
    let mut summary = Summary::new(&plan, &results, done_before, record, interrupted.load(Relaxed))?;
    if let Some(Err(error)) = args.report.as_deref().map(|path| report::write(path, &summary, &args.input)) {
        summary.record.fault.get_or_insert(error);
    }
    if let Some(fault) = &summary.record.fault {
        exit::after(fault, Exit::Unfinished);
    }
    let unasked = if logging::is_quiet() { 2 } else { 0 };
    summary
        .lines(files)
        .iter()
        .skip(unasked)
        .chain(cautions.iter().flatten())
        .for_each(|line| logging::line(line));
    Ok(summary.exit())
}

/// In lower case.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
