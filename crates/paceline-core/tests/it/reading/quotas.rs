use std::time::Duration;

use paceline_core::reading::{Quota, Reading};

use super::{NOW, response, seconds};

fn quotas(lines: &[&str]) -> Vec<Quota> {
    response(200, lines).read().quotas
}

#[track_caller]
fn only(lines: &[&str]) -> Quota {
    let quotas = quotas(lines);
    assert_eq!(quotas.len(), 1, "{lines:?} gave {quotas:?}");
    quotas[0]
}

#[test]
fn every_generation_of_the_ietf_fields_gives_the_same_quota() {
    for lines in [
        &["RateLimit-Limit: 90, 90;w=45, 900;w=3600", "RateLimit-Remaining: 7", "RateLimit-Reset: 13"][..],
        &[
            "RateLimit-Limit: 90",
            "RateLimit-Remaining: 7",
            "RateLimit-Reset: 13",
            "RateLimit-Policy: 5;w=1, 90;w=45",
        ],
        &["RateLimit: limit=90, remaining=7, reset=13", "RateLimit-Policy: 90;w=45"],
        &[r#"RateLimit: "a";r=7;t=13"#, r#"RateLimit-Policy: "b";q=90;w=1, "a";q=90;w=45"#],
        &[r#"RateLimit: "a"; r=7; t=13; pk=:cj0wOw==:"#, r#"RateLimit-Policy: "a"; q=90; w=45"#],
        &[r#"RateLimit: "a,\";r=0";r=7;t=13"#, r#"RateLimit-Policy: "a,\";r=0";q=90;w=45"#],
        &[r#"RateLimit: "a";a=7;w=13;c=1"#, r#"RateLimit-Policy: "a";q=90;w=45;qu="requests""#],
        &[r#"RateLimit: "a";r=7;t=13"#, r#"RateLimit-Policy: "fixed window";"a";q=90;w=45"#],
    ] {
        let Quota { remaining, limit, window, reset, refills, .. } = only(lines);
        assert_eq!(
            (remaining, limit, window, reset, refills),
            (7, Some(90), seconds(45.0), seconds(13.0), false),
            "{lines:?}"
        );
    }
}

#[test]
fn malformed_negative_and_cached_quotas_are_ignored() {
    for lines in [
        &[r#"RateLimit: "a";r=-1;t=5"#][..],
        &[r#"RateLimit: "a";r=1;t=soon"#],
        &[r#"RateLimit: "a;r=1"#],
        &["X-RateLimit-Remaining: -1", "X-RateLimit-Limit: 5", "X-RateLimit-Used: 5"],
        &["X-RateLimit-Remaining: 0", "Age: 12"],
        &["X-RateLimit-Remaining-Widgets: 0"],
        &["X-Beta-RateLimit-Remaining: 0"],
    ] {
        assert_eq!(response(200, lines).read(), Reading::default(), "{lines:?}");
    }
}

#[test]
fn a_reset_is_read_in_every_form_with_its_rounding() {
    for (reset, left, rounding_ms) in [
        ("30".to_owned(), 30.0, 1000),
        ("2.5".into(), 2.5, 1),
        ("1m0.25s".into(), 60.25, 1),
        ((NOW + 30).to_string(), 30.0, 1000),
        (format!("{}.125", NOW + 30), 30.125, 1),
        ((NOW * 1000 + 750).to_string(), 0.75, 1),
        ((NOW - 5).to_string(), 0.0, 1000),
        ("Fri, 05 Jun 2026 08:00:30 GMT".into(), 30.0, 1000),
        ("2026-06-05T10:00:30+02:00".into(), 30.0, 1000),
        ("2026-06-05T08:02Z".into(), 120.0, 1000),
    ] {
        let quota = only(&["X-Rate-Limit-Remaining: 1", &format!("X-Rate-Limit-Reset: {reset}")]);
        assert_eq!(
            (quota.reset, quota.rounding),
            (seconds(left), Duration::from_millis(rounding_ms)),
            "{reset}"
        );
    }
}

#[test]
fn an_absolute_reset_is_measured_from_date_and_a_delay_is_preferred() {
    let reset = format!("X-RateLimit-Reset: {}.5", NOW + 100);
    let lines = [
        "X-RateLimit-Reset-After: 8.25",
        "X-RateLimit-Remaining: 2",
        &reset,
        "Date: Fri, 05 Jun 2026 08:01:00 GMT",
    ];
    assert_eq!(only(&lines).reset, seconds(8.25));
    let dated = only(&lines[1..]);
    assert_eq!((dated.reset, Some(dated.rounding)), (seconds(40.5), seconds(1.0)));
}

#[test]
fn a_count_may_be_a_decimal_or_follow_from_what_was_used() {
    assert_eq!(only(&["X-RateLimit-Remaining: 41.0"]).remaining, 41);
    assert_eq!(only(&["X-RateLimit-Limit: 50", "X-RateLimit-Used: 9"]).remaining, 41);
}

#[test]
fn a_window_is_not_taken_for_a_reset() {
    for line in [
        "RateLimit-Remaining: 8;w=3600",
        "X-RateLimit-Remaining-Hour: 8",
        "x-ratelimit-remaining-requests-hour: 8",
    ] {
        let quota = only(&[line]);
        assert_eq!((quota.remaining, quota.window, quota.reset), (8, seconds(3600.0), None), "{line}");
    }
}

#[test]
fn model_apis_report_a_refilling_bucket_for_each_unit() {
    let reading = response(
        200,
        &[
            "x-ratelimit-remaining-requests: 900",
            "x-ratelimit-reset-requests: 80ms",
            "x-ratelimit-remaining-project-tokens: 20",
            "x-ratelimit-reset-project-tokens: 3s",
            "anthropic-ratelimit-input-tokens-remaining: 30",
            "anthropic-ratelimit-input-tokens-reset: 2026-06-05T08:00:04Z",
        ],
    )
    .read();
    let seen: Vec<_> =
        reading.quotas.iter().map(|quota| (quota.unit.name(), quota.reset, quota.refills)).collect();
    assert_eq!(
        seen,
        [
            ("requests", seconds(0.08), true),
            ("tokens", seconds(3.0), true),
            ("input_tokens", seconds(4.0), true)
        ]
    );
    assert_eq!(reading.tightest_quota().unwrap().remaining, 900);
}

#[test]
fn bytes_and_requests_in_flight_are_not_taken_for_requests() {
    let reading = response(
        200,
        &[
            r#"RateLimit: "size";r=3;t=9, "open";r=0"#,
            r#"RateLimit-Policy: "size";q=9000;qu="content-bytes", "open";q=4;qu="concurrent-requests""#,
        ],
    )
    .read();
    assert_eq!(reading.quotas.iter().map(|quota| quota.unit.name()).collect::<Vec<_>>(), ["bytes"]);
    assert_eq!((reading.tightest_quota(), reading.concurrency), (None, Some(4)));
}

#[test]
fn a_limit_with_no_count_is_a_rate() {
    for lines in [
        &["X-Rate-Limit-Limit: 12", "X-Rate-Limit-Interval: 2s", "X-Concurrency-Limit: 3"][..],
        &[r#"RateLimit-Policy: "day";q=999;w=86400, "now";q=12;w=2"#, "X-Concurrency-Limit: 3"],
    ] {
        let reading = response(200, lines).read();
        assert_eq!(
            (reading.rate, reading.concurrency, reading.quotas),
            ("12/2s".parse().ok(), Some(3), vec![])
        );
    }
    assert_eq!(
        response(200, &["RateLimit-Policy: 0;w=1", "X-Concurrency-Limit: 0"]).read(),
        Reading::default()
    );
}

#[test]
fn policies_are_told_apart_by_name_the_same_in_every_release() {
    let policy = |name| only(&["X-RateLimit-Remaining: 1", &format!("X-RateLimit-Resource: {name}")]).policy;
    assert_ne!(policy("core"), policy("search"));
    assert_eq!(policy("a"), 0xaf63_dc4c_8601_ec8c);
    assert_eq!(only(&["X-RateLimit-Remaining: 1"]).policy, 0);
}

#[test]
fn one_quota_in_two_dialects_is_reported_once() {
    assert_eq!(only(&["RateLimit-Remaining: 5", "X-RateLimit-Remaining: 4"]).remaining, 4);
}

#[test]
fn an_endless_list_of_quotas_is_cut_short() {
    let list: String = (0..5000).map(|n| format!("\"p{n}\";r=1,")).collect();
    assert_eq!(quotas(&[&format!("RateLimit: {list}")]).len(), 32);
}
