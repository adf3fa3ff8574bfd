//! What the simulated server saw.

use std::ops::Range;
use std::time::Duration;

/// What became of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It was answered.
    Served,
    /// It was over a limit.
    Refused,
    /// It was within the limits, and refused at random.
    Unlucky,
    /// It met an outage or a block.
    Failed,
}

/// The result of a run.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Every request, in order of arrival.
    pub arrivals: Vec<(Duration, Fate)>,
    /// How many a client that knew everything could have had admitted.
    pub most_possible: usize,
}

impl Outcome {
    /// How many requests met `fate`.
    pub fn count(&self, fate: Fate) -> usize {
        self.count_in(0.0..f64::INFINITY, fate)
    }

    /// How many that arrived in this range of seconds met `fate`.
    pub fn count_in(&self, seconds: Range<f64>, fate: Fate) -> usize {
        self.arrivals.iter().filter(|(at, met)| *met == fate && seconds.contains(&at.as_secs_f64())).count()
    }

    /// The share of the server's limit that was used.
    pub fn used(&self) -> f64 {
        (self.count(Fate::Served) + self.count(Fate::Unlucky)) as f64 / self.most_possible as f64
    }

    /// The share of requests that were over a limit.
    pub fn refused_share(&self) -> f64 {
        self.count(Fate::Refused) as f64 / self.arrivals.len() as f64
    }

    /// The time of the last arrival, in seconds.
    pub fn finished(&self) -> f64 {
        self.arrivals.last().map_or(0.0, |(at, _)| at.as_secs_f64())
    }
}
