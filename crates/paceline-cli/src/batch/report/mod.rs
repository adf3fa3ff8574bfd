//! `--report`: one page, with no script and nothing to load, that shows how a run went.

mod charts;
mod timeline;

use std::fmt::{self, Write};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use html_escape::encode_text as escaped;

use self::timeline::Slice;
pub(crate) use self::timeline::Timeline;
use super::results::Outcome;
use super::summary::{Summary, counted, grouped, rounded};

/// How a report starts, which tells it from a file that must not be replaced.
const OPENING: &str = "<!doctype html><!-- paceline report -->";

/// Fails, before anything is sent, if the report could not be written there.
pub(super) fn check_path(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "cannot write {}: there is no such folder", path.display());
    let mut start = Vec::new();
    let is_ours = !path.exists()
        || (path.is_file()
            && File::open(path)
                .and_then(|file| file.take(OPENING.len() as u64).read_to_end(&mut start))
                .is_ok()
            && OPENING.as_bytes().starts_with(&start));
    ensure!(
        is_ours,
        "{} is not a Paceline report, so it is left as it is: name another --report",
        path.display()
    );
    Ok(())
}

pub(super) fn write(path: &Path, summary: &Summary, input: &Path) -> Result<()> {
    check_path(path)?;
    let name = input
        .file_name()
        .filter(|name| *name != "-")
        .map_or("standard input".into(), |name| name.to_string_lossy());
    let mut out = String::from(OPENING);
    write!(
        out,
        "\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Paceline: {name}</title>\n<style>{style}</style>\n<h1>{name}</h1>\n",
        name = escaped(&name),
        style = include_str!("page.css"),
    )?;
    for section in [overview, outcomes, rates, latency, failures] {
        section(&mut out, summary)?;
        out.push('\n');
    }
    fs::write(path, out + "</html>\n").with_context(|| format!("cannot write {}", path.display()))
}

fn figures(out: &mut String, figures: &[(String, &str)]) -> fmt::Result {
    out.push_str("<div class=\"figures\">");
    figures.iter().try_for_each(|(value, name)| write!(out, "<div><b>{value}</b>{name}</div>"))?;
    out.write_str("</div>")
}

fn legend<'a>(
    out: &mut String,
    entries: impl IntoIterator<Item = (&'a str, impl fmt::Display)>,
) -> fmt::Result {
    out.push_str("<div class=\"legend\">");
    entries
        .into_iter()
        .try_for_each(|(class, text)| write!(out, "<span><i class=\"{class}\"></i>{text}</span>"))?;
    out.write_str("</div>")
}

fn overview(out: &mut String, summary: &Summary) -> fmt::Result {
    let timeline = &summary.record.timeline;
    let ended = jiff::Timestamp::now().strftime("%Y-%m-%d at %H:%M UTC");
    write!(out, "<p class=\"faint\">A Paceline batch that ended on {ended}.")?;
    if summary.done_before > 0 {
        write!(
            out,
            " Outcomes include {} from earlier runs; the charts do not.",
            counted(summary.done_before, "row")
        )?;
    }
    out.push_str("</p>");
    let rate = timeline.sent as f64 / timeline.length.as_secs_f64().max(1e-3);
    figures(
        out,
        &[
            (grouped(summary.total), "rows"),
            (grouped(timeline.sent), "requests"),
            (rounded(timeline.length).to_string(), "taken"),
            (format!("{rate:.1}/s"), "on average"),
            (grouped(timeline.throttled), "throttled"),
        ],
    )?;
    let fault = summary.record.fault.iter().map(|fault| format!("Stopped: {fault:#}."));
    let mut notices = summary.given_up().take(50).chain(fault).chain(summary.mistakes.iter().cloned());
    notices.try_for_each(|notice| write!(out, "<p class=\"notice\">{}</p>", escaped(&notice)))
}

fn outcomes(out: &mut String, summary: &Summary) -> fmt::Result {
    let class = |outcome: Outcome| if outcome.is_failure() { "failed" } else { outcome.name() };
    let mut shares: Vec<_> =
        summary.counts.iter().map(|(&outcome, &count)| (class(outcome), outcome.name(), count)).collect();
    shares.extend((summary.left > 0).then_some(("left", "left to do", summary.left)));
    out.push_str("<h2>Outcomes</h2><div class=\"shares\">");
    shares
        .iter()
        .try_for_each(|(class, _, count)| write!(out, "<i class=\"{class}\" style=\"flex: {count}\"></i>"))?;
    out.push_str("</div>");
    legend(out, shares.iter().map(|&(class, name, count)| (class, format!("{} {name}", grouped(count)))))
}

fn rates(out: &mut String, summary: &Summary) -> fmt::Result {
    let timeline = &summary.record.timeline;
    out.push_str("<h2>Requests a second</h2>");
    if timeline.charts.is_empty() {
        return out.write_str("<p>This run had nothing to send.</p>");
    }
    legend(
        out,
        [
            ("ok", "sent"),
            ("throttled", "throttled"),
            ("failed", "failed"),
            ("hold", "on hold"),
            ("limit", "stated limit"),
            ("pace", "Paceline's own pace"),
        ],
    )?;
    for chart in &timeline.charts {
        let sent = counted(Slice::join(&chart.slices).sent as usize, "request");
        let limit = chart.limit.map_or("no stated limit".into(), |limit| format!("limit {limit}"));
        let held: Duration =
            chart.holds.iter().map(|hold| hold.end.min(timeline.length).saturating_sub(hold.start)).sum();
        let holds = match chart.holds.len() {
            0 => "no holds".into(),
            count => format!("{}, {} in all", counted(count, "hold"), rounded(held)),
        };
        write!(out, "<h3>{}</h3><p class=\"faint\">{sent}; {limit}; {holds}</p>", escaped(&chart.host))?;
        charts::rate(out, chart, timeline.length)?;
    }
    Ok(())
}

fn latency(out: &mut String, summary: &Summary) -> fmt::Result {
    let timeline = &summary.record.timeline;
    let shares = [(0.5, "median"), (0.9, "90% within"), (0.99, "99% within"), (1.0, "slowest")];
    let times = shares.map(|(share, name)| Some((charts::short_time(timeline.percentile(share)?), name)));
    let Some(times) = times.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
    out.push_str("<h2>Latency</h2><p class=\"faint\">Replies, by the time from sending a request to the start of its reply.</p>");
    figures(out, &times)?;
    charts::latency(out, timeline)
}

fn failures(out: &mut String, summary: &Summary) -> fmt::Result {
    out.push_str("<h2>Failures by cause</h2>");
    if summary.causes.is_empty() {
        return out.write_str("<p>No row failed.</p>");
    }
    out.push_str("<table><tr><th>Rows<th>Outcome<th>Cause<th>Where");
    for cause in &summary.causes {
        let (count, outcome, error) = (grouped(cause.count), cause.outcome.name(), escaped(&cause.error));
        write!(out, "<tr><td>{count}<td>{outcome}<td>{error}<td>{}", cause.examples())?;
    }
    out.write_str("</table>")
}
