//! Rates as people state them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::duration::{self, split_while, unit_seconds};

const LARGEST_AMOUNT: f64 = 1e15;
const SHORTEST_WINDOW: Duration = Duration::from_millis(1);

/// Text that is not a rate, or rates that cannot be used together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRate(pub(crate) String);

/// What a rate counts: requests, or a named cost such as `tokens`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Unit([u8; 16]);

impl Unit {
    /// The unit of a rate that names none.
    pub const REQUESTS: Self = Self([0; 16]);

    /// The unit's name, in lower case.
    pub fn name(&self) -> &str {
        match str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0') {
            "" => "requests",
            name => name,
        }
    }
}

impl FromStr for Unit {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let name = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let mut unit = Self::REQUESTS;
        if matches!(&*name, "" | "r" | "req" | "reqs" | "request" | "requests" | "call" | "calls" | "queries")
        {
            return Ok(unit);
        }
        if name.len() > unit.0.len() || !name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_') {
            return Err(InvalidRate(format!("{text:?} is not a unit: use up to 16 letters, such as tokens")));
        }
        if name == "k" {
            return Err(InvalidRate("k is not a unit: it means a thousand, as in 90k/min".into()));
        }
        unit.0[..name.len()].copy_from_slice(name.as_bytes());
        Ok(unit)
    }
}

impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// At most so many in any window: `5/s`, `60/5s`, `0.5/s`, `5 per second`, `90000 tokens/min`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    amount: f64,
    window: Duration,
    unit: Unit,
}

impl Rate {
    /// A rate too high to bind.
    pub const UNLIMITED: Self =
        Self { amount: LARGEST_AMOUNT, window: Duration::from_secs(1), unit: Unit::REQUESTS };

    /// `amount` requests in any `window`. Fails unless the amount is above zero and the window is 1 ms or more.
    pub fn new(amount: f64, window: Duration) -> Result<Self, InvalidRate> {
        if !(amount > 0.0 && amount <= LARGEST_AMOUNT) {
            return Err(InvalidRate(format!("a rate must be above 0 and at most 1e15, not {amount}")));
        }
        if window < SHORTEST_WINDOW
            || window.as_secs_f64() / amount.min(1.0) > duration::LONGEST.as_secs_f64()
        {
            return Err(InvalidRate("a rate's window must be between 1 ms and ten years".into()));
        }
        Ok(Self { amount, window, unit: Unit::REQUESTS })
    }

    /// How many are allowed in a window.
    pub fn amount(&self) -> f64 {
        self.amount
    }

    /// The window's length.
    pub fn window(&self) -> Duration {
        self.window
    }

    /// What is counted.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The long-run average.
    pub fn per_second(&self) -> f64 {
        self.amount / self.window.as_secs_f64()
    }
}

impl FromStr for Rate {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, rest) = split_while(&lower, |c| c.is_ascii_digit() || matches!(c, '.' | ',' | '_'));
        let unreadable = || {
            InvalidRate(format!(
                "{text:?} is not a rate: write it like 5/s, 400/min, 60/5s or \"90000 tokens/min\""
            ))
        };
        let amount = read_amount(number).ok_or_else(unreadable)?;
        let (unit, window) = split_unit_and_window(rest).ok_or_else(unreadable)?;
        let window = match unit_seconds(window) {
            Some(seconds) => Duration::from_secs_f64(seconds),
            None if window.ends_with(char::is_alphabetic) => {
                duration::parse(window).map_err(|_| unreadable())?
            }
            None => return Err(unreadable()),
        };
        let (amount, unit) = match unit.strip_prefix('k') {
            Some(unit) if unit.is_empty() || unit.starts_with(' ') => (amount * 1000.0, unit),
            _ => (amount, unit),
        };
        Ok(Self { unit: unit.parse()?, ..Self::new(amount, window)? })
    }
}

/// A comma is taken only between thousands: `0,5` and `0,500` could mean a half.
fn read_amount(number: &str) -> Option<f64> {
    let whole = number.split('.').next()?;
    let grouped = !whole.starts_with(['0', ',']) && whole.split(',').skip(1).all(|group| group.len() == 3);
    let commas_fit = !number.contains(',') || (grouped && !number[whole.len()..].contains(','));
    commas_fit.then(|| number.replace([',', '_'], "").parse().ok())?
}

fn split_unit_and_window(text: &str) -> Option<(&str, &str)> {
    Some(match text.trim() {
        "rps" | "qps" | "hz" => ("", "s"),
        "rpm" | "qpm" => ("", "min"),
        "rph" => ("", "h"),
        "rpd" => ("", "day"),
        "tpm" => ("tokens", "min"),
        _ => ["/", " per ", " every ", " in ", " an ", " a "]
            .iter()
            .find_map(|word| text.split_once(word))
            .map(|(unit, window)| (unit.trim(), window.trim()))?,
    })
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.amount)?;
        if self.unit != Unit::REQUESTS {
            write!(f, " {}", self.unit.name())?;
        }
        let seconds = self.window.as_secs_f64();
        let (scale, name) = [(86_400.0, "day"), (3600.0, "h"), (60.0, "min")]
            .into_iter()
            .find(|(scale, _)| seconds % scale == 0.0)
            .unwrap_or((1.0, "s"));
        if seconds == scale { write!(f, "/{name}") } else { write!(f, "/{}{name}", seconds / scale) }
    }
}

/// The value of the `rate` setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Pace {
    /// No limit is known: start gently and learn it.
    #[default]
    Auto,
    /// No pacing. Holds still bind.
    Off,
    /// Every one of these holds at once.
    Stated(Vec<Rate>),
}

impl FromStr for Pace {
    type Err = InvalidRate;

    /// Reads `auto`, `off`, or rates separated by commas or semicolons.
    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        match &*text.trim().to_ascii_lowercase() {
            "auto" => return Ok(Self::Auto),
            "off" => return Ok(Self::Off),
            _ => {}
        }
        // A comma that follows a digit belongs to a number, since no rate ends in one.
        let mut previous = ' ';
        let separates = |c: char| {
            let after_digit = std::mem::replace(&mut previous, c).is_ascii_digit();
            c == ';' || (c == ',' && !after_digit)
        };
        text.split(separates).map(str::parse).collect::<Result<_, _>>().map(Self::Stated)
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Stated(rates) => {
                f.write_str(&rates.iter().map(Rate::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rates_as_people_type_them() {
        for (typed, meant) in [
            ("5/s", "5/s"),
            ("5 per second", "5/s"),
            (" 5/SEC ", "5/s"),
            ("5 rps", "5/s"),
            ("5r/s", "5/s"),
            ("5 requests a second", "5/s"),
            ("0.5/s", "0.5/s"),
            ("60/5s", "60/5s"),
            ("60 per 5 seconds", "60/5s"),
            ("2/100ms", "2/0.1s"),
            ("100,000/day", "100000/day"),
            ("90k tokens/min", "90000 tokens/min"),
            ("20/s,1,000/h; 40000 input-tokens / minute", "20/s, 1000/h, 40000 input_tokens/min"),
            ("OFF", "off"),
        ] {
            assert_eq!(typed.parse::<Pace>().map(|pace| pace.to_string()).as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn refuses_what_is_no_rate_or_is_ambiguous() {
        for text in
            ["", "5", "0/s", "-1/s", "0,5/s", "0,500/s", "1,5/s", "inf/s", "5/0s", "5/5", "5/fortnight"]
        {
            assert!(text.parse::<Pace>().is_err(), "{text}");
        }
        assert!("90k k/min".parse::<Pace>().is_err(), "it would be shown as 90000 k/min");
    }
}
