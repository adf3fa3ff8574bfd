//! Floors under the figures of `docs/learning.md`.

use paceline_mock::sim::{Fate, Strategy, grid};

/// Asserts the least use and the largest share refused for each case of `group`, the slow ones aside.
fn assert_group(group: &str, least_used: f64, most_refused: f64, exceptions: &[(&str, f64, f64)]) {
    let is_quick =
        |name: &str| !["1000/s", "600/", "5000/h", "200/s", "300/s"].iter().any(|it| name.contains(it));
    let cases: Vec<_> =
        grid().into_iter().filter(|case| case.group.starts_with(group) && is_quick(&case.name)).collect();
    assert!(cases.len() >= 3, "no group is called {group}");
    for case in cases {
        let exception = exceptions.iter().find(|(name, ..)| case.name.contains(name));
        let (least_used, most_refused) = exception.map_or((least_used, most_refused), |it| (it.1, it.2));
        let outcome = case.scenario.run(Strategy::Paceline);
        let (used, refused) = (outcome.used(), outcome.refused_share());
        let count = outcome.count(Fate::Refused);
        assert!(
            used >= least_used && refused <= most_refused,
            "{}: {used:.3} used, {refused:.3} ({count}) refused",
            case.name
        );
    }
}

#[test]
fn token_buckets_are_found() {
    assert_group("Token buckets", 0.92, 0.035, &[("/min", 0.88, 0.08)]);
}

#[test]
fn sliding_windows_are_found() {
    assert_group("Sliding windows", 0.9, 0.04, &[("/min", 0.88, 0.08)]);
}

#[test]
fn fixed_windows_are_found() {
    assert_group("Fixed windows", 0.9, 0.06, &[("/min", 0.88, 0.09)]);
}

#[test]
fn bare_503s_among_successes_are_refusals() {
    assert_group("nginx", 0.84, 0.025, &[("/min", 0.88, 0.1), ("1/s", 0.9, 0.08)]);
}

#[test]
fn refusals_that_cost_a_hold_are_kept_rare() {
    assert_group("Retry-After", 0.86, 0.015, &[("then blocked", 0.6, 0.005)]);
}

#[test]
fn servers_that_count_refusals_are_not_kept_shut() {
    assert_group("Refusals are counted", 0.86, 0.025, &[("1/min", 0.7, 0.1)]);
}

#[test]
fn slow_replies_do_not_mislead() {
    assert_group("Slow replies", 0.87, 0.04, &[]);
}

#[test]
fn a_limit_is_followed_down_and_back_up() {
    assert_group("Changing limits", 0.84, 0.025, &[("10, 200", 0.6, 0.015)]);
}

#[test]
fn a_stated_rate_that_is_too_high_comes_down() {
    assert_group("Stated rate too high", 0.88, 0.02, &[("500/s", 0.95, 0.06)]);
}

#[test]
fn quota_headers_are_spent_without_a_refusal() {
    assert_group("Quota headers", 0.95, 0.0, &[("others", 0.95, 0.01), ("sliding 10/s", 0.8, 0.0)]);
}
