//! `--dry-run`: what a run would send, and how long it would take.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use paceline::Client;
use paceline::redact::{MASK, is_credential};
use paceline_core::budget::Limits;
use paceline_core::rate::Pace;

use super::backlog::Backlog;
use super::input::Row;
use super::plan::Plan;
use super::request::{Call, View, mask_body};
use super::results::Survey;
use super::summary::{counted, grouped, rounded};
use crate::logging::one_line;

const SHOWN: usize = 5;
const LONGEST_BODY: usize = 400;

pub(super) fn show(out: &mut impl Write, plan: &mut Plan, survey: &Survey, client: &Client) -> Result<()> {
    let backlog = Backlog::new(plan, |index| survey.is_done(index));
    let mut row = Row::default();
    let mut shown: Vec<usize> = (0..plan.len()).filter(|&index| !survey.is_done(index)).take(SHOWN).collect();
    let last = shown.last().copied();
    // These are what the user can mend before the run.
    let invalid = backlog.invalid.iter().map(|&index| index as usize);
    shown.extend(invalid.filter(|&index| Some(index) > last).take(SHOWN));
    for index in shown {
        for line in describe(plan, index, &mut row)? {
            writeln!(out, "{}", one_line(&line))?;
        }
    }

    let done = (0..plan.len()).filter(|&index| survey.is_done(index)).count();
    let skipped = [
        (done, "already done"),
        (backlog.duplicates(), "the same as another"),
        (backlog.invalid.len(), "invalid"),
    ];
    let skipped = skipped.iter().filter(|(count, _)| *count > 0);
    let skipped: String = skipped.map(|(count, why)| format!(", {} {why}", grouped(*count))).collect();
    writeln!(
        out,
        "\n{}{skipped}: {} to send.",
        counted(plan.len(), "row"),
        counted(backlog.requests(), "request")
    )?;

    let (mut longest, mut all_known) = (Duration::ZERO, true);
    for (rank, places) in backlog.hosts.iter().enumerate() {
        let call = plan.call(backlog.row_at(places.start), View::Wire, &mut row)?.unwrap_or_default();
        let Ok(settings) = client.settings(call.url.as_str()) else { continue };
        let pace = match &settings.rate {
            Pace::Stated(_) => {
                let time = Limits::new(settings.rate.clone(), settings.burst)?.time_for(places.len() as u64);
                longest = longest.max(time);
                format!("at {}, about {}", settings.rate, rounded(time))
            }
            Pace::Auto => "at a rate that will be learned (give --rate if you know it)".into(),
            Pace::Off => "with no pacing".into(),
        };
        all_known &= matches!(settings.rate, Pace::Stated(_));
        if rank < SHOWN {
            writeln!(out, "  {}: {} {pace}", plan.recipe.secrets.scrub(call.host()), grouped(places.len()))?;
        }
    }
    if backlog.hosts.len() > SHOWN {
        writeln!(out, "  and {} more", counted(backlog.hosts.len() - SHOWN, "host"))?;
    }
    match (all_known, longest.is_zero()) {
        (true, _) => {
            write!(out, "Expected duration: {}, plus any retries, redirects and pages.", rounded(longest))?
        }
        (false, false) => write!(out, "Expected duration: at least {}.", rounded(longest))?,
        (false, true) => write!(out, "Expected duration: not known without a rate.")?,
    }
    Ok(writeln!(out, " Nothing was sent.")?)
}

fn describe(plan: &mut Plan, index: usize, row: &mut Row) -> Result<Vec<String>> {
    let call = match plan.call(index, View::Shown, row)? {
        Ok(call) => call,
        Err(fault) => return Ok(vec![format!("row {}: invalid: {fault:#}", index + 1)]),
    };
    let url = plan.recipe.shown_url(row).unwrap_or_default();
    let mut lines = vec![format!("row {}: {} {url}", index + 1, call.method)];
    // Made from the row as results show it, the headers and the body hold none of its secrets.
    let mut masked = Call::default();
    let _ = plan.recipe.fill(&plan.recipe.shown_row(row), View::Shown, &mut masked);
    for (name, value) in &masked.headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        lines.push(format!("    {name}: {}", if is_credential(name.as_str()) { MASK } else { &value }));
    }
    if !masked.body.is_empty() {
        let body = mask_body(&masked.body);
        let cut = body.floor_char_boundary(LONGEST_BODY);
        lines.push(format!("    {}{}", &body[..cut], if cut < body.len() { "…" } else { "" }));
    }
    Ok(lines)
}
