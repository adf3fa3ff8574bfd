//! Times in a response, turned into waits.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::DATE;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::Offset;

use super::fields::{lines, number};
use crate::duration;

/// Longer waits saturate here, as cache lifetimes do (RFC 9111, section 1.2.2).
const LONGEST_SECONDS: f64 = (1u64 << 31) as f64;
/// No window lasts 31 years, so from here up a number is seconds since 1970.
const EPOCH_SECONDS: f64 = 1e9;
/// And from here up it is milliseconds since 1970.
const EPOCH_MILLIS: f64 = 1e12;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// A number of seconds that is not negative, as a duration.
pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.clamp(0.0, LONGEST_SECONDS)).unwrap_or_default()
}

/// A length of time: seconds, or a duration such as `6m0s`.
pub(super) fn length(text: &str) -> Option<Duration> {
    number(text).map(seconds).or_else(|| duration::parse(text).ok())
}

/// The time until something that a server announced.
#[derive(Clone, Copy)]
pub(super) struct Countdown {
    pub(super) left: Duration,
    /// The step to which it was rounded.
    pub(super) rounding: Duration,
}

impl Countdown {
    pub(super) fn from_millis(text: &str) -> Option<Self> {
        Some(Self { left: seconds(number(text)? / 1e3), rounding: MILLISECOND })
    }
}

/// The server's clock when it replied. Measuring from `Date` cancels any skew from ours.
pub(super) struct ServerClock<'a> {
    headers: &'a HeaderMap,
    local: &'a dyn Fn() -> SystemTime,
    /// The time, and the step to which it is known.
    replied: OnceCell<(Timestamp, Duration)>,
}

impl<'a> ServerClock<'a> {
    pub(super) fn new(headers: &'a HeaderMap, local: &'a dyn Fn() -> SystemTime) -> Self {
        Self { headers, local, replied: OnceCell::new() }
    }

    /// Reads a delay in seconds, a duration, a Unix time in seconds or milliseconds, or a date.
    pub(super) fn until(&self, text: &str) -> Option<Countdown> {
        let rounding = if text.contains('.') || text.ends_with("ms") { MILLISECOND } else { SECOND };
        match number(text) {
            Some(delay @ ..EPOCH_SECONDS) => Some(Countdown { left: seconds(delay), rounding }),
            Some(time @ ..EPOCH_MILLIS) => Some(self.until_unix(time, rounding)),
            Some(millis) => Some(self.until_unix(millis / 1e3, MILLISECOND)),
            None => duration::parse(text)
                .ok()
                .map(|left| Countdown { left, rounding })
                .or_else(|| self.until_date(text)),
        }
    }

    /// Reads an HTTP date in any of its three forms, or an ISO 8601 time with an offset.
    pub(super) fn until_date(&self, text: &str) -> Option<Countdown> {
        let time = self.date(text)?;
        let rounding = if time.subsec_nanosecond() == 0 { SECOND } else { MILLISECOND };
        Some(self.until_unix(time.as_duration().as_secs_f64(), rounding))
    }

    fn until_unix(&self, time: f64, rounding: Duration) -> Countdown {
        let (replied, step) = *self.replied.get_or_init(|| {
            let date = lines(self.headers, DATE).next().and_then(|date| self.date(date));
            date.map_or_else(|| (self.local_time(), Duration::ZERO), |date| (date, SECOND))
        });
        // A float holds today's Unix time to a fifth of a microsecond; finer digits are noise.
        let left = ((time - replied.as_duration().as_secs_f64()) * 1e6).round() / 1e6;
        Countdown { left: seconds(left), rounding: rounding.max(step) }
    }

    fn local_time(&self) -> Timestamp {
        Timestamp::try_from((self.local)()).unwrap_or_default()
    }

    fn date(&self, text: &str) -> Option<Timestamp> {
        if text.starts_with(|c: char| c.is_ascii_digit()) {
            return text.parse().or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(text)).ok();
        }
        // The weekday adds nothing, and servers get it wrong.
        let date = text.split_once([',', ' '])?.1.trim_start();
        let in_utc = date.strip_suffix(" GMT").or_else(|| date.strip_suffix(" UTC")).unwrap_or(date);
        let Some(time) = ["%d %b %Y %T", "%b %e %T %Y"]
            .iter()
            .find_map(|form| DateTime::strptime(form, in_utc).ok())
            .or_else(|| self.with_two_digit_year(in_utc))
        else {
            return rfc2822::DateTimeParser::new().parse_timestamp(date).ok();
        };
        Offset::UTC.to_timestamp(time).ok()
    }

    /// Such a year is in the past only if it would lie over 50 years ahead (RFC 9110, section 5.6.7).
    fn with_two_digit_year(&self, text: &str) -> Option<DateTime> {
        let mut time = strtime::parse("%d-%b-%y %T", text).ok()?;
        let latest = Offset::UTC.to_datetime(self.local_time()).year() + 50;
        time.set_year(Some(latest - (latest - time.year()?).rem_euclid(100))).ok()?;
        time.to_datetime().ok()
    }
}
