//! No window is ever exceeded, whatever the callers do.

use std::time::Duration;

use paceline_core::Moment;
use paceline_core::budget::{Admission, Ask, Budget, Cost, Limits, MARGIN, Record, Turn};
use paceline_core::rate::{Pace, Rate};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const START: Moment = Moment::from_nanos(1_000_000_000);

#[derive(Clone, Debug)]
enum Step {
    /// A client asks, and comes back when told, this many microseconds late, `times` times over.
    Send {
        client: usize,
        cost: u64,
        late: u64,
        times: usize,
    },
    /// A client asks once and goes away, with or without giving its place back.
    Cancel {
        client: usize,
        withdraws: bool,
    },
    Idle(u64),
    Hold(u64),
    Restate {
        client: usize,
        amounts: (u64, u64),
    },
}

fn step() -> impl Strategy<Value = Step> {
    let late = prop_oneof![Just(0), 0..3000u64, 0..30_000u64];
    let cost = prop_oneof![4 => Just(1), 1 => 1..6u64];
    prop_oneof![
        6 => (0..3usize, cost, late, 1..150usize).prop_map(|(client, cost, late, times)| Step::Send { client, cost, late, times }),
        1 => (0..3usize, any::<bool>()).prop_map(|(client, withdraws)| Step::Cancel { client, withdraws }),
        1 => (0..4000u64).prop_map(Step::Idle),
        1 => (0..2000u64).prop_map(Step::Hold),
        1 => (0..3usize, amounts()).prop_map(|(client, amounts)| Step::Restate { client, amounts }),
    ]
}

fn amounts() -> impl Strategy<Value = (u64, u64)> {
    (prop_oneof![5..30u64, 30..2000u64], 5..400u64)
}

fn rates((short, long): (u64, u64)) -> Vec<Rate> {
    vec![format!("{short}/s").parse().unwrap(), format!("{long}/3s").parse().unwrap()]
}

fn limits(rates: Vec<Rate>) -> Limits {
    Limits::new(Pace::Stated(rates), 1).unwrap()
}

fn ask<'a>(limits: &'a Limits, cost: &'a Cost, turn: Turn) -> Ask<'a> {
    Ask { limits, cost, bypass: false, tracked: false, prepared: true, turn: Some(turn) }
}

/// Asks until admitted, and returns the time then.
fn send(record: &mut Record, mut now: Moment, limits: &Limits, cost: u64, late: Duration) -> Moment {
    let (cost, mut turn) = (Cost::from(cost), Turn::default());
    for _ in 0..20 {
        match Budget::new(record, None).admit(now, &ask(limits, &cost, turn)).unwrap() {
            Admission::Go(_) => return now,
            Admission::Wait(wait) => (now, turn) = (now + wait.duration + late, wait.turn),
        }
    }
    panic!("never admitted");
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_send_breaks_its_senders_limits_or_a_hold(first in amounts(), steps in prop::collection::vec(step(), 1..25)) {
        let (mut record, mut now, mut held_until) = (Record::default(), START, START);
        let mut stated = [rates(first), rates(first), rates(first)];
        let mut sent: Vec<(Moment, u64)> = Vec::new();
        for step in steps {
            match step {
                Step::Send { client, cost, late, times } => for n in 0..times as u64 {
                    now = send(&mut record, now, &limits(stated[client].clone()), cost, Duration::from_micros(late * (n % 3) / 2));
                    sent.push((now, cost));
                    prop_assert!(now >= held_until);
                    for rate in &stated[client] {
                        let inside = sent.iter().rev().take_while(|(at, _)| now.since(*at) < rate.window() + MARGIN);
                        prop_assert!(inside.map(|(_, cost)| cost).sum::<u64>() as f64 <= rate.amount(), "{rate} broken");
                    }
                },
                Step::Cancel { client, withdraws } => {
                    let mut budget = Budget::new(&mut record, None);
                    match budget.admit(now, &ask(&limits(stated[client].clone()), &Cost::ONE, Turn::default())).unwrap() {
                        Admission::Go(_) => sent.push((now, 1)),
                        Admission::Wait(wait) if withdraws => budget.withdraw(&wait.turn),
                        Admission::Wait(_) => {}
                    }
                }
                Step::Idle(millis) => now = now + Duration::from_millis(millis),
                Step::Hold(millis) => {
                    Budget::new(&mut record, None).hold(now, Duration::from_millis(millis));
                    held_until = held_until.max(now + Duration::from_millis(millis));
                }
                Step::Restate { client, amounts } => stated[client] = rates(amounts),
            }
        }
    }

    #[test]
    fn a_bucket_never_gives_more_than_its_size_and_its_refill(rate in 1..500u64, burst in 2..50u64, pauses in prop::collection::vec(0..800u64, 1..12)) {
        let limits = Limits::new(format!("{rate}/s").parse().unwrap(), burst).unwrap();
        let (mut record, mut now, mut tokens) = (Record::default(), START, burst as f64);
        for pause in pauses {
            for n in 0..pause % 70 {
                let at = send(&mut record, now + Duration::from_millis(if n == 0 { pause } else { 0 }), &limits, 1, Duration::from_micros(pause));
                tokens = (tokens + at.since(now).as_secs_f64() * rate as f64).min(burst as f64) - 1.0;
                now = at;
                prop_assert!(tokens > -1e-6, "{tokens}");
            }
        }
    }

    #[test]
    fn any_bits_in_a_record_give_an_answer_and_no_panic(seed in any::<u64>(), now in any::<u64>()) {
        let (mut record, mut dice) = (Record::default(), fastrand::Rng::with_seed(seed));
        record.words_mut().fill_with(|| dice.u64(..) >> dice.u32(0..64));
        let (limits, now) = (limits(rates((5, 9))), Moment::from_nanos(now));
        record.needed_until();
        record.rebase(now, START);
        let mut budget = Budget::new(&mut record, None);
        budget.state(now, None);
        let _ = budget.admit(now, &Ask { tracked: true, ..ask(&limits, &Cost::ONE, Turn::default()) });
        budget.reset();
        prop_assert!(matches!(budget.admit(now, &ask(&limits, &Cost::ONE, Turn::default())), Ok(Admission::Go(_))));
    }
}

#[test]
fn a_late_timer_costs_no_quota() {
    for rate in [20u64, 1000, 10_000] {
        let limits = limits(vec![format!("{rate}/s").parse().unwrap()]);
        let (mut record, mut now) = (Record::default(), START);
        for n in 0..=rate * 4 {
            now = send(&mut record, now, &limits, 1, Duration::from_micros(100 + n * 977 % 1900));
        }
        assert!(4.0 / now.since(START).as_secs_f64() > 0.975, "{rate}/s took {:?}", now.since(START));
    }
}

#[test]
fn a_clock_that_steps_back_gives_no_extra_send() {
    let limits = limits(rates((5, 100)));
    let (mut record, later) = (Record::default(), START + Duration::from_secs(100));
    send(&mut record, later, &limits, 1, Duration::ZERO);
    assert!(send(&mut record, START, &limits, 1, Duration::ZERO) > later);
}

#[test]
fn a_full_table_of_windows_refuses_until_one_is_abandoned() {
    let (mut record, cost) = (Record::default(), Cost::ONE);
    let mut admit = |now: Moment, seconds: u32| {
        let limits = limits(vec![format!("100/{seconds}s").parse().unwrap()]);
        Budget::new(&mut record, None).admit(now, &ask(&limits, &cost, Turn::default())).is_ok()
    };
    assert!((1..=8).all(|seconds| admit(START, seconds)));
    assert!(!admit(START + Duration::from_secs(30), 9));
    assert!(admit(START + Duration::from_secs(62), 9));
}

#[test]
fn a_slow_client_beside_a_fast_one_neither_starves_nor_holds_it_back() {
    let clients = [limits(vec!["50/s".parse().unwrap()]), limits(vec!["5/s".parse().unwrap()])];
    let (mut record, mut sent) = (Record::default(), [0; 2]);
    let mut next = [(START, Turn::default()); 2];
    loop {
        let client = usize::from(next[1].0 < next[0].0);
        let (now, turn) = next[client];
        if now.since(START) > Duration::from_secs(60) {
            break;
        }
        next[client] = match Budget::new(&mut record, None)
            .admit(now, &ask(&clients[client], &Cost::ONE, turn))
            .unwrap()
        {
            Admission::Go(_) => {
                sent[client] += 1;
                (now, Turn::default())
            }
            Admission::Wait(wait) => (now + wait.duration, wait.turn),
        };
    }
    assert!(sent[0] > 2000 && sent[1] >= 8, "{sent:?}");
}

#[test]
fn a_place_in_flight_that_is_never_given_back_is_free_in_three_to_four_seconds() {
    let mut limits = Limits::new(Pace::Off, 1).unwrap();
    limits.concurrency = 1;
    let cost = Cost::ONE;
    let tracked = Ask { tracked: true, turn: None, ..ask(&limits, &cost, Turn::default()) };
    for phase in [0, 500, 999] {
        let mut record = Record::default();
        let mut goes = |millis: u64| {
            let now = START + Duration::from_millis(phase + millis);
            matches!(Budget::new(&mut record, None).admit(now, &tracked).unwrap(), Admission::Go(_))
        };
        assert_eq!([goes(0), goes(3000), goes(4000)], [true, false, true], "{phase}");
    }
}
