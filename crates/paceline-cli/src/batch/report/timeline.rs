//! What happened when, in bounded memory. Times are from the start of the run.

use std::ops::Range;
use std::time::Duration;

use paceline::{Attempt, State};
use paceline_core::rate::{Rate, Unit};
use paceline_core::reading::Verdict;

/// Hosts that get a chart.
const MOST_CHARTS: usize = 8;
/// Past this many, slices are joined in pairs.
const MOST_SLICES: usize = 4096;
const MOST_HOLDS: usize = 1000;
/// Latencies are counted in steps of about 4%, from a microsecond up.
const STEPS_A_DOUBLING: f64 = 16.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Slice {
    pub(super) sent: u64,
    pub(super) throttled: u64,
    pub(super) failed: u64,
    /// The pace that the client allowed itself, when last read.
    pub(super) pace: Option<f64>,
}

impl Slice {
    pub(super) fn join(slices: &[Self]) -> Self {
        slices.iter().fold(Self::default(), |sum, slice| Self {
            sent: sum.sent + slice.sent,
            throttled: sum.throttled + slice.throttled,
            failed: sum.failed + slice.failed,
            pace: slice.pace.or(sum.pace),
        })
    }
}

pub(super) struct Chart {
    pub(super) host: String,
    /// Seconds in a slice.
    pub(super) step: u64,
    pub(super) slices: Vec<Slice>,
    pub(super) limit: Option<Rate>,
    pub(super) holds: Vec<Range<Duration>>,
    held_until: Duration,
}

impl Chart {
    fn slice(&mut self, now: Duration) -> &mut Slice {
        while (now.as_secs() / self.step) as usize >= MOST_SLICES {
            (self.slices, self.step) = (self.slices.chunks(2).map(Slice::join).collect(), self.step * 2);
        }
        let at = (now.as_secs() / self.step) as usize;
        self.slices.resize(self.slices.len().max(at + 1), Slice::default());
        &mut self.slices[at]
    }

    fn hold(&mut self, now: Duration, left: Duration) {
        self.held_until = now.saturating_add(left);
        let has_room = self.holds.len() < MOST_HOLDS;
        match self.holds.last_mut() {
            // It may have been lengthened, or released.
            Some(last) if last.end > now => last.end = self.held_until,
            _ if has_room && !left.is_zero() => self.holds.push(now..self.held_until),
            _ => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) length: Duration,
    pub(crate) sent: usize,
    pub(crate) throttled: usize,
    pub(super) charts: Vec<Chart>,
    latencies: Vec<u64>,
}

impl Timeline {
    /// `None` once there are enough.
    pub(crate) fn add_chart(&mut self, host: &str) -> Option<usize> {
        let index = Some(self.charts.len()).filter(|&index| index < MOST_CHARTS)?;
        let (host, held_until) = (host.to_owned(), Duration::ZERO);
        self.charts.push(Chart {
            host,
            step: 1,
            slices: Vec::new(),
            limit: None,
            holds: Vec::new(),
            held_until,
        });
        Some(index)
    }

    pub(crate) fn on_sent(&mut self, chart: Option<usize>, now: Duration) {
        self.sent += 1;
        if let Some(chart) = chart {
            self.charts[chart].slice(now).sent += 1;
        }
    }

    pub(crate) fn on_attempt(&mut self, chart: Option<usize>, now: Duration, attempt: &Attempt) {
        if attempt.status.is_some() {
            self.count_latency(attempt.latency);
        }
        let is_throttled = attempt.verdict == Verdict::Throttled;
        self.throttled += usize::from(is_throttled);
        let Some(chart) = chart.filter(|_| !matches!(attempt.verdict, Verdict::Ok | Verdict::Absent)) else {
            return;
        };
        let chart = &mut self.charts[chart];
        let slice = chart.slice(now.saturating_sub(attempt.latency));
        *(if is_throttled { &mut slice.throttled } else { &mut slice.failed }) += 1;
        // A short hold could fall between two readings.
        if let Some(wait) =
            attempt.wait.filter(|&wait| is_throttled && now.saturating_add(wait) > chart.held_until)
        {
            chart.hold(now, wait);
        }
    }

    pub(crate) fn on_reading(&mut self, chart: usize, now: Duration, state: Option<&State>) {
        let (chart, Some(state)) = (&mut self.charts[chart], state) else { return };
        chart.limit = state.limit.filter(|limit| limit.unit() == Unit::REQUESTS);
        chart.slice(now).pace = state.pace;
        chart.hold(now, state.hold.map_or(Duration::ZERO, |(left, _)| left));
    }

    /// The time left of the longest hold in force.
    pub(crate) fn hold_at(&self, now: Duration) -> Option<Duration> {
        self.charts
            .iter()
            .filter_map(|chart| chart.held_until.checked_sub(now))
            .max()
            .filter(|left| !left.is_zero())
    }

    pub(super) fn count_latency(&mut self, latency: Duration) {
        let step = ((latency.as_secs_f64() * 1e6).max(1.0).log2() * STEPS_A_DOUBLING) as usize;
        self.latencies.resize(self.latencies.len().max(step + 1), 0);
        self.latencies[step] += 1;
    }

    /// Each latency in seconds, from the least, and how many replies took about that long.
    pub(super) fn latencies(&self) -> impl Iterator<Item = (f64, u64)> {
        let seconds = |step: usize| ((step as f64 + 0.5) / STEPS_A_DOUBLING).exp2() / 1e6;
        self.latencies
            .iter()
            .enumerate()
            .skip_while(|&(_, &count)| count == 0)
            .map(move |(step, &count)| (seconds(step), count))
    }

    /// The latency that a `share` of replies did not exceed.
    pub(super) fn percentile(&self, share: f64) -> Option<f64> {
        let mut left = self.latencies.iter().sum::<u64>() as f64 * share;
        let reaches = |&(_, count): &(f64, u64)| {
            left -= count as f64;
            left <= 0.0
        };
        self.latencies().find(reaches).map(|(seconds, _)| seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_sends_fits_in_few_slices_and_none_is_lost() {
        let mut timeline = Timeline::default();
        let chart = timeline.add_chart("example.org");
        (0..604_800).step_by(7).for_each(|second| timeline.on_sent(chart, Duration::from_secs(second)));
        let slices = &timeline.charts[0].slices;
        assert!(slices.len() <= MOST_SLICES);
        assert_eq!(Slice::join(slices).sent, 86_400);
    }

    #[test]
    fn percentiles_are_within_a_step_of_the_truth() {
        let mut timeline = Timeline::default();
        assert_eq!(timeline.percentile(0.5), None);
        (1..=1000).for_each(|millis| timeline.count_latency(Duration::from_millis(millis)));
        for share in [0.5, 0.9, 1.0] {
            assert!((timeline.percentile(share).unwrap() / share - 1.0).abs() < 0.04, "{share}");
        }
    }
}
