//! The pace, and how it rises between refusals.

use bytemuck::{Pod, Zeroable};

use super::cycle::{Measure, Sample};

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

/// The growth back to the band after an overshoot. A window frees places at the pace that filled it, so
/// this is no faster than the overshoot was.
const RETURN_SPEED: f64 = 1.7;

/// Each time the limit is confirmed, the next creep takes this much longer, up to the most.
const PATIENCE_GAIN: f32 = 1.35;
const MOST_PATIENCE: f32 = 16.0;

/// A refusal this far past the new limit measures it only roughly. In place of a creep, the pace then grows
/// steadily, at this speed, and speeds up only when it is as far past again.
const ROUGH: f64 = 1.4;
const SEARCH_SPEED: f64 = 0.2;

/// What a short run of refusals leaves of the pace, at least.
const DEEPEST_CUT: f64 = 0.45;

/// The speed at which the pace leaves the band.
const TAKE_OFF: f64 = 0.03;

/// A creep lasts at least this many times as long as the pause that its refusal costs.
const CREEP_FOR_A_PAUSE: f64 = 20.0;

/// An estimate further than this from the last means that the limit has moved.
const MOVED: f64 = 1.15;

/// A request that left within this many intervals of the last was held back by the pace. Processes book their
/// turns ahead, so under a rising pace they leave well over one apart.
const PRESSED: f64 = 1.8;

/// The pace may grow to this many times the traffic that is really being sent.
const HEADROOM: f64 = 4.0;

/// What a cycle's refusal did to the belief in the limit.
pub(super) enum Outcome {
    /// It came where it was expected.
    Confirmed,
    /// It came at a pace that had been shown to work.
    Surprised,
    /// It came beyond the limit, or short of a guess.
    Searching,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Climb {
    /// Zero until something has moved it.
    pace: f64,
    /// The rate of the latest traffic.
    traffic: f32,
    /// The server's rate; zero until it has refused.
    limit: f32,
    /// How far back the server seems to count, where that is over a second.
    lag: f32,
    /// The length of a creep, in [`Self::shortest_creep`]s; zero while searching.
    patience: f32,
    latency: f32,
    /// A slower pace that stands in for `pace` until the next change of limit, or zero.
    ceiling: f32,
    /// The highest that `limit` has lately been.
    peak: f32,
    /// What the last cycle got through, which `limit` may guess beyond.
    proven: f32,
    /// From 0 to 1, how far such guesses have been wrong, as they are against a bucket.
    caution: f32,
    /// The pace at which the return from an overshoot began, or zero.
    returns_from: f32,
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
        let traffic = (f64::from(self.traffic) * memory + sample.weight) / (memory + sample.true_gap);
        self.traffic = traffic as f32;
        let latency = sample.latency as f32;
        self.latency += if self.latency > 0.0 { (latency - self.latency) / 16.0 } else { latency };

        // A success says that there is more room only if the pace was what held the request back.
        if !may_grow || sample.true_gap > PRESSED * interval * sample.weight || !(auto || self.knows_limit())
        {
            return;
        }

        let speed = self.speed(pace);
        let unproven = if self.knows_limit() { 0.0 } else { START };
        if pace < self.limit().max(unproven + HEADROOM * traffic) {
            self.pace = (pace + speed * sample.weight.min(4.0)).min(FASTEST);
        }
    }

    /// How fast the pace grows from `pace`, in e-folds a second. Each success adds this much to it.
    fn speed(&self, pace: f64) -> f64 {
        let (limit, response) = (self.limit(), self.response_time(1.0 / pace));
        let past = |edge: f64| (ACCELERATION * (pace / limit - edge)).clamp(0.0, TOP_SPEED);
        let under_band = limit * (1.0 - BAND) - pace;
        if !self.knows_limit() {
            TOP_SPEED / response
        } else if under_band > limit * 1e-6 {
            (RETURN_SPEED / self.lag()).min(under_band)
        } else if self.patience == 0.0 {
            (SEARCH_SPEED + past(ROUGH)) / response
        } else if pace < limit * (1.0 + BAND) {
            2.0 * BAND / (self.shortest_creep(1.0 / pace) * f64::from(self.patience))
        } else {
            (TAKE_OFF + past(1.0 + BAND)) / response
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
        if self.patience < 1.0 || rate > self.limit() * MOVED || rate < self.limit() / MOVED {
            self.patience = 1.0;
        }
        (self.limit, self.pace, self.ceiling) = (rate as f32, rate * (1.0 - BAND), 0.0);
        (self.proven, self.returns_from) = (self.limit, 0.0);
    }

    /// Goes back to `limit`, and forgets the window that noise seemed to show.
    pub(super) fn restore(&mut self, limit: f64) {
        self.lag = 0.0;
        self.settle_on(limit);
    }

    /// Takes as the limit a `rate` that the server counts over about `length`.
    pub(super) fn settle_on_window(&mut self, rate: f64, length: f64) {
        self.note_lag(length);
        self.settle_on(rate);
    }

    /// Takes as the limit a little under `rate`, at which the server blocked us for `penalty`.
    pub(super) fn settle_under_penalty(&mut self, rate: f64, penalty: f64) {
        self.settle_on(rate * (1.0 - 2.0 * BAND));
        self.note_lag(penalty);
        self.patience = self.patience.max(MOST_PATIENCE / 4.0);
    }

    /// Moves the limit to what a cycle has shown.
    pub(super) fn remeasure(&mut self, measure: &Measure) -> Outcome {
        if measure.is_brief && measure.pace < f64::from(self.returns_from) * MOVED {
            // A window may still be full of the overshoot. If the limit is wrong, the next refusal will say so.
            (self.pace, self.ceiling, self.returns_from) = (measure.whole.min(measure.pace) * 0.8, 0.0, 0.0);
            return Outcome::Searching;
        }
        let proven = f64::from(self.proven);
        match self.follow(measure) {
            _ if self.limit() < proven * (1.0 - BAND) => {
                self.patience = (self.patience / PATIENCE_GAIN).max(1.0);
                Outcome::Surprised
            }
            _ if measure.pace < proven => Outcome::Surprised,
            outcome => outcome,
        }
    }

    fn follow(&mut self, measure: &Measure) -> Outcome {
        let (before, proven) = (self.limit(), f64::from(self.proven));
        let was_guess = before > proven * (1.0 + BAND);
        if measure.pace >= before && !(was_guess && measure.is_brief) {
            return self.confirm(measure);
        }
        if !was_guess {
            self.fall_back(measure, 0.0);
            return Outcome::Surprised;
        }

        if measure.is_brief {
            self.caution += (1.0 - self.caution) * 0.8;
            self.fall_back(measure, proven.min(measure.pace * (1.0 - BAND)));
        } else {
            self.settle_between(measure, self.caution.into());
            self.caution += (1.0 - self.caution) * 0.5;
        }
        Outcome::Searching
    }

    /// Ends a cycle that was refused under the limit.
    fn fall_back(&mut self, measure: &Measure, floor: f64) {
        // The refused request found some part of a token, which matters when few got through.
        let rate = measure.whole * (1.0 + 0.3 / measure.accepted);
        // A few refusals in a row happen by chance too, and a deep cut is slow to undo.
        let is_short_run = measure.pause * measure.pace < 16.0;
        let floor = if is_short_run { floor.max(measure.pace * DEEPEST_CUT) } else { floor };
        self.settle_on(rate.min(measure.pace).max(floor));
    }

    /// Ends a cycle that passed the limit.
    fn confirm(&mut self, measure: &Measure) -> Outcome {
        let (before, proven, patience) = (self.limit(), f64::from(self.proven), self.patience);
        // No bucket at the old limit could have let so much through, so old doubts do not apply.
        let has_risen = measure.whole > before * (1.0 + 2.0 * BAND) && !self.is_costly(measure);
        let caution = if has_risen { 0.0 } else { self.caution.into() };
        self.settle_between(measure, caution);
        self.caution *= 0.9;
        let change = (self.limit() / before - 1.0).abs();
        if !measure.is_brief && measure.pace > self.limit() * ROUGH && caution < 0.5 {
            self.patience = 0.0;
            return Outcome::Searching;
        }
        if change > MOVED - 1.0 || self.limit() < proven * (1.0 - BAND / 2.0) {
            return Outcome::Searching;
        }
        // A limit that has been lowered is often raised again, so it is tried more often.
        let lowered = self.limit * 1.5 < self.peak;
        let patience =
            if lowered { patience * PATIENCE_GAIN.sqrt() } else { (patience * PATIENCE_GAIN).max(2.0) };
        let worth_the_pause = CREEP_FOR_A_PAUSE * measure.pause / self.shortest_creep(1.0 / self.limit());
        self.patience = patience.max(worth_the_pause as f32).clamp(1.0, MOST_PATIENCE);
        self.peak = self.limit.max(self.peak * 0.95);
        self.lag *= 0.95;
        if change < BAND { Outcome::Confirmed } else { Outcome::Searching }
    }

    /// Whether the refusal stopped us for long enough to drain a window, and to make another one dear.
    fn is_costly(&self, measure: &Measure) -> bool {
        measure.pause > self.lag() / 2.0
    }

    /// Settles on a window's reading of `measure`, or as `caution` nears 1, on a bucket's.
    fn settle_between(&mut self, measure: &Measure, caution: f64) {
        // The creep should end, not pass its middle, where a window is full.
        let guess = (measure.recent / (1.0 + 0.7 * BAND) - measure.whole).max(0.0);
        let before = self.limit();
        self.settle_on(measure.whole + guess * (1.0 - caution));
        self.proven = measure.whole as f32;
        if !measure.is_brief && !self.is_costly(measure) {
            let a_window_ago = measure.recent * (measure.recent / measure.pace).max(0.4);
            self.pace = self.pace.min(a_window_ago.max(before.min(self.limit()) * (1.0 - BAND)));
            if self.pace * MOVED < self.limit() {
                self.returns_from = self.pace as f32;
            }
        }
    }
}
