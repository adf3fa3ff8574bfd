//! Reports attempts through the `metrics` crate. The proxy's Prometheus page shows the same ones.
//!
//! ```
//! // Install a recorder first.
//! let client = paceline::Client::builder().watch(paceline::metrics::watcher()).build()?;
//! # Ok::<(), paceline::Error>(())
//! ```
//!
//! | Name | Type | Labels |
//! | --- | --- | --- |
//! | `paceline_attempts_total` | counter | `budget`, `verdict` |
//! | `paceline_queue_seconds` | histogram | `budget` |
//! | `paceline_latency_seconds` | histogram | `budget` |
//! | `paceline_server_wait_seconds` | histogram | `budget` |
//!
//! Budgets split by a header's value share one label, and budgets after the first 500 share `other`.

use std::sync::Arc;

use foldhash::HashMap;
use metrics::{Counter, Histogram, Unit, counter, describe_counter, describe_histogram, histogram};
use parking_lot::RwLock;

use crate::{Attempt, Verdict, Watcher};

const ATTEMPTS: &str = "paceline_attempts_total";
const QUEUE: &str = "paceline_queue_seconds";
const LATENCY: &str = "paceline_latency_seconds";
const SERVER_WAIT: &str = "paceline_server_wait_seconds";

const VERDICTS: [(Verdict, &str); 5] = [
    (Verdict::Ok, "ok"),
    (Verdict::Absent, "absent"),
    (Verdict::Throttled, "throttled"),
    (Verdict::Retry, "retry"),
    (Verdict::Fatal, "fatal"),
];

/// A crawler meets hosts without end, and a recorder never forgets a label.
const MOST_BUDGETS: usize = 500;

/// A watcher that reports to the recorder that is installed when each budget is first used.
pub fn watcher() -> Arc<dyn Watcher> {
    describe_counter!(ATTEMPTS, Unit::Count, "First tries, retries and redirect hops, by how each ended.");
    describe_histogram!(QUEUE, Unit::Seconds, "Time that an attempt waited for its turn.");
    describe_histogram!(LATENCY, Unit::Seconds, "Time from writing a request to its response's head.");
    describe_histogram!(SERVER_WAIT, Unit::Seconds, "Waits that servers named.");
    Arc::new(Reporter::default())
}

#[derive(Default)]
struct Reporter(RwLock<HashMap<Box<str>, Series>>);

/// One budget's metrics, registered once so that an attempt allocates nothing.
struct Series {
    attempts: [(Verdict, Counter); VERDICTS.len()],
    queue: Histogram,
    latency: Histogram,
    server_wait: Histogram,
}

impl Series {
    fn new(budget: &str) -> Self {
        let budget = || budget.to_owned();
        Self {
            attempts: VERDICTS.map(|(verdict, name)| {
                (verdict, counter!(ATTEMPTS, "budget" => budget(), "verdict" => name))
            }),
            queue: histogram!(QUEUE, "budget" => budget()),
            latency: histogram!(LATENCY, "budget" => budget()),
            server_wait: histogram!(SERVER_WAIT, "budget" => budget()),
        }
    }

    fn record(&self, attempt: &Attempt) {
        let counted = self.attempts.iter().filter(|(verdict, _)| *verdict == attempt.verdict);
        counted.for_each(|(_, counter)| counter.increment(1));
        self.queue.record(attempt.queued);
        self.latency.record(attempt.latency);
        if let Some(wait) = attempt.wait {
            self.server_wait.record(wait);
        }
    }
}

impl Watcher for Reporter {
    fn attempted(&self, attempt: &Attempt) {
        // What follows `#` is a hash of a header's value, and callers choose those.
        let budget = attempt.budget.split_once('#').map_or(&*attempt.budget, |(name, _)| name);
        if let Some(series) = self.0.read().get(budget) {
            return series.record(attempt);
        }
        let mut known = self.0.write();
        let budget = if known.len() < MOST_BUDGETS || known.contains_key(budget) { budget } else { "other" };
        known.entry(budget.into()).or_insert_with(|| Series::new(budget)).record(attempt);
    }
}
