//! The learner's promises, one scenario each, on pretend time.

use std::time::Duration;

use paceline_core::budget::{Limits, Record};
use paceline_mock::sim::{Fate, Outcome, Scenario, Strategy};
use paceline_mock::{Dialect, Limit};

fn run(scenario: Scenario) -> Outcome {
    scenario.run(Strategy::Paceline)
}

/// A limit that none of these runs comes near.
fn generous() -> Limit {
    Limit::bucket(1e4, 10_000)
}

/// Arrivals a second over this range, whatever became of them.
fn pace(outcome: &Outcome, from: f64, until: f64) -> f64 {
    let fates = [Fate::Served, Fate::Refused, Fate::Unlucky, Fate::Failed];
    fates.map(|fate| outcome.count_in(from..until, fate)).iter().sum::<usize>() as f64 / (until - from)
}

#[track_caller]
fn assert_within(value: f64, least: f64, most: f64) {
    assert!((least..=most).contains(&value), "{value} is not within {least} to {most}");
}

#[test]
fn a_hidden_limit_is_settled_on_and_refusals_become_rare() {
    let outcome = run(Scenario::new(Limit::per_second(10)).work([0.0; 600]).lasting(120.0));
    assert_eq!(outcome.count(Fate::Served), 600);
    assert!(outcome.count_in(20.0..120.0, Fate::Refused) <= 6);
    assert_within(pace(&outcome, 20.0, 55.0), 9.4, 10.2);
}

#[test]
fn twice_the_limit_on_offer_is_all_served() {
    let offered = (0..400).map(|n| f64::from(n) / 40.0);
    let outcome = run(Scenario::new(Limit::per_second(20)).stating("40/s").work(offered));
    assert_eq!(outcome.count(Fate::Served), 400);
    assert!(outcome.finished() < 23.0 && outcome.count(Fate::Refused) <= 20, "{}", outcome.finished());
}

#[test]
fn a_server_that_never_refuses_is_soon_sent_a_thousand_a_second() {
    assert!(pace(&run(Scenario::new(generous()).lasting(4.0)), 3.0, 4.0) > 1000.0);
}

#[test]
fn a_stated_rate_is_regained_and_never_passed() {
    let limit = Limit::per_second(10).changing_to(Duration::from_secs(15), 100.0);
    let outcome = run(Scenario::new(limit).stating("30/s"));
    assert_within(pace(&outcome, 5.0, 15.0), 9.0, 11.0);
    assert_within(pace(&outcome, 35.0, 60.0), 29.0, 30.0);
}

#[test]
fn without_adapting_the_pace_stays_as_it_began() {
    for (rate, expected) in [("30/s", 30.0), ("auto", 10.0)] {
        let mut limits = Limits::new(rate.parse().unwrap(), 1).unwrap();
        limits.adaptive = false;
        let outcome = run(Scenario::new(Limit::per_second(5)).limits(limits));
        assert_within(pace(&outcome, 30.0, 60.0), expected * 0.96, expected * 1.01);
    }
}

#[test]
fn a_rate_of_off_is_not_paced_by_refusals() {
    let outcome = run(Scenario::new(Limit::per_second(5)).stating("off").lasting(2.0));
    assert!(pace(&outcome, 1.0, 2.0) > 1000.0);
}

#[test]
fn a_single_refusal_block_or_outage_costs_nothing_afterwards() {
    let stated = || Scenario::new(Limit::per_second(30)).stating("30/s");
    let found = || Scenario::new(Limit::bucket(30.0, 10));
    for (scenario, over) in [
        (stated().outage(10.0..10.04, 429), 11.0),
        (stated().blocked(10.0..30.0), 31.0),
        (stated().outage(10.0..18.0, 503), 21.0),
        (found().outage(10.0..10.04, 429), 11.0),
        (found().blocked(10.0..30.0), 31.0),
        (found().outage(10.0..18.0, 503), 21.0),
    ] {
        assert_within(pace(&run(scenario), over, over + 5.0), 28.0, 33.0);
    }
}

#[test]
fn refusals_that_come_at_any_pace_do_not_drag_it_down() {
    for (share, status) in [(0.03, 429), (0.2, 503), (0.4, 429)] {
        let scenario =
            Scenario::new(generous()).stating("20/s").noise(share).refusing_with(status).lasting(180.0);
        let paces: Vec<_> =
            (1..=6).map(|seed| pace(&run(scenario.clone().seed(seed)), 60.0, 180.0)).collect();
        assert!(paces.iter().all(|&pace| pace > 12.0), "{share} of {status}: {paces:?}");
    }
}

#[test]
fn the_pace_falls_when_slow_successes_turn_into_quick_refusals() {
    let outcome = run(Scenario::new(generous()).stating("50/s").outage(10.0..60.0, 429));
    assert!(pace(&outcome, 5.0, 10.0) > 48.0 && pace(&outcome, 11.0, 60.0) < 0.5);
}

#[test]
fn light_use_does_not_earn_a_high_pace() {
    let pairs = (0..600).map(|n| f64::from(n / 2));
    let steady = (0..600).map(|n| f64::from(n) / 2.0);
    for light in [pairs.collect::<Vec<_>>(), steady.collect()] {
        let work = light.into_iter().chain([301.0; 500]);
        let outcome = run(Scenario::new(generous()).work(work).lasting(302.0));
        assert!(outcome.count_in(301.0..301.25, Fate::Served) <= 8);
    }
}

#[test]
fn idling_does_not_lower_a_learned_rate() {
    let bursts = (0..2000).map(|n| f64::from(n / 100) * 15.0);
    let outcome = run(Scenario::new(Limit::bucket(40.0, 10)).work(bursts).lasting(300.0));
    assert_eq!(outcome.count_in(285.0..288.0, Fate::Served), 100);
}

#[test]
fn a_caller_slower_than_the_pace_is_still_slowed_to_the_limit() {
    let every_five_seconds = (0..1440).map(|n| f64::from(n) * 5.0);
    let outcome = run(Scenario::new(Limit::sliding(10, Duration::from_secs(60)))
        .work(every_five_seconds)
        .lasting(7200.0));
    assert!(
        outcome.used() > 0.88 && outcome.refused_share() < 0.06,
        "{} {}",
        outcome.used(),
        outcome.refused_share()
    );
}

#[test]
fn the_next_run_starts_near_the_learned_rate() {
    for (limit, rate) in [(Limit::per_second(200), 200.0), (Limit::per_second(2), 2.0)] {
        let mut record = Record::default();
        let scenario = Scenario::new(limit).lasting(30.0);
        scenario.resume(&mut record);
        assert!(record.has_learned());
        let next = scenario.lasting(4.0).resume(&mut record);
        assert_within(pace(&next, 0.0, 4.0), rate * 0.85, rate * 1.15);
    }
}

#[test]
fn a_large_allowance_is_spent_at_full_pace() {
    let hourly = Scenario::new(Limit::fixed(5000, Duration::from_secs(3600))).dialect(Dialect::XRateLimit);
    let outcome = run(hourly.clients(4).lasting(3500.0));
    assert_eq!((outcome.count(Fate::Served), outcome.count(Fate::Refused)), (5000, 0));
    assert!(outcome.finished() < 10.0);
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let scenario = Scenario::new(Limit::per_second(20)).clients(3).noise(0.05).lasting(10.0);
    assert_eq!(run(scenario.clone()).arrivals, run(scenario.clone()).arrivals);
    assert_ne!(run(scenario.clone()).arrivals, run(scenario.seed(2)).arrivals);
}
