//! `paceline status`, `hold`, `release` and `reset`.

mod sample;
mod table;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::ensure;
use paceline::Budgets;
use paceline_core::duration::{self, display};

use crate::exit::{self, Exit};
use crate::flags::SettingFlags;
use sample::Sample;

/// How long `status` watches a budget in use, to measure its rate.
const MEASURED_OVER: Duration = Duration::from_secs(1);

/// Show each shared budget: its limit, rate, requests in flight and any hold
#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// Show only this host, URL or limiter
    host: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Keep watching, with a graph of the rate; q quits
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

/// Stop everyone who shares a host's budget for a while
#[derive(clap::Args)]
pub(crate) struct HoldArgs {
    /// A host, URL or limiter
    host: String,
    /// How long, such as 90s or 2h; max_hold at most
    #[arg(value_parser = duration::parse)]
    duration: Duration,
    #[command(flatten)]
    settings: SettingFlags,
}

// The budgets that `release` or `reset` is to change.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// A host, URL or limiter [default: every budget]
    host: Option<String>,
    #[command(flatten)]
    settings: SettingFlags,
}

pub(crate) fn status(args: StatusArgs) -> anyhow::Result<Exit> {
    let host = args.host.as_deref();
    ensure!(
        !args.watch || io::stdout().is_terminal(),
        "--watch needs a terminal; a script can repeat --json"
    );
    with_budgets(&args.settings, async |budgets| {
        let first = Sample::take(budgets, host).await?;
        if args.watch {
            return watch::run(first, async || Sample::take(budgets, host).await).await;
        }
        let rows = if first.is_busy() {
            tokio::time::sleep(MEASURED_OVER).await;
            Sample::take(budgets, host).await?.rows_since(&first)
        } else {
            first.rows_since(&first)
        };
        say(if args.json { table::json(&rows) } else { table::text(&rows) })
    })
}

pub(crate) fn hold(args: HoldArgs) -> anyhow::Result<Exit> {
    ensure!(!args.duration.is_zero(), "a hold must last longer than 0s; `paceline release` ends one");
    with_budgets(&args.settings, async |budgets| {
        let held = budgets.hold(&args.host, args.duration).await?;
        held.iter().filter(|budget| budget.credential.is_none()).try_for_each(|budget| {
            let left = budget.state.hold.map_or(Duration::ZERO, |(left, _)| left);
            say(format!("{} is on hold for {}", table::name(budget), display(left)))
        })
    })
}

pub(crate) fn release(target: Target) -> anyhow::Result<Exit> {
    with_budgets(&target.settings, async |budgets| {
        let found = budgets.release(target.host.as_deref()).await?;
        let held = found.iter().filter(|budget| budget.state.hold.is_some());
        let lines: Vec<_> = held.map(|budget| format!("released {}", table::name(budget))).collect();
        say_each(&lines, if found.is_empty() { table::NOTHING } else { "nothing was on hold" })
    })
}

pub(crate) fn reset(target: Target) -> anyhow::Result<Exit> {
    with_budgets(&target.settings, async |budgets| {
        let found = budgets.reset(target.host.as_deref()).await?;
        let lines: Vec<_> = found.iter().map(|budget| format!("reset {}", table::name(budget))).collect();
        say_each(&lines, table::NOTHING)
    })
}

fn with_budgets(
    settings: &SettingFlags,
    work: impl AsyncFnOnce(&Budgets) -> anyhow::Result<()>,
) -> anyhow::Result<Exit> {
    let budgets = Budgets::from_config(settings.config()?);
    match tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(work(&budgets)) {
        Err(error) if error.downcast_ref().is_some_and(paceline::Error::is_outage) => {
            Ok(exit::after(&error, Exit::Failed))
        }
        done => done.map(|()| Exit::Done),
    }
}

fn say(text: String) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn say_each(lines: &[String], otherwise: &str) -> anyhow::Result<()> {
    say(if lines.is_empty() { otherwise.into() } else { lines.join("\n") })
}
