//! What any server can say about trying again, and when.

use std::sync::LazyLock;
use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;

use super::WaitSource;
use super::evidence::Evidence;
use super::fields::{lines, number};
use super::place::Place;
use super::time::{Countdown, seconds};

/// Waits in milliseconds. A server that sends one has rounded `Retry-After` from it.
const MILLISECOND_HEADERS: [&str; 3] = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

/// The wait named in the headers. Junk is no hint, and of repeated lines the longest counts.
pub(super) fn header_wait(evidence: &Evidence<'_>) -> Option<(Duration, WaitSource)> {
    let headers = evidence.reply.headers;
    let millis = |name: &'static str| {
        let wait = lines(headers, name).filter_map(Countdown::from_millis).map(|wait| wait.left).max()?;
        Some((wait, WaitSource::Header(name)))
    };
    let retry_after = |line: &str| {
        // A proxy may have joined repeated lines.
        let delay = line.split(", ").try_fold(0.0, |longest: f64, part| Some(longest.max(number(part)?)));
        delay.map(seconds).or_else(|| Some(evidence.clock.until_date(line)?.left))
    };
    MILLISECOND_HEADERS.into_iter().find_map(millis).or_else(|| {
        Some((lines(headers, RETRY_AFTER).filter_map(retry_after).max()?, WaitSource::Header("retry-after")))
    })
}

/// The `retry_after` of a JSON refusal. Edge networks write it in front of any service.
pub(super) fn body_wait(evidence: &Evidence<'_>) -> Option<Duration> {
    static PLACE: LazyLock<Place> = LazyLock::new(|| "/retry_after".parse().expect("this is a pointer"));
    Some(PLACE.countdown(evidence)?.left)
}

/// The server's own advice, in `X-Should-Retry` or the same under a vendor's name.
pub(super) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let (_, advice) = headers.iter().find(|(name, _)| name.as_str().ends_with("-should-retry"))?;
    advice.to_str().ok()?.trim().to_ascii_lowercase().parse().ok()
}
