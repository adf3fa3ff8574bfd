use std::time::Duration;

use paceline_core::reading::{Reader, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{response, seconds};

fn retry_after(value: &str) -> Option<Duration> {
    response(429, &[&format!("Retry-After: {value}")]).read().wait
}

#[test]
fn retry_after_is_read_as_whole_or_decimal_seconds() {
    for (value, wait) in
        [("0", 0.0), ("2", 2.0), ("0.503", 0.503), (" 007 ", 7.0), ("3, 11", 11.0), ("2000000000", 2e9)]
    {
        assert_eq!(retry_after(value), seconds(wait), "{value}");
    }
}

#[test]
fn an_enormous_wait_saturates() {
    for digits in [10, 40, 400] {
        assert_eq!(retry_after(&"9".repeat(digits)), Some(Duration::from_secs(1 << 31)));
    }
}

#[test]
fn junk_in_retry_after_is_no_hint() {
    for value in [
        "",
        ".",
        "inf",
        "NaN",
        "1e400",
        "-1",
        "+1",
        "0x10",
        "1,5",
        "٣",
        "later",
        "Wed, 31 Jun 2026 08:00:00 GMT",
    ] {
        assert_eq!(retry_after(value), None, "{value}");
    }
}

#[test]
fn retry_after_is_read_in_every_date_form() {
    for date in [
        "Fri, 05 Jun 2026 08:00:20 GMT",
        "Friday, 05-Jun-26 08:00:20 GMT",
        "Fri Jun  5 08:00:20 2026",
        "Mon, 5 Jun 2026 08:00:20 UTC",
        "Fri, 05 Jun 2026 17:00:20 +0900",
        "2026-06-05T08:00:20Z",
    ] {
        assert_eq!(retry_after(date), seconds(20.0), "{date}");
    }
}

#[test]
fn a_leap_second_is_a_valid_date() {
    assert_eq!(retry_after("Fri, 05 Jun 2026 08:00:60 GMT"), seconds(59.0));
}

#[test]
fn a_two_digit_year_is_past_only_if_over_fifty_years_ahead() {
    assert!(retry_after("Friday, 05-Jun-76 08:00:00 GMT") > seconds(49.0 * 365.0 * 86_400.0));
    assert_eq!(retry_after("Sunday, 05-Jun-77 08:00:00 GMT"), seconds(0.0));
}

#[test]
fn a_date_is_measured_on_the_servers_clock() {
    let skewed =
        response(429, &["Date: Fri, 05 Jun 2026 05:00:00 GMT", "Retry-After: Fri, 05 Jun 2026 05:00:09 GMT"]);
    let reading = Reader::default().read(&skewed.reply(), || panic!("the local clock is not needed"));
    assert_eq!(reading.wait, seconds(9.0));

    let undated = response(429, &["Date: today", "Retry-After: Fri, 05 Jun 2026 08:00:09 GMT"]);
    assert_eq!(undated.read().wait, seconds(9.0));
}

#[test]
fn the_longest_of_repeated_lines_counts() {
    assert_eq!(
        response(429, &["Retry-After: 2", "Retry-After: 9", "Retry-After: x"]).read().wait,
        seconds(9.0)
    );
}

#[test]
fn the_most_precise_hint_is_used() {
    let hints =
        ["x-ms-retry-after-ms: 250", "Retry-After: 1", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 50"];
    let body = r#"{"retry_after": 6.5}"#;
    assert_eq!(response(429, &hints).body(body).read().wait, seconds(0.25));
    assert_eq!(response(429, &hints[1..]).body(body).read().wait, seconds(1.0));
    assert_eq!(response(429, &hints[2..]).body(body).read().wait, seconds(6.5));
    assert_eq!(response(429, &hints[2..]).read().wait, seconds(50.0));
    assert_eq!(response(429, &["retry-after-ms: -5", "Retry-After: 1"]).read().wait, seconds(1.0));
}

#[test]
fn a_refusal_waits_for_the_last_empty_quota_to_reset() {
    let quotas = r#"RateLimit: "s";r=0;t=1, "min";r=0;t=44, "day";r=70;t=9000"#;
    assert_eq!(response(429, &[quotas]).read().wait, seconds(44.0));
}

#[test]
fn the_time_to_a_full_bucket_is_not_a_wait() {
    let reading =
        response(429, &["x-ratelimit-remaining-tokens: 0", "x-ratelimit-reset-tokens: 4m2s"]).read();
    assert_eq!((reading.wait, reading.quotas[0].reset), (None, seconds(242.0)));
}

#[test]
fn a_redirect_keeps_its_wait_and_a_success_does_not() {
    let redirect = response(302, &["Retry-After: 3"]).read();
    assert_eq!((redirect.verdict, redirect.wait), (Verdict::Ok, seconds(3.0)));
    assert_eq!(response(202, &["Retry-After: 3"]).read().wait, None);
    assert_eq!(response(400, &["Retry-After: 3"]).read().wait, None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_date_and_its_delay_give_the_same_wait_at_any_skew(sent in 0..4_000_000_000i64, delay in 0..1_000_000i64) {
        let date = |second| jiff::Timestamp::from_second(second).unwrap().strftime("%a, %d %b %Y %T GMT").to_string();
        let lines = [format!("Date: {}", date(sent)), format!("Retry-After: {}", date(sent + delay))];
        prop_assert_eq!(response(429, &[&lines[0], &lines[1]]).read().wait, retry_after(&delay.to_string()));
    }
}
