use paceline_core::reading::Verdict::{self, Absent, Fatal, Retry, Throttled};
use paceline_core::reading::{Reader, Reading};

use super::{now, response, seconds};

#[test]
fn each_status_has_its_default_verdict() {
    for (verdict, statuses) in [
        (Verdict::Ok, &[200, 204, 206, 301, 304, 308][..]),
        (Absent, &[404, 410]),
        (Throttled, &[429]),
        (Retry, &[408, 421, 425, 500, 502, 503, 504, 529]),
        (Fatal, &[101, 400, 401, 403, 409, 413, 418, 501, 505, 999]),
    ] {
        for status in statuses {
            assert_eq!(response(*status, &[]).read().verdict, verdict, "{status}");
        }
    }
}

#[test]
fn a_403_or_503_is_a_throttle_only_with_a_wait_or_an_empty_quota() {
    for (status, otherwise) in [(403, Fatal), (503, Retry)] {
        assert_eq!(response(status, &["Retry-After: 3"]).read().verdict, Throttled);
        assert_eq!(response(status, &["X-RateLimit-Remaining: 0"]).read().verdict, Throttled);
        assert_eq!(
            response(status, &["X-RateLimit-Remaining: 1", "Retry-After: ?"]).read().verdict,
            otherwise
        );
    }
}

#[test]
fn a_wait_makes_a_413_temporary() {
    let reading = response(413, &["Retry-After: 4"]).read();
    assert_eq!((reading.verdict, reading.wait), (Retry, seconds(4.0)));
}

#[test]
fn any_method_is_resent_only_when_it_was_not_carried_out() {
    for status in 400..600 {
        let resent = response(status, &["Retry-After: 1"]).read().resend_any_method;
        assert_eq!(resent, [403, 408, 421, 425, 429].contains(&status), "{status}");
    }
}

#[test]
fn a_should_retry_header_outranks_the_status_of_an_error() {
    let advised = response(409, &["X-Should-Retry: true"]).read();
    assert_eq!((advised.verdict, advised.resend_any_method), (Retry, true));
    assert_eq!(response(429, &["X-Should-Retry: true"]).read().verdict, Throttled);
    assert_eq!(response(429, &["Acme-Should-Retry: False"]).read().verdict, Fatal);
    assert_eq!(response(404, &["X-Should-Retry: false"]).read().verdict, Absent);
    assert_eq!(response(201, &["X-Should-Retry: true"]).read().verdict, Verdict::Ok);
    assert_eq!(response(500, &["X-Should-Retry: maybe"]).read().verdict, Retry);
}

#[test]
fn the_callers_verdict_stands_and_waits_and_quotas_are_still_read() {
    let refusal = response(200, &["Retry-After: 7", "RateLimit-Remaining: 3"]);
    let reading = Reader::default().read_as(Throttled, &refusal.reply(), now);
    assert_eq!((reading.verdict, reading.wait, reading.quotas[0].remaining), (Throttled, seconds(7.0), 3));
    assert!(!reading.resend_any_method);

    let accepted = response(429, &["Retry-After: 7", "X-Should-Retry: true"]);
    assert_eq!(Reader::default().read_as(Verdict::Ok, &accepted.reply(), now), Reading::default());
}
