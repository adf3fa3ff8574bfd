//! What the targets that read a response have in common.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use paceline_core::reading::{Reader, Reply, Verdict};

/// Reads a status, header lines, an empty line and a body, and checks what holds for any response.
pub fn check_reading(reader: &Reader, response: &[u8]) {
    let mut parts = response.split_inclusive(|byte| *byte == b'\n');
    let Some(Ok(status)) = parts.next().map(|line| StatusCode::from_bytes(line.trim_ascii())) else { return };
    let headers: HeaderMap = parts.by_ref().take_while(|line| *line != b"\n").filter_map(header).collect();
    let body: Vec<u8> = parts.flatten().copied().collect();
    let reply = Reply { method: &Method::GET, status, headers: &headers, body: &body };
    let now = || SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);

    let explanation = reader.explain(&reply, now);
    let reading = explanation.reading;
    assert_eq!(reading.wait.is_some(), explanation.wait_source.is_some());
    assert!(reading.wait.is_none() || reading.verdict.asks_for_resend() || status.is_redirection());
    assert!(!reading.resend_any_method || reading.verdict.asks_for_resend());
    let times = reading.quotas.iter().flat_map(|quota| [quota.reset, quota.window]).chain([reading.wait]);
    assert!(times.flatten().all(|time| time <= Duration::from_secs(1 << 31)));
    assert_ne!(reading.concurrency, Some(0));
    assert_eq!(reader.read_as(Verdict::Throttled, &reply, now).verdict, Verdict::Throttled);
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut halves = line.splitn(2, |byte| *byte == b':');
    Some((halves.next()?.try_into().ok()?, halves.next()?.trim_ascii().try_into().ok()?))
}
