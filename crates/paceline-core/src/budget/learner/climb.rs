//! The pace, and how it rises between refusals.

use bytemuck::{Pod, Zeroable};

use super::cycle::Sample;

/// The pace for a server of which nothing is known.
pub(super) const START: f64 = 10.0;

/// Bounds on the pace: one request in a quarter of an hour, and more than any machine can send.
const SLOWEST: f64 = 1.0 / super::LONGEST_GUESS;
const FASTEST: f64 = 1e8;

/// The pace creeps from this far under the limit to this far over it. A bucket gives back what the first
/// half saves; against a window, this is the use given up.
const BAND: f64 = 0.03;

/// The fastest growth, in e-folds for each [response time](Climb::response_time). The pace overshoots a
/// limit by about this factor before the refusal shows.
const TOP_SPEED: f64 = 2.0;

/// How sharply growth speeds up past the band. Less, and a raised limit goes unused for longer.
const ACCELERATION: f64 = 2.5;

/// Each time the limit is confirmed, the next creep takes this much longer, up to the most.
const PATIENCE_GAIN: f32 = 1.25;
const MOST_PATIENCE: f32 = 16.0;

/// A creep lasts at least this many times as long as the pause that its refusal costs.
const CREEP_FOR_A_PAUSE: f64 = 20.0;

/// An estimate further than this from the last means that the limit has moved.
const MOVED: f64 = 1.15;

/// The pace may grow to this many times the traffic that is really being sent.
const HEADROOM: f64 = 4.0;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Climb {
    /// Zero until something has moved it.
    pace: f64,
    /// The rate of the latest traffic.
    traffic: f64,
    /// The server's rate; zero until it has refused.
    limit: f32,
    /// How far back the server seems to count, where that is over a second.
    lag: f32,
    /// The length of a creep, in [`Self::shortest_creep`]s.
    patience: f32,
    latency: f32,
    /// A slower pace that stands in for `pace` until the next change of limit, or zero.
    ceiling: f32,
    /// The highest that `limit` has lately been.
    peak: f32,
}

impl Climb {
    /// Seconds between requests; zero when it is left to a stated rate.
    pub(super) fn interval(&self, auto: bool) -> f64 {
        if !auto && !self.knows_limit() {
            return 0.0;
        }
        let ceiling = if self.ceiling > 0.0 { self.ceiling.into() } else { FASTEST };
        1.0 / self.pace().min(ceiling).max(SLOWEST)
    }

    fn pace(&self) -> f64 {
        if self.pace > 0.0 { self.pace } else { START }
    }

    pub(super) fn knows_limit(&self) -> bool {
        self.limit > 0.0
    }

    pub(super) fn limit(&self) -> f64 {
        self.limit.into()
    }

    /// A pace far past the limit shows that the limit has risen, though not yet how far.
    pub(super) fn learned_rate(&self) -> Option<f64> {
        self.knows_limit().then(|| self.limit().max(self.pace / 2.0))
    }

    pub(super) fn lag(&self) -> f64 {
        f64::from(self.lag).max(1.0)
    }

    pub(super) fn is_past_limit(&self) -> bool {
        self.pace > self.limit()
    }

    /// Whether a refusal at `pace` came sooner than the limit would have it.
    pub(super) fn is_surprised_at(&self, pace: f64) -> bool {
        pace < self.limit() * (1.0 - BAND / 3.0)
    }

    /// Whether `pace` is one that only speeding up past the band reaches.
    pub(super) fn is_beyond_band(&self, pace: f64) -> bool {
        pace > self.limit() * (1.0 + BAND)
    }

    /// How long it takes to find out that the pace is too high.
    fn response_time(&self, interval: f64) -> f64 {
        self.lag().max(8.0 * interval).max(3.0 * f64::from(self.latency))
    }

    fn shortest_creep(&self, interval: f64) -> f64 {
        (1.5 * self.response_time(interval)).max(16.0 * interval)
    }

    pub(super) fn on_accepted(&mut self, sample: &Sample, auto: bool, may_grow: bool) {
        let pace = self.pace();
        let interval = 1.0 / pace;
        let memory = self.lag().max(16.0 * interval);
        self.traffic = (self.traffic * memory + sample.weight) / (memory + sample.true_gap);
        let latency = sample.latency as f32;
        self.latency += if self.latency > 0.0 { (latency - self.latency) / 16.0 } else { latency };

        // A success says that there is more room only if the pace was what held the request back.
        if !may_grow || sample.true_gap > 1.3 * interval * sample.weight || !(auto || self.knows_limit()) {
            return;
        }
        let response = self.response_time(interval);
        let (speed, unproven) = if self.knows_limit() {
            let creep = 2.0 * BAND / (self.shortest_creep(interval) * f64::from(self.patience));
            let excess = (pace / self.limit() - 1.0 - BAND).max(0.0);
            (creep + (ACCELERATION * excess).min(TOP_SPEED) / response, 0.0)
        } else {
            (TOP_SPEED / response, START)
        };
        if pace < self.limit().max(unproven + HEADROOM * self.traffic) {
            self.pace = (pace + speed * sample.weight.min(4.0)).min(FASTEST);
        }
    }

    /// Skips the climb to a rate that the server has stated.
    pub(super) fn start_at(&mut self, rate: f64) {
        if !self.knows_limit() {
            self.pace = rate;
        }
    }

    /// Slows for now to suit a limit of `rate`, without believing it yet.
    pub(super) fn stay_under(&mut self, rate: f64) {
        self.ceiling = (rate * (1.0 - BAND)) as f32;
    }

    /// Goes on as before the refusals.
    pub(super) fn resume(&mut self) {
        self.ceiling = 0.0;
    }

    pub(super) fn note_lag(&mut self, lag: f64) {
        self.lag = self.lag.max(lag.min(super::LONGEST_GUESS) as f32);
    }

    /// Takes `rate` as the limit, and starts a creep through it.
    pub(super) fn settle_on(&mut self, rate: f64) {
        let rate = rate.clamp(SLOWEST, FASTEST);
        if !self.knows_limit() {
            self.patience = 1.5;
        } else if rate > self.limit() * MOVED || rate < self.limit() / MOVED {
            self.patience = 1.0;
        }
        (self.limit, self.pace, self.ceiling) = (rate as f32, rate * (1.0 - BAND), 0.0);
    }

    /// Takes as the limit a `rate` that the server counts over about `length`.
    pub(super) fn settle_on_window(&mut self, rate: f64, length: f64) {
        self.note_lag(length);
        self.settle_on(rate);
    }

    /// Ends a creep that met the limit, at `rate`, and lost `pause` to the refusal.
    pub(super) fn confirm(&mut self, rate: f64, pause: f64) {
        if rate < self.limit() * MOVED && rate > self.limit() / MOVED {
            // A limit that has been lowered is often raised again, so it is tried more often.
            let lowered = self.limit * 1.5 < self.peak;
            let gain = if lowered { PATIENCE_GAIN.sqrt() } else { PATIENCE_GAIN };
            let worth_the_pause = CREEP_FOR_A_PAUSE * pause / self.shortest_creep(1.0 / rate);
            self.patience = (self.patience * gain).max(worth_the_pause as f32).min(MOST_PATIENCE);
            self.peak = self.limit.max(self.peak * 0.95);
            self.lag *= 0.95;
        }
        self.settle_on(rate);
    }
}
