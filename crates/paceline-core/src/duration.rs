//! Durations as people write and read them.

use std::fmt;
use std::time::Duration;

/// The longest duration that can be written: ten years.
pub const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write it like 30s, 250ms, 1h30m or 2d, up to ten years")]
pub struct InvalidDuration(String);

/// Reads `30s`, `1.5 min`, `1h30m`, `2 days` or a bare number of seconds.
///
/// ```
/// # use std::time::Duration;
/// assert_eq!(paceline_core::duration::parse("1m30.5s"), Ok(Duration::from_millis(90_500)));
/// ```
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    seconds_in(&text.trim().to_ascii_lowercase())
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| InvalidDuration(text.to_owned()))
}

fn seconds_in(text: &str) -> Option<f64> {
    let (mut total, mut rest) = (0.0, text);
    loop {
        let (number, tail) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, tail) = split_while(tail.trim_start(), char::is_alphabetic);
        let scale = if number == text { 1.0 } else { unit_seconds(unit)? };
        total += number.parse::<f64>().ok()? * scale;
        rest = tail.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

pub(crate) fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

pub(crate) fn unit_seconds(unit: &str) -> Option<f64> {
    Some(match unit {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        "w" | "week" | "weeks" => 7.0 * 86_400.0,
        // The longest month, so that a monthly limit is never exceeded.
        "month" | "months" => 31.0 * 86_400.0,
        _ => return None,
    })
}

/// Shows a duration in its two largest units, such as `250ms`, `4.2s` or `1h30m`. [`parse`] reads it back.
pub fn display(duration: Duration) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let seconds = duration.as_secs_f64();
        let whole = seconds.round() as u64;
        let (large, small) = match whole {
            _ if duration.is_zero() => return f.write_str("0s"),
            _ if seconds < 0.9995 => return write!(f, "{}ms", (seconds * 1e3).round().max(1.0)),
            0..60 => return write!(f, "{}s", (seconds * 100.0).round() / 100.0),
            60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
            3600..86_400 => ((whole / 3600, 'h'), (whole / 60 % 60, 'm')),
            _ => ((whole / 86_400, 'd'), (whole / 3600 % 24, 'h')),
        };
        write!(f, "{}{}", large.0, large.1)?;
        if small.0 > 0 { write!(f, "{}{}", small.0, small.1) } else { Ok(()) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_people_write_them() {
        for (text, millis) in [
            ("30", 30_000),
            ("0.25", 250),
            (" 2 Days ", 172_800_000),
            ("1h 30m", 5_400_000),
            ("1s250ms", 1250),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_duration() {
        for text in ["", "-1", "inf", "nan", "1e9", "5 parsecs", "1h30", "s", "99999999999999999999d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_the_two_largest_units() {
        for (millis, text) in
            [(0, "0s"), (250, "250ms"), (4200, "4.2s"), (90_000, "1m30s"), (86_400_000, "1d")]
        {
            assert_eq!(display(Duration::from_millis(millis)).to_string(), text);
        }
    }
}
