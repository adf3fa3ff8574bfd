//! The traffic from one refusal to the next, and the limit that it measures.
//!
//! A token bucket is empty at both ends of a cycle, so what got through in between is its rate exactly.
//! A window is full just before the refusal, so the traffic of its last stretch is its rate. Times are
//! sums of the gaps between sends, not readings of a clock, so that idling does not count.

use bytemuck::{Pod, Zeroable};

use crate::budget::stamp::Heard;

/// A running mean with this share of a window for its memory is close to the mean over the window.
const MEMORY: f64 = 0.45;

/// `Retry-After` is in whole seconds, so the server may have had room up to this much sooner.
const WAIT_ROUNDING: f64 = 1.0;

/// A gap shorter than this is a hiccup, in which the server went on refilling.
const SHORTEST_IDLING: f64 = 0.2;

/// A gap longer than this is no caller's pace.
const LONGEST_PACE: f64 = 120.0;

/// A silence longer than this, and than any pause that we chose, is the caller's idling.
const LONGEST_RETRY_GAP: f64 = 20.0;

/// One reply, placed by when its request was sent.
pub(super) struct Sample {
    sequence: u64,
    /// The sequence number of the latest send when the reply came.
    latest: u64,
    /// How many requests it counts as.
    pub weight: f64,
    /// The time since the send before.
    pub true_gap: f64,

    /// The gap that the pace asked for.
    interval: f64,
    pub latency: f64,
}

impl Sample {
    pub(super) fn of(heard: Heard<'_>) -> Self {
        let stamp = heard.stamp();
        let weight = heard.report.cost.requests().max(1) as f64;
        let (gap, interval) = (f64::from(stamp.gap), f64::from(stamp.interval).max(1e-9));
        Self {
            sequence: stamp.sequence,
            latest: heard.latest,
            weight,
            true_gap: weight * gap,

            interval,
            latency: heard.report.latency.as_secs_f64(),
        }
    }
}

/// What a cycle shows of the limit.
pub(super) struct Measure {
    /// The rate over all of it, which is a bucket's rate and no more than a window's.
    pub whole: f64,
    /// The rate over its last stretch, which is a window's rate and no less than a bucket's.
    pub recent: f64,
    /// How many got through.
    pub accepted: f64,
    /// It ended before a window could have filled.
    pub is_brief: bool,
    /// The pace at its refusal.
    pub pace: f64,
    /// The time that its refusal cost.
    pub pause: f64,
}

/// How a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// With no hint.
    Bare,
    /// With a wait.
    Named,
    /// With a bare 503, which may as well be an outage.
    Unavailable,
    /// For a reason that leaves nothing to learn about the pace.
    Explained,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cycle {
    /// Sends up to this one belong to earlier cycles.
    starts_after: u64,
    /// Sends up to this one left before the first refusal was heard. Zero while there has been none.
    unwarned: u64,
    /// Sends up to this one left before the latest pause was set.
    unpaused: u64,
    accepted: f64,
    busy: f64,
    /// A running mean of the rate.
    recent: f64,
    /// Requests accepted after the first refusal, and their time.
    stragglers: f32,
    straggling: f32,
    /// The time of all the refused requests, and of those since the last success.
    refused_time: f32,
    streak: f32,
    /// The pace when the first refused request was sent.
    refused_pace: f32,
    /// The gap to leave before trying again.
    pause: f32,
    /// The part of a named wait that `streak` already holds.
    wait_counted: f32,
    repeats: u16,
    kind: u16,
}

impl Cycle {
    /// The next cycle, which `first` opens.
    pub(super) fn followed_by(&self, first: &Sample) -> Self {
        Self { recent: self.recent, starts_after: first.sequence, accepted: first.weight, ..Self::zeroed() }
    }

    pub(super) fn includes(&self, sample: &Sample) -> bool {
        sample.sequence > self.starts_after
    }

    /// Whether a request has been refused, and none sent since has got through.
    pub(super) fn is_ending(&self) -> bool {
        self.unwarned > 0
    }

    pub(super) fn is_ended_by(&self, accepted: &Sample) -> bool {
        self.is_ending() && accepted.sequence > self.unwarned
    }

    /// Whether, with `latest` sent, a request has gone since the pause was set.
    pub(super) fn has_tried_again(&self, latest: u64) -> bool {
        latest > self.unpaused
    }

    pub(super) fn kind(&self) -> Kind {
        [Kind::Bare, Kind::Named, Kind::Unavailable, Kind::Explained][usize::from(self.kind % 4)]
    }

    pub(super) fn accepted(&self) -> f64 {
        self.accepted + f64::from(self.stragglers)
    }

    pub(super) fn refused_pace(&self) -> f64 {
        self.refused_pace.into()
    }

    pub(super) fn pause(&self) -> f64 {
        self.pause.into()
    }

    /// How long the server is known to have refused everything.
    pub(super) fn blocked_for(&self) -> f64 {
        self.streak.into()
    }

    /// The cycle's length up to its last refusal.
    pub(super) fn length(&self) -> f64 {
        self.busy + f64::from(self.straggling + self.refused_time)
    }

    pub(super) fn add(&mut self, sample: &Sample, lag: f64) {
        if self.includes(sample) {
            self.time_first(sample);
            let gap = self.gap_of(sample);
            (self.accepted, self.busy) = (self.accepted + sample.weight, self.busy + gap);
            self.recent += (sample.weight - self.recent * gap) / (gap / 2.0 + MEMORY * lag).max(gap);
        }
    }

    /// The time that a request took of the cycle, with a burst spread out and idling left out. One long gap
    /// is idling, but a row of them is the caller's pace.
    fn gap_of(&self, sample: &Sample) -> f64 {
        let usual = sample.weight / self.recent;
        let longest = if sample.true_gap > LONGEST_PACE { usual } else { (4.0 * usual).max(SHORTEST_IDLING) };
        sample.true_gap.min(longest).max(sample.weight * sample.interval)
    }

    /// The gap before a cycle's first request is the last cycle's pause, so it takes the second's.
    fn time_first(&mut self, second: &Sample) {
        if self.busy == 0.0 {
            let pace = 1.0 / second.interval;
            self.recent = if self.recent > 0.0 { self.recent.min(pace) } else { pace };
            self.busy = self.accepted * self.gap_of(second) / second.weight;
            self.recent = second.weight / self.gap_of(second);
        }
    }

    pub(super) fn add_straggler(&mut self, sample: &Sample) {
        self.stragglers += sample.weight as f32;
        self.straggling += self.gap_of(sample) as f32;
        if self.repeats == 0 && self.kind() != Kind::Named {
            self.streak = 0.0;
        }
    }

    /// Counts a refusal. Returns how many pauses in a row have now proved too short, or zero if this
    /// request left before the latest one was set.
    pub(super) fn add_refusal(&mut self, sample: &Sample, kind: Kind, wait: f64) -> u32 {
        let is_first = !self.is_ending();
        let is_repeat = !is_first && sample.sequence > self.unpaused;
        if is_first {
            self.time_first(sample);
        }
        let mut gap = self.gap_of(sample);
        if is_first {
            (self.unwarned, self.kind) = (sample.latest.max(1), kind as u16);
            self.refused_pace = (1.0 / sample.interval) as f32;
        } else if is_repeat {
            self.repeats = self.repeats.saturating_add(1);
            let expected = self.pause().max(self.wait_counted.into()).max(sample.interval);
            if sample.true_gap < 2.0 * expected + LONGEST_RETRY_GAP {
                gap = (sample.true_gap - f64::from(self.wait_counted)).max(0.0);
            }
        }
        if is_first || is_repeat {
            self.wait_counted = (wait - WAIT_ROUNDING).max(0.0) as f32;
            gap += f64::from(self.wait_counted);
            self.unpaused = sample.latest;
        }
        self.refused_time += gap as f32;
        self.streak += gap as f32;
        if is_repeat && wait == 0.0 {
            self.pause = self.next_pause(kind);
        }
        if is_repeat { self.repeats.into() } else { 0 }
    }

    /// Doubling finds the end of a short block in few tries. For a long one, it would overshoot by too much.
    fn next_pause(&self, kind: Kind) -> f32 {
        match kind {
            // The breaker takes over from here, and must be able to notice a recovery promptly.
            Kind::Unavailable => self.streak.min(0.5),
            _ => self.streak.min(2.0).max(self.streak / 2.0),
        }
    }

    /// The time before `first`, the request that got through, in which the server may have had room.
    pub(super) fn idle_before(&self, first: &Sample) -> f64 {
        let chosen = self.pause().max(if self.kind() == Kind::Named { WAIT_ROUNDING } else { 0.0 });
        let waited = first.true_gap - f64::from(self.wait_counted);
        let longest = if self.kind() == Kind::Named { chosen } else { chosen.max(self.blocked_for()) };
        (waited.min(longest) - 1.0 / self.refused_pace()).max(0.0)
    }

    /// Starts the measurement afresh.
    pub(super) fn forget_traffic(&mut self) {
        (self.accepted, self.busy) = (0.0, 0.0);
    }

    /// How far back the server must count, to have refused for as long as it did.
    pub(super) fn window_at_least(&self, idle: f64) -> f64 {
        let blocked = self.blocked_for() - 1.0 / self.refused_pace();
        (3.0 * blocked).min(self.length() + idle / 2.0)
    }

    /// The rate of the last stretch before the refusal.
    pub(super) fn rate_before(&self, lag: f64) -> f64 {
        if self.busy > 0.0 && self.busy <= lag { self.accepted / self.busy } else { self.recent }
    }

    /// The server's rate, given that it had room again at some point in `idle` after the last refusal.
    pub(super) fn measure(&self, idle: f64, lag: f64) -> Measure {
        // After a long cycle, only rounding is likely to have kept us waiting.
        let shut = idle / 2.0 * (lag / self.busy).min(1.0);
        let whole = self.accepted().max(1.0) / (self.length() + shut);
        let accepted = self.rate_before(lag) * lag + f64::from(self.stragglers);
        // The first refusal came as the window filled, and took none of its time.
        let after = (self.length() - self.busy - 1.0 / self.refused_pace()).max(0.0);
        let shut = if self.kind() == Kind::Named && after < lag / 2.0 { 0.0 } else { shut };
        let is_brief = self.busy < lag * 0.9;
        Measure {
            whole,
            recent: if is_brief { whole } else { accepted / (lag + after + shut) },
            accepted: self.accepted(),
            is_brief,
            pace: self.refused_pace(),
            pause: self.blocked_for() + idle,
        }
    }
}
