//! What a run came to: its counts, its failures by cause, and its exit status.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::time::Duration;

use anyhow::Result;
use paceline_core::duration;

use super::json::Members;
use super::plan::Plan;
use super::results::{self, Files, Outcome, Results};
use super::run::Record;
use crate::exit::Exit;
use crate::logging;

/// Causes that are told apart. Errors that each differ would otherwise fill memory.
const MOST_CAUSES: usize = 200;
const EXAMPLE_ROWS: usize = 5;
/// Causes and hosts that are listed on the terminal.
const MOST_LISTED: usize = 5;

/// Rows that failed in the same way.
pub(crate) struct Cause {
    pub(crate) outcome: Outcome,
    /// The first such row's error.
    pub(crate) error: String,
    pub(crate) count: usize,
    /// The first few, counted from 1.
    pub(crate) rows: Vec<usize>,
}

impl Cause {
    /// Such as `rows 3, 8, …`.
    pub(crate) fn examples(&self) -> String {
        let numbers: Vec<String> = self.rows.iter().map(usize::to_string).collect();
        let more = if self.count > self.rows.len() { ", …" } else { "" };
        format!("row{} {}{more}", if self.count == 1 { "" } else { "s" }, numbers.join(", "))
    }
}

pub(crate) struct Summary {
    pub(crate) total: usize,
    pub(crate) counts: BTreeMap<Outcome, usize>,
    pub(crate) left: usize,
    pub(crate) done_before: usize,
    /// The commonest first.
    pub(crate) causes: Vec<Cause>,
    /// Signs of a typing mistake, which fail the run.
    pub(crate) mistakes: Vec<String>,
    pub(crate) record: Record,
    pub(crate) interrupted: bool,
}

impl Summary {
    pub(crate) fn new(
        plan: &Plan,
        results: &Results,
        done_before: usize,
        record: Record,
        interrupted: bool,
    ) -> Result<Self> {
        Ok(Self {
            total: plan.len(),
            counts: results.counts().clone(),
            left: plan.len() - results.done(),
            done_before,
            causes: causes(plan, results)?,
            mistakes: mistakes(plan, results)?,
            record,
            interrupted,
        })
    }

    pub(crate) fn exit(&self) -> Exit {
        if self.interrupted && self.left > 0 {
            Exit::Interrupted
        } else if self.left > 0 || self.record.fault.is_some() {
            Exit::Unfinished
        } else if self.causes.is_empty() && self.mistakes.is_empty() {
            Exit::Done
        } else {
            Exit::Failed
        }
    }

    /// The lines for a terminal. The first two are left out by `--quiet`.
    pub(crate) fn lines(&self, files: &Files) -> Vec<String> {
        let mut lines = vec![self.headline(), self.effort(files)];
        for cause in self.causes.iter().take(MOST_LISTED) {
            let Cause { count, outcome, error, .. } = cause;
            lines.push(format!("  {} {}: {error} ({})", grouped(*count), outcome.name(), cause.examples()));
        }
        lines.extend(and_more(self.causes.len(), "causes"));
        lines.extend(self.given_up().take(MOST_LISTED));
        lines.extend(and_more(self.record.given_up.len(), "hosts"));
        lines.extend(self.mistakes.iter().cloned());
        if self.record.truncated > 0 {
            lines.push(format!("{} had more pages than --max-pages.", counted(self.record.truncated, "row")));
        }
        if self.left > 0 {
            lines.push("Run the same command again to go on.".into());
        } else if self
            .causes
            .iter()
            .any(|cause| !matches!(cause.outcome, Outcome::Invalid | Outcome::Unknown))
        {
            lines.push("Add --retry-failed to send only the failed rows again.".into());
        }
        if self.counts.contains_key(&Outcome::Unknown) {
            lines.push(
                "Check the unknown_outcome rows with the service. --retry-unknown sends them all again."
                    .into(),
            );
        }
        lines.iter().map(|line| logging::one_line(line)).collect()
    }

    pub(crate) fn given_up(&self) -> impl Iterator<Item = String> {
        self.record.given_up.iter().map(|(host, reason)| format!("Gave up on {host}: {reason}."))
    }

    fn headline(&self) -> String {
        let counts =
            self.counts.iter().map(|(outcome, count)| format!("{} {}", grouped(*count), outcome.name()));
        let left = (self.left > 0).then(|| format!("{} left to do", grouped(self.left)));
        format!("{}: {}.", counted(self.total, "row"), counts.chain(left).collect::<Vec<_>>().join(", "))
    }

    fn effort(&self, files: &Files) -> String {
        let timeline = &self.record.timeline;
        let mut line = format!("{} in {}", counted(timeline.sent, "request"), rounded(timeline.length));
        if timeline.throttled > 0 {
            let _ = write!(line, ", {} throttled", grouped(timeline.throttled));
        }
        if self.done_before > 0 {
            let (before, kept_in) = (counted(self.done_before, "row"), files.results.display());
            let _ = write!(line, "; {before} done earlier (delete {kept_in} to start afresh)");
        }
        format!("{line}. Results: {}", files.output.display())
    }
}

fn and_more(count: usize, things: &str) -> Option<String> {
    (count > MOST_LISTED).then(|| format!("  and {} more {things}", grouped(count - MOST_LISTED)))
}

fn causes(plan: &Plan, results: &Results) -> Result<Vec<Cause>> {
    let (mut reader, mut causes) = (results.reader()?, HashMap::new());
    for index in (0..plan.len()).filter(|&index| results.outcome(index).is_some_and(Outcome::is_failure)) {
        let Some(answer) = reader.line(index)?.map(results::answer_in).transpose()? else { continue };
        let mut error = answer.error.unwrap_or_default();
        // Errors that differ only in a count or a time have one cause.
        let mut key =
            (answer.outcome, answer.status, error.replace(|c: char| c.is_ascii_digit() || c == '.', ""));
        if causes.len() >= MOST_CAUSES && !causes.contains_key(&key) {
            (key, error) = ((answer.outcome, None, String::new()), "other causes".into());
        }
        let cause =
            causes.entry(key).or_insert(Cause { outcome: answer.outcome, error, count: 0, rows: Vec::new() });
        cause.count += 1;
        cause.rows.extend((cause.count <= EXAMPLE_ROWS).then_some(index + 1));
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by_key(|cause| (Reverse(cause.count), cause.rows[0]));
    Ok(causes)
}

fn mistakes(plan: &Plan, results: &Results) -> Result<Vec<String>> {
    let count = |outcome| results.counts().get(&outcome).copied().unwrap_or(0);
    if count(Outcome::Absent) > 0 && count(Outcome::Absent) + count(Outcome::Invalid) == plan.len() {
        return Ok(vec![
            "Every row was absent, so the URL probably has a typing mistake: look at it with --dry-run."
                .into(),
        ]);
    }
    let (mut reader, mut unmatched) = (results.reader()?, plan.selects.iter().collect::<Vec<_>>());
    let mut answered = (0..plan.len()).filter(|&index| results.outcome(index) == Some(Outcome::Ok));
    let Some(first) = answered.clone().next() else { return Ok(Vec::new()) };
    while !unmatched.is_empty()
        && let Some(index) = answered.next()
    {
        if let Some(selected) = reader.line(index)?.and_then(results::selected).and_then(Members::of) {
            unmatched.retain(|select| selected.get(&select.name).is_none());
        }
    }
    let body = reader.line(first)?.map(results::answer_in).transpose()?.and_then(|answer| answer.body);
    let mistake = |select: &super::select::Select| {
        format!(
            "--select {}={} matched in no row, so it probably has a typing mistake: in row {}, {}. \
             Changing it fetches nothing again.",
            select.name,
            select.pointer.as_str(),
            first + 1,
            select.pointer.explain_miss(body.as_deref().unwrap_or_default()),
        )
    };
    Ok(unmatched.into_iter().map(mistake).collect())
}

/// Such as `12,345`.
pub(crate) fn grouped(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Such as `1 row` or `2 rows`.
pub(crate) fn counted(count: usize, thing: &str) -> String {
    format!("{} {thing}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// To a tenth of a second, from a second up.
pub(crate) fn rounded(time: Duration) -> impl fmt::Display {
    let tenths = Duration::from_millis((time.as_millis() as u64).saturating_add(50) / 100 * 100);
    duration::display(if time.as_secs() == 0 { time } else { tenths })
}
