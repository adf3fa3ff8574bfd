//! The servers on which the learner is developed and judged.

use std::time::Duration;

use super::Scenario;
use crate::{Dialect, Limit};

/// One server of the [`grid`].
#[derive(Clone, Debug)]
pub struct Case {
    /// What its servers have in common.
    pub group: &'static str,
    /// What sets it apart.
    pub name: String,
    /// The run.
    pub scenario: Scenario,
}

type Cases = Vec<(String, Scenario)>;

/// Every case, group by group. Each starts with nothing known.
pub fn grid() -> Vec<Case> {
    let groups = [
        ("Token buckets", buckets()),
        ("Sliding windows", windows(Limit::sliding)),
        ("Fixed windows", windows(|count, window| Limit::fixed(count, window).with_phase(window / 3))),
        ("nginx, bare 503", nginx()),
        ("Retry-After", retry_after()),
        ("Refusals are counted", counted()),
        ("Slow replies", slow()),
        ("Changing limits, 4 processes", changing()),
        ("Stated rate too high", too_high()),
        ("Refusals unrelated to pace", unrelated()),
        ("Quota headers, 4 processes", headers()),
    ];
    let cases = |(group, cases): (_, Cases)| {
        cases.into_iter().map(move |(name, scenario)| Case { group, name, scenario })
    };
    groups.into_iter().flat_map(cases).collect()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A run of two minutes, 300 requests or 30 windows, whichever is longest.
fn run_of(limit: Limit, per_second: f64, window: u64) -> Scenario {
    Scenario::new(limit).lasting((300.0 / per_second).max(120.0).max(30.0 * window as f64))
}

fn two_minutes(limit: Limit) -> Scenario {
    Scenario::new(limit).lasting(120.0)
}

fn rate_name(count: u64, window: u64) -> String {
    match window {
        1 => format!("{count}/s"),
        60 => format!("{count}/min"),
        _ => format!("{count}/{window}s"),
    }
}

fn named<const N: usize>(cases: [(&str, Scenario); N]) -> Cases {
    cases.into_iter().map(|(name, scenario)| (name.to_owned(), scenario)).collect()
}

fn buckets() -> Cases {
    let case = |(count, window, burst): (u64, u64, u64)| {
        let rate = count as f64 / window as f64;
        let scenario = run_of(Limit::bucket(rate, burst), rate, (burst as f64 / rate) as u64);
        (format!("{}, burst {burst}", rate_name(count, window)), scenario)
    };
    let slow = [(1, 60, 1), (10, 60, 10), (1, 1, 1), (2, 1, 40), (7, 1, 3)];
    let fast = [(25, 1, 5), (25, 1, 250), (100, 1, 100), (300, 1, 30), (1000, 1, 200)];
    slow.into_iter().chain(fast).map(case).collect()
}

fn windows(limit: impl Fn(u64, Duration) -> Limit) -> Cases {
    let case = |(count, window): (u64, u64)| {
        (rate_name(count, window), run_of(limit(count, secs(window)), count as f64 / window as f64, window))
    };
    let short = [(1, 1), (3, 1), (10, 1), (50, 1), (1000, 1)];
    short.into_iter().chain([(150, 10), (1, 60), (20, 60), (600, 60)]).map(case).collect()
}

fn nginx() -> Cases {
    let case = |(count, window, burst): (u64, u64, u64)| {
        let rate = count as f64 / window as f64;
        let scenario = run_of(Limit::leaky(rate, burst), rate, 1).refusing_with(503);
        (format!("{}, burst {burst}", rate_name(count, window)), scenario)
    };
    [(10, 60, 0), (1, 1, 5), (5, 1, 0), (30, 1, 0), (30, 1, 20), (200, 1, 50)].map(case).into()
}

fn retry_after() -> Cases {
    let cases = named([
        ("sliding 15/s", two_minutes(Limit::per_second(15))),
        ("bucket 50/s, burst 20", two_minutes(Limit::bucket(50.0, 20))),
        ("fixed 100/min", run_of(Limit::fixed(100, secs(60)), 1.0, 60)),
        ("sliding 50/10s", run_of(Limit::sliding(50, secs(10)), 5.0, 10)),
        ("20/s and 300/min", run_of(Limit::per_second(20), 5.0, 60).and(Limit::fixed(300, secs(60)))),
        ("20/s, then blocked for 10 s", run_of(Limit::per_second(20), 20.0, 30).penalty(10.0)),
    ]);
    cases.into_iter().map(|(name, scenario)| (name, scenario.dialect(Dialect::RetryAfter))).collect()
}

fn counted() -> Cases {
    named([
        ("sliding 8/s", two_minutes(Limit::per_second(8).counting_refusals())),
        ("sliding 100/s", two_minutes(Limit::per_second(100).counting_refusals())),
        ("sliding 60/min", run_of(Limit::sliding(60, secs(60)).counting_refusals(), 1.0, 60)),
        ("sliding 1/min", run_of(Limit::sliding(1, secs(60)).counting_refusals(), 1.0 / 60.0, 60)),
        ("bucket 30/s, burst 30", two_minutes(Limit::bucket(30.0, 30).counting_refusals())),
    ])
}

fn slow() -> Cases {
    let case = |limit, latency| Scenario::new(limit).lasting(300.0).latency(latency).jitter(0.02);
    named([
        ("bucket 30/s, burst 10, 0.2 to 0.4 s", case(Limit::bucket(30.0, 10), 0.2..0.4)),
        ("bucket 30/s, burst 10, 0.5 to 3 s", case(Limit::bucket(30.0, 10), 0.5..3.0)),
        ("sliding 4/s, 0.5 to 3 s", case(Limit::per_second(4), 0.5..3.0)),
        ("sliding 50/s, 1 to 2 s", case(Limit::per_second(50), 1.0..2.0)),
        ("fixed 200/s, 0.2 to 0.4 s", case(Limit::fixed(200, secs(1)), 0.2..0.4)),
    ])
}

fn changing() -> Cases {
    let case = |limit: Limit, second, third| {
        two_minutes(limit.changing_to(secs(40), second).changing_to(secs(80), third)).clients(4)
    };
    named([
        ("bucket 80, 20, 80/s", case(Limit::bucket(80.0, 20), 20.0, 80.0)),
        ("bucket 10, 200, 5/s", case(Limit::bucket(10.0, 10), 200.0, 5.0)),
        ("sliding 30, 10, 30/s", case(Limit::per_second(30), 10.0, 30.0)),
        ("fixed 100, 80, 120/s", case(Limit::fixed(100, secs(1)), 80.0, 120.0)),
    ])
}

fn too_high() -> Cases {
    let per_minute = run_of(Limit::fixed(100, secs(60)), 1.0, 60);
    named([
        ("40/s for sliding 20/s", two_minutes(Limit::per_second(20)).stating("40/s")),
        ("11/s for sliding 10/s", two_minutes(Limit::per_second(10)).stating("11/s")),
        (
            "25/s for sliding 15/s, Retry-After",
            two_minutes(Limit::per_second(15)).stating("25/s").dialect(Dialect::RetryAfter),
        ),
        ("500/s for bucket 10/s, burst 10", two_minutes(Limit::bucket(10.0, 10)).stating("500/s")),
        ("5/s for fixed 100/min", per_minute.stating("5/s")),
    ])
}

fn unrelated() -> Cases {
    let found = || two_minutes(Limit::bucket(30.0, 10));
    let stated = || two_minutes(Limit::per_second(30)).stating("30/s");
    named([
        ("30/s stated, 2% random 429", stated().noise(0.02)),
        ("30/s stated, 20% random 503", stated().noise(0.2).refusing_with(503)),
        ("30/s stated, 50% random 429", stated().noise(0.5)),
        ("30/s stated, one 20 s block", stated().blocked(10.0..30.0)),
        ("30/s, 2% random 429", found().noise(0.02)),
        ("30/s, 20% random 429", found().noise(0.2)),
        ("30/s, one 20 s block", found().blocked(10.0..30.0)),
        ("30/s, 20 s of 503", found().outage(10.0..30.0, 503)),
    ])
}

fn headers() -> Cases {
    let case = |limit, dialect| two_minutes(limit).dialect(dialect).clients(4);
    let fixed = |count, window| Limit::fixed(count, secs(window));
    named([
        ("IETF, fixed 50/5s", case(fixed(50, 5), Dialect::Ietf)),
        ("IETF, fixed 30/s", case(fixed(30, 1), Dialect::Ietf)),
        ("IETF, sliding 100/10s", case(Limit::sliding(100, secs(10)), Dialect::Ietf)),
        ("IETF, bucket 40/s, burst 20", case(Limit::bucket(40.0, 20), Dialect::Ietf)),
        ("IETF, fixed 200/10s, replies 0.5 to 3 s", case(fixed(200, 10), Dialect::Ietf).latency(0.5..3.0)),
        ("IETF, fixed 200/10s, others take half", case(fixed(200, 10), Dialect::Ietf).strangers(10.0)),
        ("X-RateLimit, fixed 5000/h", case(fixed(5000, 3600), Dialect::XRateLimit).lasting(7200.0)),
        ("X-RateLimit, fixed 80/8s, clock 90 s off", case(fixed(80, 8), Dialect::XRateLimit).skew(-90.0)),
        ("X-RateLimit, sliding 10/s", case(Limit::per_second(10), Dialect::XRateLimit)),
        ("X-RateLimit, fixed 600/3s, 40 ms of jitter", case(fixed(600, 3), Dialect::XRateLimit).jitter(0.04)),
        ("full again, 500/min", case(Limit::bucket(500.0 / 60.0, 500), Dialect::FullAgain)),
        (
            "full again, 5/s, replies 0.5 to 3 s",
            case(Limit::bucket(5.0, 20), Dialect::FullAgain).latency(0.5..3.0),
        ),
    ])
}
