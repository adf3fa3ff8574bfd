//! What one report says about when an allowance comes back.

use std::time::Duration;

use crate::budget::MARGIN;
use crate::rate::Unit;
use crate::reading::Quota;

/// With no reset and no window to go by, an empty allowance is tried again after this long.
const BLIND_WAIT: Duration = Duration::from_secs(1);

/// With no reset, a window up to this long is waited out. A longer one is tried as it would refill.
const WINDOW_WAITED_OUT: Duration = Duration::from_secs(60);

/// A reset this many roundings away is given one more, in case it was rounded down. A nearer one gets it
/// only after a refusal has shown that, since it would cost too much of the window.
const DISTANT: u32 = 30;

/// The time from a reply until more of the allowance is sure to be there.
pub(super) fn time_to_reset(quota: &Quota, rounds_down: bool) -> Duration {
    let wait = match (quota.reset, quota.window) {
        (Some(reset), _) if rounds_down || reset > quota.rounding.saturating_mul(DISTANT) => {
            reset.saturating_add(quota.rounding)
        }
        (Some(reset), _) => reset,
        (None, Some(window)) if window <= WINDOW_WAITED_OUT => window,
        (None, Some(window)) => window / u32::try_from(quota.limit.unwrap_or(1).max(1)).unwrap_or(u32::MAX),
        (None, None) => BLIND_WAIT,
    };
    wait.saturating_add(MARGIN / 4)
}

/// The least that a refilling allowance can be gaining a second. It fills within `longest` at the slowest.
pub(super) fn refill_rate(quota: &Quota, longest: Duration) -> Option<f32> {
    let limit = quota.limit.filter(|_| quota.refills)?;
    let (amount, time) = match (quota.window, quota.reset) {
        (Some(window), _) => (limit, window),
        // The count is rounded down, so up to one unit less is missing than it says.
        (None, Some(reset)) if limit > quota.remaining => {
            ((limit - quota.remaining - 1).max(1), reset.saturating_add(quota.rounding))
        }
        _ => return None,
    };
    Some(amount as f32 / time.min(longest).as_secs_f32().max(1e-3))
}

/// Seconds to leave between requests so that an allowance of `size` that is about to reset does not quite run
/// out. A bucket or a one-second window has room again in a moment, but a rounded reset would make us wait a
/// second or two. There is no gap while it is nearly full, and past a sixth spent, an even one.
pub(super) fn braking(quota: &Quota, size: f64) -> f64 {
    let is_near = quota.reset.is_some_and(|reset| reset <= quota.rounding.saturating_mul(2));
    let usable = size * 0.97 - 1.2;
    if quota.unit != Unit::REQUESTS || !is_near || usable < 2.0 {
        return 0.0;
    }
    // The request that was answered is always among the spent.
    let spent = (size - quota.remaining as f64 - 1.0).max(0.0) / usable;
    let share = (6.0 * spent).min(1.0).powi(2);
    quota.rounding.as_secs_f64() / usable * share
}
