//! One client's limits, worked out once so that an admission only compares and adds.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::cost::{Cost, NeverFits};
use super::record::WINDOWS;
use crate::moment::nanos;
use crate::rate::{InvalidRate, Pace, Rate, Unit};

/// A server counts a request a little after we write it, and not equally late each time. Every window is
/// stretched by this much. More would idle over 5% of a one-second limit once timers are allowed for.
pub const MARGIN: Duration = Duration::from_millis(20);

/// How late a waiter may wake and still be given the slot it was due. Timers fire up to 2 ms late, which
/// at 1,000 a second would otherwise halve the rate. Windows are stretched by this too.
pub const CATCH_UP: Duration = Duration::from_millis(3);

/// Windows this long are allowances to be spent when needed, not a pace.
pub(super) const ALLOWANCE: Duration = Duration::from_secs(3600);

/// A bucket refills this much slower than stated, since two clocks never run quite alike.
const CLOCK_DRIFT: f64 = 1.001;

/// A rate of requests, as a record keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StatedRate {
    pub amount: f64,
    /// Nanoseconds.
    pub window: u64,
}

/// How the shortest stated window shapes the gaps between sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spacing {
    pub rate: Rate,
    pub stated: StatedRate,
    /// Nanoseconds for each request, margins included.
    pub interval: f64,
    /// The same in whole nanoseconds, which spares most admissions two slow conversions.
    pub gap: u64,
    pub burst: u64,
}

/// At most `most` of `unit` in any `length`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WindowLimit {
    pub unit: Unit,
    pub length: u64,
    pub most: u64,
}

/// What one client promises to stay within, measured against everyone's sends.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub(super) spacing: Option<Spacing>,
    /// Nanoseconds between requests at the stated rate; zero when none is stated.
    interval: f64,
    pub(super) windows: Vec<WindowLimit>,
    pace: Pace,
    /// The most requests in flight.
    pub concurrency: u32,
    /// Whether refusals lower the pace.
    pub adaptive: bool,
    /// A hold after a refusal that names no wait.
    pub throttle_hold: Option<Duration>,
    /// The ceiling on a hold that a server asks for.
    pub max_hold: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            spacing: None,
            interval: 0.0,
            windows: Vec::new(),
            pace: Pace::Auto,
            concurrency: 256,
            adaptive: true,
            throttle_hold: None,
            max_hold: Duration::from_secs(24 * 3600),
        }
    }
}

impl Limits {
    /// Limits for `pace`, with every other setting at its default. A `burst` above 1 makes the shortest
    /// rate a token bucket.
    pub fn new(pace: Pace, burst: u64) -> Result<Self, InvalidRate> {
        let rates = if let Pace::Stated(rates) = &pace { &rates[..] } else { &[] };
        if rates.len() > WINDOWS {
            return Err(InvalidRate(format!(
                "{} rates were given, and a budget takes {WINDOWS}",
                rates.len()
            )));
        }
        let spacing = rates
            .iter()
            .filter(|rate| rate.unit() == Unit::REQUESTS && (rate.window() < ALLOWANCE || burst > 1))
            .min_by(|a, b| a.window().cmp(&b.window()).then(a.amount().total_cmp(&b.amount())))
            .map(|rate| Spacing::new(*rate, burst));
        if burst > 1 && spacing.is_none() && pace != Pace::Off {
            return Err(InvalidRate(format!("burst {burst} needs a rate to refill at, such as 10/s")));
        }
        let windows = rates.iter().filter_map(|rate| WindowLimit::new(rate, spacing.as_ref())).collect();
        let interval = spacing.map_or(0.0, |spacing| spacing.interval);
        Ok(Self { spacing, interval, windows, pace, ..Self::default() })
    }

    /// The limits that a record's display fields describe.
    pub(super) fn last_stated(stated: StatedRate, burst: u64) -> Self {
        Rate::new(stated.amount, Duration::from_nanos(stated.window))
            .and_then(|rate| Self::new(Pace::Stated(vec![rate]), burst))
            .unwrap_or_default()
    }

    /// The pace as it was given.
    pub fn pace(&self) -> &Pace {
        &self.pace
    }

    /// How many may go at once when idle.
    pub fn burst(&self) -> u64 {
        self.spacing.map_or(1, |spacing| spacing.burst)
    }

    /// Whether the gap between sends has to be found, because no stated rate sets it.
    pub fn is_auto(&self) -> bool {
        self.spacing.is_none() && self.pace != Pace::Off
    }

    /// The least time that `requests` queued ahead of another add to its wait.
    pub fn time_for(&self, requests: u64) -> Duration {
        Duration::from_nanos((requests.saturating_sub(self.burst() - 1) as f64 * self.interval()) as u64)
    }

    /// Fails if `cost` is more than these limits ever allow at once.
    #[inline]
    pub fn check(&self, cost: &Cost) -> Result<(), NeverFits> {
        if cost.is_single() { Ok(()) } else { self.check_each_unit(cost) }
    }

    #[cold]
    fn check_each_unit(&self, cost: &Cost) -> Result<(), NeverFits> {
        let spaced = self
            .spacing
            .map(|s| (Unit::REQUESTS, if s.burst > 1 { s.burst } else { s.rate.amount().ceil() as u64 }));
        let windows = self.windows.iter().map(|window| (window.unit, window.most));
        match spaced.into_iter().chain(windows).find(|(unit, most)| cost.of(*unit) > *most) {
            Some((unit, most)) => Err(NeverFits { unit, cost: cost.of(unit), most }),
            None => Ok(()),
        }
    }

    pub(super) fn interval(&self) -> f64 {
        self.interval
    }
}

/// A window's length with its margins, in nanoseconds.
pub(super) fn stretched(length: u64) -> u64 {
    length.saturating_add(nanos(MARGIN).min(length / 4) + nanos(CATCH_UP))
}

impl Spacing {
    fn new(rate: Rate, burst: u64) -> Self {
        let length = nanos(rate.window());
        let interval = if burst > 1 {
            length as f64 * CLOCK_DRIFT / rate.amount()
        } else if rate.amount() < 1.0 {
            stretched((length as f64 / rate.amount()) as u64) as f64
        } else {
            stretched(length) as f64 / rate.amount()
        };
        let stated = StatedRate { amount: rate.amount(), window: length };
        Self { rate, stated, interval, gap: interval as u64, burst: burst.max(1) }
    }
}

impl WindowLimit {
    fn new(rate: &Rate, spacing: Option<&Spacing>) -> Option<Self> {
        let length = (nanos(rate.window()) as f64 / rate.amount().min(1.0)) as u64;
        let most = match spacing.filter(|spacing| spacing.rate == *rate) {
            // Spacing alone keeps these, and a window for each odd interval would fill the table.
            Some(_) if rate.amount() <= 1.0 || rate.amount().fract() != 0.0 => return None,
            // A bucket obeys no window, but keeps count so that a change of rate starts from the truth.
            Some(spacing) if spacing.burst > 1 => u64::MAX,
            _ => (rate.amount() as u64).max(1),
        };
        Some(Self { unit: rate.unit(), length, most })
    }
}
