//! Measuring CPU time, taking turns, and printing the results.

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

fn cpu_of(who: UsageWho) -> Duration {
    let usage = getrusage(who).expect("getrusage");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// The user and system time that all this process's threads spend while `work` runs.
pub(crate) fn cpu(work: impl FnOnce()) -> Duration {
    let before = cpu_of(UsageWho::RUSAGE_SELF);
    work();
    cpu_of(UsageWho::RUSAGE_SELF) - before
}

/// The user and system time of the child processes that `work` starts and waits for.
pub(crate) fn cpu_of_children(work: impl FnOnce()) -> Duration {
    let before = cpu_of(UsageWho::RUSAGE_CHILDREN);
    work();
    cpu_of(UsageWho::RUSAGE_CHILDREN) - before
}

/// The CPU time that a running thread spends while `work` runs. `thread` is its folder under `/proc`. A
/// process's id stands for its main thread.
pub(crate) fn cpu_of_thread(thread: impl std::fmt::Display, work: impl FnOnce()) -> Duration {
    let so_far = || {
        let line =
            std::fs::read_to_string(format!("/proc/{thread}/schedstat")).expect("it is measured on Linux");
        Duration::from_nanos(line.split(' ').next().and_then(|nanos| nanos.parse().ok()).expect("a number"))
    };
    let before = so_far();
    work();
    so_far() - before
}

/// A line of a process's `/proc` status, such as `VmRSS` or `VmHWM`, in bytes. `process` is an id or `self`.
pub(crate) fn memory(process: impl std::fmt::Display, field: &str) -> u64 {
    memory_if_alive(process, field).expect("memory is measured on Linux")
}

pub(crate) fn memory_if_alive(process: impl std::fmt::Display, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok()? * 1024)
}

/// One side of a comparison: it does a round of the work and returns what that cost.
pub(crate) type Contender<'a> = Box<dyn FnMut() -> Duration + 'a>;

/// Each contender's median over `rounds`, after one round to warm up. They take turns, so that a change in
/// the machine's mood falls on all of them.
pub(crate) fn interleaved(rounds: usize, contenders: &mut [Contender<'_>]) -> Vec<Duration> {
    // For profiling: BENCH_ONLY=0 runs only the first contender, and reports its cost for all.
    if let Some(only) = std::env::var("BENCH_ONLY").ok().and_then(|only| only.parse::<usize>().ok()) {
        let cost = (0..rounds).map(|_| contenders[only]()).min().unwrap_or_default();
        return vec![cost; contenders.len()];
    }
    let mut costs = vec![Vec::new(); contenders.len()];
    for _ in 0..=rounds {
        contenders.iter_mut().zip(&mut costs).for_each(|(contender, costs)| costs.push(contender()));
    }
    let median = |mut costs: Vec<Duration>| {
        costs[1..].sort();
        costs[1 + rounds / 2]
    };
    costs.into_iter().map(median).collect()
}

/// A cost in the unit that suits it.
pub(crate) fn show(cost: Duration) -> String {
    match cost.as_nanos() as f64 {
        nanos @ ..1e3 => format!("{nanos:.0} ns"),
        nanos @ ..1e6 => format!("{:.1} µs", nanos / 1e3),
        nanos @ ..1e9 => format!("{:.1} ms", nanos / 1e6),
        nanos => format!("{:.2} s", nanos / 1e9),
    }
}

/// How many times cheaper `ours` is than `peer`.
pub(crate) fn ratio(ours: Duration, peer: Duration) -> String {
    format!("{:.2}×", peer.div_duration_f64(ours))
}

pub(crate) fn heading(columns: &[&str]) {
    row(columns);
    row(&vec!["---"; columns.len()]);
}

pub(crate) fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// The `paceline` command that was built beside this program.
pub(crate) fn command() -> PathBuf {
    let path = std::env::current_exe().expect("own path").with_file_name("paceline");
    assert!(path.exists(), "build the command first: cargo build --release");
    path
}
