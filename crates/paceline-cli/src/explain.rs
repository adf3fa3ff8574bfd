//! `paceline explain`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use http::Method;
use http::method::InvalidMethod;
use jiff::Timestamp;
use paceline_core::duration::display;
use paceline_core::reading::{Explanation, Quota, Reader, Reply, Strain, Verdict};
use paceline_core::service::Service;
use serde_json::{Value, json};

use crate::config::read_url;
use crate::exit::Exit;
use crate::flags::SettingFlags;
use crate::saved_response::SavedResponse;

/// Show how a saved response is read, and which rule decided
#[derive(clap::Args)]
#[command(after_help = "Example: curl -si https://api.github.com/zen | paceline explain --service github")]
pub(crate) struct Args {
    /// The response, as `curl -i` prints it [default: standard input]
    file: Option<PathBuf>,
    /// The request's URL, which chooses the preset and the settings. Nothing is sent
    #[arg(long)]
    url: Option<String>,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET", value_parser = read_method)]
    method: Method,
    /// When the response came, such as 2026-03-10T12:00:00Z, for one with no Date [default: now]
    #[arg(long, value_name = "TIMESTAMP")]
    now: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

fn read_method(text: &str) -> Result<Method, InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let config = args.settings.config()?;
    let url = args.url.as_deref().map(read_url).transpose()?;
    let path = url.as_ref().map_or("/", |url| url.path());
    let settings = match &url {
        Some(url) => {
            let host = url.host_str().unwrap_or_default().trim_end_matches('.');
            config.for_host(host, url.port(), Service::find(host, path))
        }
        None => config.general(),
    };
    let SavedResponse { status, headers, body } = load(args.file.as_deref())?;

    let method = &args.method;
    let reader = Reader::new(&settings.rules, settings.service);
    let now = || args.now.and_then(|now| now.try_into().ok()).unwrap_or_else(SystemTime::now);
    let report = Report {
        explanation: reader.explain(&Reply { method, status, headers: &headers, body: &body }, now),
        method,
        is_repeatable: method.is_idempotent()
            || settings.service.is_some_and(|preset| preset.is_read(method, path)),
        service: settings.service.map(Service::name),
    };
    let text = if args.json { report.as_json().to_string() } else { report.as_table() };
    writeln!(io::stdout(), "{text}")?;
    Ok(Exit::Done)
}

fn load(file: Option<&Path>) -> anyhow::Result<SavedResponse> {
    let Some(path) = file.filter(|path| *path != Path::new("-")) else {
        ensure!(
            !io::stdin().is_terminal(),
            "name a file, or pipe a response in: curl -si URL | paceline explain"
        );
        return SavedResponse::read(io::stdin().lock());
    };
    File::open(path)
        .map_err(Into::into)
        .and_then(SavedResponse::read)
        .with_context(|| format!("cannot read {}", path.display()))
}

struct Report<'a> {
    explanation: Explanation<'a>,
    method: &'a Method,
    /// The request does no harm if it is carried out twice.
    is_repeatable: bool,
    service: Option<&'static str>,
}

impl Report<'_> {
    /// The verdict, unless it asks for a resend that is not safe.
    fn outcome(&self) -> Verdict {
        let reading = &self.explanation.reading;
        let is_safe = self.is_repeatable || reading.resend_any_method;
        if reading.verdict.asks_for_resend() && !is_safe { Verdict::Fatal } else { reading.verdict }
    }

    fn as_json(&self) -> Value {
        let Explanation { reading, cause, wait_source } = &self.explanation;
        let tightest = reading.tightest_quota();
        let quota = |quota: &Quota| {
            json!({
                "unit": quota.unit.name(),
                "remaining": quota.remaining,
                "limit": quota.limit,
                "window_s": seconds(quota.window),
                "reset_s": seconds(quota.reset),
                "refills": quota.refills,
            })
        };
        json!({
            "outcome": self.outcome(),
            "wait_s": seconds(reading.wait.filter(|_| self.outcome().asks_for_resend())),
            "remaining": tightest.map(|quota| quota.remaining),
            "reset_s": seconds(tightest.and_then(|quota| quota.reset)),
            "verdict": reading.verdict,
            "decided_by": cause.to_string(),
            "named_wait_s": seconds(reading.wait),
            "wait_from": wait_source.map(|source| source.to_string()),
            "service": self.service,
            "quotas": reading.quotas.iter().map(quota).collect::<Value>(),
            "rate": reading.rate.map(|rate| rate.to_string()),
            "concurrency": reading.concurrency,
            "strain": reading.strain,
            "used": reading.used.iter().map(|(unit, amount)| (unit.name(), *amount)).collect::<Value>(),
        })
    }

    fn as_table(&self) -> String {
        let Explanation { reading, cause, wait_source } = &self.explanation;
        let mut rows = vec![("outcome", meaning(self.outcome()).to_owned())];
        if self.outcome() != reading.verdict {
            let reason = format!(
                "a {} that may have been carried out is resent only if marked idempotent",
                self.method
            );
            rows.extend([("because", reason), ("otherwise", meaning(reading.verdict).to_owned())]);
        }
        rows.push(("decided by", cause.to_string()));
        rows.extend(self.service.map(|name| ("preset", name.to_owned())));
        match reading.wait.zip(*wait_source) {
            Some((wait, source)) => rows.push(("wait", format!("{}, from {source}", display(wait)))),
            None if self.outcome().asks_for_resend() => rows.push(("wait", "none named".into())),
            None => {}
        }
        rows.extend(reading.quotas.iter().map(|quota| ("quota", describe(quota))));
        rows.extend(reading.rate.map(|rate| ("rate", rate.to_string())));
        rows.extend(reading.concurrency.map(|cap| ("concurrency", cap.to_string())));
        match reading.strain {
            Strain::None => {}
            Strain::Moderate => rows.push(("strain", "moderate: the pace eases a little".into())),
            Strain::Severe => rows.push(("strain", "severe: the pace eases a lot".into())),
        }
        rows.extend(reading.used.iter().map(|(unit, amount)| ("used", format!("{amount} {}", unit.name()))));
        rows.iter().map(|(name, value)| format!("{name:12} {value}")).collect::<Vec<_>>().join("\n")
    }
}

/// Divides once, so that 1,337 ms prints as 1.337.
fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.map(|duration| duration.as_nanos() as f64 / 1e9)
}

fn meaning(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ok => "ok: the response is returned",
        Verdict::Absent => "absent: there is no such thing, and it is not asked for again",
        Verdict::Throttled => "throttled: the budget slows or holds, and the request is resent",
        Verdict::Retry => "retry: the request is resent after a backoff",
        Verdict::Fatal => "fatal: the request ends in an error, and is not resent",
    }
}

fn describe(quota: &Quota) -> String {
    let limit = quota.limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let window = quota.window.map(|window| format!(" per {}", display(window))).unwrap_or_default();
    let event = if quota.refills { "full again" } else { "resets" };
    let reset = quota.reset.map(|reset| format!(", {event} in {}", display(reset))).unwrap_or_default();
    format!("{}{limit} {}{window} left{reset}", quota.remaining, quota.unit.name())
}
