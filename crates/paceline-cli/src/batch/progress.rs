//! A bar on a terminal; elsewhere, a line now and then.

use std::collections::VecDeque;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use paceline_core::duration;

use super::request::Secrets;
use super::results::Results;
use super::summary::grouped;
use crate::logging;

/// The rate shown is the average over this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);
const LINE_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Progress {
    bar: ProgressBar,
    total: usize,
    /// How many rows were done at recent times.
    history: VecDeque<(Duration, usize)>,
    next_line: Duration,
    has_announced_stop: bool,
    _logs: logging::HookGuard,
}

impl Progress {
    /// While it lasts, log lines go above the bar, less any of `secrets` that a URL's path puts in them.
    pub(crate) fn new(total: usize, done: usize, secrets: Secrets) -> Self {
        let target =
            if logging::is_quiet() { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let style =
            ProgressStyle::with_template("{bar:20.cyan/dim} {wide_msg}").expect("the template is valid");
        let bar =
            ProgressBar::with_draw_target(Some(total as u64), target).with_style(style.progress_chars("━╸─"));
        let for_logs = bar.clone();
        Self {
            _logs: logging::around_writes(move |text, write| {
                for_logs.suspend(|| write(&secrets.scrub(text)))
            }),
            bar,
            total,
            history: [(Duration::ZERO, done)].into(),
            next_line: LINE_INTERVAL,
            has_announced_stop: false,
        }
    }

    /// `hold` is the time left of one. After Ctrl-C, `stopping` is how many requests are still in flight.
    pub(crate) fn show(
        &mut self,
        now: Duration,
        results: &Results,
        hold: Option<Duration>,
        stopping: Option<usize>,
    ) {
        if let Some(awaited @ 1..) = stopping
            && !std::mem::replace(&mut self.has_announced_stop, true)
        {
            logging::line(&format!(
                "Stopping: waiting for {awaited} in flight. Press Ctrl-C again to stop at once."
            ));
        }
        let done = results.done();
        self.history.push_back((now, done));
        while self.history.front().is_some_and(|&(at, _)| now - at > RATE_WINDOW) {
            self.history.pop_front();
        }
        let (since, before) = self.history[0];
        let rate = done.saturating_sub(before) as f64 / (now - since).as_secs_f64().max(0.1);
        let failed =
            results.counts().iter().filter(|(outcome, _)| outcome.is_failure()).map(|(_, count)| count).sum();
        let message = describe(done, self.total, failed, rate, hold);
        if !self.bar.is_hidden() {
            self.bar.set_position(done as u64);
            self.bar.set_message(message);
        } else if now >= self.next_line && !logging::is_quiet() {
            self.next_line = now + LINE_INTERVAL;
            logging::line(&message);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn describe(done: usize, total: usize, failed: usize, rate: f64, hold: Option<Duration>) -> String {
    let whole_seconds = |seconds: f64| duration::display(Duration::from_secs(seconds.ceil() as u64));
    let mut parts = vec![format!("{}/{} rows", grouped(done), grouped(total))];
    parts.extend((failed > 0).then(|| format!("{} failed", grouped(failed))));
    match hold {
        Some(left) => parts.push(format!("on hold for {}", whole_seconds(left.as_secs_f64()))),
        None if rate > 0.0 => {
            parts.push(format!("{rate:.*}/s", usize::from(rate < 100.0)));
            parts.push(format!("{} left", whole_seconds((total - done) as f64 / rate)));
        }
        None => parts.push("waiting".into()),
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_gives_the_rate_and_time_left_or_a_holds_countdown() {
        assert_eq!(describe(1000, 10_000, 0, 5.0, None), "1,000/10,000 rows, 5.0/s, 30m left");
        let hold = Some(Duration::from_millis(41_200));
        assert_eq!(describe(7, 9, 2, 5.0, hold), "7/9 rows, 2 failed, on hold for 42s");
    }
}
