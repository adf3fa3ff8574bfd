//! How much of one limit eight processes use together, and how evenly.

use std::env;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use paceline::blocking::Limiter;
use paceline_mock::{Redis, most_in_any};

use crate::measure::{heading, row, show};

const PROCESSES: usize = 8;
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(5);

/// Tells this program that it is one of the eight, and at what rate.
const WORKER: &str = "FLEET_WORKER_RATE";

pub(crate) fn run(rows: &str) {
    if let Ok(rate) = env::var(WORKER) {
        return work(&rate);
    }
    heading(&[
        "Eight processes",
        "Use",
        "Most in any second",
        "Smallest share",
        "Scripts a second",
        "Redis's CPU for each",
    ]);
    for (store, rate) in [("machine", 5000), ("Redis", 5000), ("Redis", 500), ("Redis", 50)] {
        let name = format!("{store}, {rate}/s");
        if name.contains(rows) {
            measure(&name, (store == "Redis").then(Redis::start), rate);
        }
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock past 1970")
}

fn work(rate: &str) {
    let limiter = Limiter::builder("fleet").rate(rate).build().expect("good settings");
    let (end, mut times) = (now() + WARM_UP + MEASURED, Vec::new());
    while times.last().is_none_or(|last| *last < end) {
        limiter.acquire().expect("a turn");
        times.push(now());
    }
    println!("{}", times.iter().map(|time| format!("{}\n", time.as_nanos())).collect::<String>());
}

fn measure(name: &str, redis: Option<Redis>, rate: u32) {
    let state = tempfile::tempdir().expect("a scratch folder");
    let mut command = Command::new(env::current_exe().expect("own path"));
    command.arg("fleet").env(WORKER, format!("{rate}/s")).env("PACELINE_STATE_DIR", state.path());
    command.env("PACELINE_SHARE", redis.as_ref().map_or("machine".into(), Redis::url)).stdout(Stdio::piped());
    let start = now() + WARM_UP;
    let times = [(); PROCESSES].map(|()| command.spawn().expect("a worker")).map(|worker| {
        let output =
            String::from_utf8(worker.wait_with_output().expect("a finished worker").stdout).expect("text");
        let times = output.lines().filter_map(|line| line.parse().ok()).map(Duration::from_nanos);
        times.filter(|time| (start..start + MEASURED).contains(time)).collect::<Vec<_>>()
    });
    let mut all = times.concat();
    all.sort();
    let percent = |part: usize, whole: f64| format!("{:.1}%", 100.0 * part as f64 / whole);
    let load = redis.map(|redis| {
        let scripts = redis.scripts_run();
        [(scripts / (WARM_UP + MEASURED).as_secs()).to_string(), show(cpu_so_far(&redis) / scripts as u32)]
    });
    let [scripts, cpu] = load.unwrap_or_default();
    row(&[
        name,
        &percent(all.len(), f64::from(rate) * MEASURED.as_secs_f64()),
        &most_in_any(&all, Duration::from_secs(1)).to_string(),
        &percent(times.iter().map(Vec::len).min().unwrap_or(0), all.len() as f64),
        &scripts,
        &cpu,
    ]);
}

fn cpu_so_far(redis: &Redis) -> Duration {
    let info = redis.command(&["INFO", "cpu"]);
    let lines = info.lines().filter_map(|line| line.trim().split_once(':'));
    let own = lines.filter(|(name, _)| ["used_cpu_sys", "used_cpu_user"].contains(name));
    own.map(|(_, seconds)| Duration::from_secs_f64(seconds.parse().expect("a number"))).sum()
}
