//! The headers in which a server speaks of its limit.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Standing;

/// What a server says about its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Nothing at all.
    #[default]
    Silent,
    /// `Retry-After`, in whole seconds, on a refusal.
    RetryAfter,
    /// `RateLimit` and `RateLimit-Policy` as in draft 10, and `Retry-After` on a refusal.
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` in epoch seconds, as GitHub sends them.
    XRateLimit,
    /// `x-ratelimit-*-requests`, whose reset is the time to a full bucket, as OpenAI sends them.
    FullAgain,
}

impl Dialect {
    /// The headers of a reply sent when the server's clock reads `wall`.
    pub fn headers(self, standing: &Standing, refused: bool, wall: SystemTime) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut set = |name: HeaderName, value: String| {
            headers.insert(name, HeaderValue::try_from(value).expect("these values are plain ASCII"));
        };
        let name = HeaderName::from_static;
        let Standing { capacity, remaining, window, more_in, full_in } = *standing;
        if refused && matches!(self, Self::RetryAfter | Self::Ietf | Self::FullAgain) {
            set(RETRY_AFTER, whole_seconds(more_in).max(1).to_string());
        }
        match self {
            Self::Silent | Self::RetryAfter => {}
            Self::Ietf => {
                let window = whole_seconds(window);
                set(name("ratelimit-policy"), format!("\"default\";q={capacity};w={window}"));
                set(name("ratelimit"), format!("\"default\";r={remaining};t={}", whole_seconds(more_in)));
            }
            Self::XRateLimit => {
                let reset = wall.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_add(more_in);
                set(DATE, httpdate::fmt_http_date(wall));
                set(name("x-ratelimit-limit"), capacity.to_string());
                set(name("x-ratelimit-remaining"), remaining.to_string());
                set(name("x-ratelimit-reset"), whole_seconds(reset).to_string());
            }
            Self::FullAgain => {
                let millis = full_in.as_nanos().div_ceil(1_000_000);
                set(name("x-ratelimit-limit-requests"), capacity.to_string());
                set(name("x-ratelimit-remaining-requests"), remaining.to_string());
                set(name("x-ratelimit-reset-requests"), format!("{}.{:03}s", millis / 1000, millis % 1000));
            }
        }
        headers
    }
}

fn whole_seconds(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000_000)
}
