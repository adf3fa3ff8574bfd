//! The ways in which servers count requests. Times are measured from the server's first arrival.

use std::collections::VecDeque;
use std::time::Duration;

/// Forgives the rounding of a bucket's level, so that exact spacing is never refused.
const ROUNDING: f64 = 1e-9;

/// One limit, and what it has counted so far. It reads no clock.
#[derive(Clone, Debug)]
pub struct Limit {
    counter: Counter,
    /// A window's count, or a bucket's size.
    capacity: u64,
    per_second: f64,
    counts_refusals: bool,
    /// New rates and when they start, latest first.
    changes: Vec<(Duration, f64)>,
}

#[derive(Clone, Debug)]
enum Counter {
    Sliding {
        window: Duration,
        taken: VecDeque<Duration>,
    },
    Fixed {
        window: Duration,
        phase: Duration,
        index: u128,
        used: u64,
    },
    Bucket {
        used: f64,
        at: Duration,
    },
    /// nginx keeps thousandths of a request, and the millisecond of the last one that it accepted.
    Leaky {
        excess: u64,
        accepted_ms: Option<u64>,
    },
}

/// Where a client stands with a [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    /// The most that can be sent at once.
    pub capacity: u64,
    /// How many would be accepted now.
    pub remaining: u64,
    /// The time in which the whole capacity is renewed.
    pub window: Duration,
    /// The time until `remaining` next grows.
    pub more_in: Duration,
    /// The time until the whole capacity is back.
    pub full_in: Duration,
}

impl Limit {
    fn new(counter: Counter, capacity: u64, per_second: f64) -> Self {
        assert!(per_second > 0.0 && per_second.is_finite(), "a limit needs a rate above zero");
        Self { counter, capacity, per_second, counts_refusals: false, changes: Vec::new() }
    }

    /// At most `count` in any second.
    pub fn per_second(count: u64) -> Self {
        Self::sliding(count, Duration::from_secs(1))
    }

    /// At most `count` in any `window`.
    pub fn sliding(count: u64, window: Duration) -> Self {
        let counter = Counter::Sliding { window, taken: VecDeque::new() };
        Self::new(counter, count, count as f64 / window.as_secs_f64())
    }

    /// At most `count` in each consecutive `window`.
    pub fn fixed(count: u64, window: Duration) -> Self {
        let counter = Counter::Fixed { window, phase: Duration::ZERO, index: 0, used: 0 };
        Self::new(counter, count, count as f64 / window.as_secs_f64())
    }

    /// A token bucket that holds `burst`, starts full and gains `per_second`.
    pub fn bucket(per_second: f64, burst: u64) -> Self {
        Self::new(Counter::Bucket { used: 0.0, at: Duration::ZERO }, burst.max(1), per_second)
    }

    /// nginx's `limit_req burst=N nodelay`, which admits `burst + 1` at once on a millisecond clock.
    pub fn leaky(per_second: f64, burst: u64) -> Self {
        Self::new(Counter::Leaky { excess: 0, accepted_ms: None }, burst.saturating_add(1), per_second)
    }

    /// Refused requests spend the allowance too. A bucket's debt stops at one more bucketful; nginx
    /// never counts them.
    pub fn counting_refusals(mut self) -> Self {
        self.counts_refusals = true;
        self
    }

    /// From `at` on, the rate is `per_second`. A window keeps its length, and a bucket its size.
    pub fn changing_to(mut self, at: Duration, per_second: f64) -> Self {
        assert!(per_second > 0.0, "a limit needs a rate above zero");
        self.changes.push((at, per_second));
        self.changes.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
        self
    }

    /// The first arrival comes this far into a fixed window. Other kinds have no phase.
    pub fn with_phase(mut self, elapsed: Duration) -> Self {
        if let Counter::Fixed { phase, .. } = &mut self.counter {
            *phase = elapsed;
        }
        self
    }

    /// Whether refused requests are counted.
    pub fn counts_refusals(&self) -> bool {
        self.counts_refusals && !matches!(self.counter, Counter::Leaky { .. })
    }

    /// Counts one request, whether or not there is room for it.
    pub fn take(&mut self, now: Duration) {
        self.advance(now);
        let level = self.leaky_level(now);
        match &mut self.counter {
            Counter::Sliding { taken, .. } => {
                taken.push_back(now);
                // Only the newest `capacity` decide when there is room again.
                if taken.len() as u64 > self.capacity {
                    taken.pop_front();
                }
            }
            Counter::Fixed { used, .. } => *used += 1,
            Counter::Bucket { used, .. } => *used = (*used + 1.0).min(2.0 * self.capacity as f64),
            Counter::Leaky { excess, accepted_ms } => {
                (*excess, *accepted_ms) = (level, Some(now.as_millis() as u64));
            }
        }
    }

    /// What is left at `now`, which must not go backwards.
    pub fn standing(&mut self, now: Duration) -> Standing {
        self.advance(now);
        let capacity = self.capacity;
        let (used, window, more_in, full_in) = match &self.counter {
            Counter::Sliding { window, taken } => {
                let expiry = |at: Option<&Duration>| at.map_or(Duration::ZERO, |at| *at + *window - now);
                (taken.len() as u64, *window, expiry(taken.front()), expiry(taken.back()))
            }
            Counter::Fixed { window, phase, used, .. } => {
                let elapsed = Duration::from_nanos(((now + *phase).as_nanos() % window.as_nanos()) as u64);
                (*used, *window, *window - elapsed, *window - elapsed)
            }
            Counter::Bucket { used, .. } => return self.bucket_standing(*used),
            Counter::Leaky { .. } => return self.bucket_standing(self.leaky_level(now) as f64 / 1000.0),
        };
        Standing { capacity, remaining: capacity.saturating_sub(used), window, more_in, full_in }
    }

    fn bucket_standing(&self, used: f64) -> Standing {
        let time_for = |tokens: f64| {
            Duration::try_from_secs_f64(tokens.max(0.0) / self.per_second).unwrap_or(Duration::MAX)
        };
        let capacity = self.capacity as f64;
        let remaining = (capacity - used + ROUNDING).max(0.0).floor();
        Standing {
            capacity: self.capacity,
            remaining: remaining as u64,
            window: time_for(capacity),
            more_in: time_for((remaining + 1.0 - (capacity - used)).min(used)),
            full_in: time_for(used),
        }
    }

    /// The excess that nginx would compute for a request arriving at `now`.
    fn leaky_level(&self, now: Duration) -> u64 {
        let Counter::Leaky { excess, accepted_ms: Some(last) } = self.counter else { return 0 };
        let thousandths = (self.per_second * 1000.0) as u64;
        (excess + 1000).saturating_sub(thousandths.saturating_mul(now.as_millis() as u64 - last) / 1000)
    }

    fn advance(&mut self, now: Duration) {
        while let Some((at, per_second)) = self.changes.pop_if(|(at, _)| *at <= now) {
            self.expire(at);
            self.per_second = per_second;
            if let Counter::Sliding { window, .. } | Counter::Fixed { window, .. } = self.counter {
                self.capacity = ((per_second * window.as_secs_f64()).round() as u64).max(1);
            }
        }
        self.expire(now);
    }

    fn expire(&mut self, now: Duration) {
        match &mut self.counter {
            Counter::Sliding { window, taken } => {
                while taken.front().is_some_and(|&at| at + *window <= now)
                    || taken.len() as u64 > self.capacity
                {
                    taken.pop_front();
                }
            }
            Counter::Fixed { window, phase, index, used } => {
                let current = (now + *phase).as_nanos() / window.as_nanos();
                if current != *index {
                    (*index, *used) = (current, 0);
                }
            }
            Counter::Bucket { used, at } => {
                *used = (*used - now.saturating_sub(*at).as_secs_f64() * self.per_second).max(0.0);
                *at = now;
            }
            Counter::Leaky { .. } => {}
        }
    }
}
