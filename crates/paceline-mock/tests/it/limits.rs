use std::time::{Duration, UNIX_EPOCH};

use paceline_mock::{Dialect, Gate, Limit};

const SECOND: Duration = Duration::from_secs(1);

/// Which of the requests arriving at these milliseconds are accepted.
fn accepted(limit: Limit, arrivals: &[u64]) -> Vec<u64> {
    let mut gate = Gate::default().with(limit);
    arrivals.iter().copied().filter(|&ms| !gate.arrive(Duration::from_millis(ms)).refused).collect()
}

#[test]
fn a_sliding_window_frees_each_place_a_window_after_it_was_taken() {
    assert_eq!(accepted(Limit::per_second(2), &[0, 900, 999, 1000, 1899, 1900]), [0, 900, 1000, 1900]);
}

#[test]
fn a_fixed_window_frees_every_place_at_its_end() {
    let limit = Limit::fixed(2, SECOND).with_phase(SECOND / 2);
    assert_eq!(accepted(limit, &[0, 400, 499, 500, 501, 502]), [0, 400, 500, 501]);
}

#[test]
fn a_bucket_gives_its_burst_then_its_rate() {
    assert_eq!(accepted(Limit::bucket(10.0, 2), &[0, 0, 0, 99, 100, 200]), [0, 0, 100, 200]);
}

#[test]
fn the_leaky_bucket_rounds_as_nginx_does() {
    assert_eq!(accepted(Limit::leaky(3.0, 0), &[0, 333, 334]), [0, 334]);
    assert_eq!(accepted(Limit::leaky(1.0 / 60.0, 0), &[0, 62_499, 62_500]), [0, 62_500]);
    assert_eq!(accepted(Limit::leaky(5.0, 2), &[0, 0, 0, 0, 200]), [0, 0, 0, 200]);
}

#[test]
fn counted_refusals_keep_a_window_shut() {
    assert_eq!(accepted(Limit::per_second(1).counting_refusals(), &[0, 900, 1800, 2800]), [0, 2800]);
}

#[test]
fn a_limit_changes_when_it_is_told_to() {
    let limit = Limit::per_second(1).changing_to(SECOND * 2, 2.0);
    assert_eq!(accepted(limit, &[0, 1, 2000, 2001, 2002]), [0, 2000, 2001]);
}

#[test]
fn dialects_round_resets_up() {
    let mut gate = Gate::default().with(Limit::fixed(1, SECOND * 4));
    gate.arrive(Duration::ZERO);
    let standing = gate.arrive(SECOND * 3 / 2).standing.unwrap();
    let headers = |dialect: Dialect| dialect.headers(&standing, true, UNIX_EPOCH + SECOND * 100);
    assert!(headers(Dialect::Silent).is_empty());
    assert_eq!(headers(Dialect::RetryAfter)["retry-after"], "3");
    assert_eq!(headers(Dialect::Ietf)["ratelimit"], "\"default\";r=0;t=3");
    assert_eq!(headers(Dialect::XRateLimit)["x-ratelimit-reset"], "103");
    assert_eq!(headers(Dialect::FullAgain)["x-ratelimit-reset-requests"], "2.500s");
}
