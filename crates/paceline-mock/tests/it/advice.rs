//! What a budget does with particular readings, one reply at a time.

use std::time::Duration;

use http::StatusCode;
use paceline_core::Moment;
use paceline_core::budget::{
    Admission, Ask, Budget, Cause, Cost, HoldCause, Limits, Permit, Record, Report, Wait,
};
use paceline_core::rate::Unit;
use paceline_core::reading::{Quota, Reading, Strain, Verdict};

const SECOND: Duration = Duration::from_secs(1);
const SPENT: Cause = Cause::Held(HoldCause::Quota);

struct Client {
    record: Record,
    limits: Limits,
    now: Moment,
}

impl Client {
    fn new(rate: &str) -> Self {
        let limits = Limits::new(rate.parse().unwrap(), 1).unwrap();
        Self { record: Record::default(), limits, now: Moment::from_nanos(1 << 50) }
    }

    fn ask(&mut self, cost: &Cost) -> Admission {
        let ask =
            Ask { limits: &self.limits, cost, bypass: false, tracked: true, prepared: true, turn: None };
        Budget::new(&mut self.record, None).admit(self.now, &ask).unwrap()
    }

    #[track_caller]
    fn wait_for(&mut self, cost: &Cost) -> Wait {
        match self.ask(cost) {
            Admission::Wait(wait) => wait,
            Admission::Go(_) => panic!("it was let through"),
        }
    }

    /// Waits as long as it must, and sends.
    fn send_costing(&mut self, cost: &Cost) -> (Permit, Cost) {
        for _ in 0..10_000 {
            match self.ask(cost) {
                Admission::Go(permit) => return (permit, cost.clone()),
                Admission::Wait(wait) => self.now = self.now + wait.duration,
            }
        }
        panic!("it was never let through");
    }

    fn send(&mut self) -> (Permit, Cost) {
        self.send_costing(&Cost::ONE)
    }

    fn reply(&mut self, (permit, cost): (Permit, Cost), reading: Reading) {
        let refused = reading.verdict == Verdict::Throttled;
        let status = if refused { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        let mut budget = Budget::new(&mut self.record, None);
        budget.settle(
            self.now,
            &self.limits,
            &Report { permit, cost, latency: Duration::ZERO, status, reading },
        );
        budget.end(permit.lease);
    }

    fn exchange(&mut self, reading: Reading) {
        let sent = self.send();
        self.reply(sent, reading);
    }

    /// The seconds until the next request may go.
    fn delay(&mut self) -> f64 {
        self.wait_for(&Cost::ONE).duration.as_secs_f64()
    }
}

fn quota(remaining: u64, reset_seconds: u32) -> Quota {
    Quota { remaining, reset: Some(SECOND * reset_seconds), rounding: SECOND, ..Quota::default() }
}

fn reporting(quotas: impl Into<Vec<Quota>>) -> Reading {
    Reading { quotas: quotas.into(), ..Reading::default() }
}

fn refusal(wait: Option<Duration>) -> Reading {
    Reading { verdict: Verdict::Throttled, wait, ..Reading::default() }
}

#[test]
fn requests_in_flight_count_against_what_is_left() {
    let mut client = Client::new("off");
    let [first, _, _] = [client.send(), client.send(), client.send()];
    client.reply(first, reporting([quota(3, 20)]));
    assert!(matches!(client.ask(&Cost::ONE), Admission::Go(_)));
    client.wait_for(&Cost::ONE);
}

#[test]
fn a_late_reply_does_not_bring_back_what_has_been_spent() {
    let mut client = Client::new("off");
    let [first, second] = [client.send(), client.send()];
    client.reply(second, reporting([quota(0, 20)]));
    client.reply(first, reporting([quota(1, 20)]));
    let wait = client.wait_for(&Cost::ONE);
    assert!(wait.cause == SPENT && wait.duration >= SECOND * 20, "{wait:?}");
}

#[test]
fn requests_that_the_server_does_not_count_cost_nothing() {
    let mut client = Client::new("off");
    let start = client.now;
    (0..50).for_each(|_| client.exchange(reporting([quota(3, 600)])));
    assert_eq!(client.now, start);
}

#[test]
fn after_a_reset_one_request_asks_what_is_there() {
    let mut client = Client::new("off");
    client.exchange(reporting([quota(0, 20)]));
    let probe = client.send();
    assert_eq!(client.wait_for(&Cost::ONE).cause, Cause::InFlight);
    client.reply(probe, reporting([quota(9, 20)]));
    assert!(matches!(client.ask(&Cost::ONE), Admission::Go(_)));
}

#[test]
fn a_lost_reply_does_not_leave_the_quota_shut() {
    let mut client = Client::new("off");
    client.exchange(reporting([quota(0, 20)]));
    let (lost, _) = client.send();
    assert!(client.send().0.at.since(lost.at) < SECOND * 4);
}

#[test]
fn a_reset_that_proves_to_be_rounded_down_is_given_a_second_more() {
    let mut client = Client::new("off");
    client.exchange(reporting([quota(0, 5)]));
    assert!(client.delay() < 5.1);
    client.exchange(Reading { verdict: Verdict::Throttled, ..reporting([quota(0, 0)]) });
    client.exchange(reporting([quota(0, 5)]));
    assert!(client.delay() >= 6.0);
}

#[test]
fn an_absurd_reset_is_capped_at_the_longest_hold() {
    let mut client = Client::new("off");
    client.exchange(reporting([Quota { reset: Some(Duration::MAX), ..quota(0, 0) }]));
    assert_eq!(client.wait_for(&Cost::ONE).duration, client.limits.max_hold);
}

#[test]
fn a_reset_that_means_full_again_is_not_waited_for() {
    let mut client = Client::new("off");
    client.exchange(reporting([Quota {
        limit: Some(60),
        refills: true,
        rounding: Duration::ZERO,
        ..quota(0, 60)
    }]));
    assert!((1.0..1.1).contains(&client.delay()));
}

#[test]
fn an_allowance_of_tokens_stops_only_a_request_that_does_not_fit() {
    let tokens: Unit = "tokens".parse().unwrap();
    let mut client = Client::new("off");
    client.exchange(reporting([Quota { unit: tokens, limit: Some(1000), ..quota(300, 20) }]));
    assert!(client.wait_for(&Cost::ONE.with(tokens, 301)).duration >= SECOND * 20);
    assert!(matches!(client.ask(&Cost::ONE.with(tokens, 200)), Admission::Go(_)));
    client.wait_for(&Cost::ONE.with(tokens, 200));
    assert!(matches!(client.ask(&Cost::ONE), Admission::Go(_)));
}

#[test]
fn an_allowance_that_replies_no_longer_name_is_dropped() {
    let mut client = Client::new("off");
    let start = client.now;
    client.exchange(reporting([Quota { policy: 1, ..quota(2, 600) }]));
    (0..10).for_each(|n| client.exchange(reporting([Quota { policy: 2, ..quota(100 - n, 600) }])));
    assert_eq!(client.now, start);
}

#[test]
fn of_many_allowances_the_emptiest_binds() {
    let mut client = Client::new("off");
    let quotas: Vec<_> = (0..9).map(|policy| Quota { policy, ..quota(8 - policy, 20) }).collect();
    client.exchange(reporting(quotas));
    assert_eq!(client.wait_for(&Cost::ONE).cause, SPENT);
}

#[test]
fn each_refusal_straight_after_a_hold_lengthens_the_next() {
    let mut client = Client::new("5/s");
    let holds = [(); 3].map(|()| {
        client.exchange(refusal(Some(SECOND * 4)));
        client.delay()
    });
    assert_eq!(holds, [4.0, 6.0, 9.0]);
    client.exchange(Reading::default());
    client.exchange(refusal(Some(SECOND * 4)));
    assert_eq!(client.delay(), 4.0);
}

#[test]
fn refusals_that_were_in_flight_together_do_not_lengthen_the_hold() {
    let mut client = Client::new("off");
    [(); 5].map(|()| client.send()).into_iter().for_each(|sent| client.reply(sent, refusal(Some(SECOND))));
    assert_eq!(client.delay(), 1.0);
}

#[test]
fn endless_bare_refusals_end_in_a_bounded_hold() {
    let mut client = Client::new("auto");
    (0..60).for_each(|_| client.exchange(refusal(None)));
    let wait = client.wait_for(&Cost::ONE);
    assert_eq!((wait.cause, wait.duration), (Cause::Held(HoldCause::Server), SECOND * 900));
}

#[test]
fn strain_slows_the_pace_until_it_has_passed() {
    let mut client = Client::new("5/s");
    let mut delay_after = |strain, replies| {
        (0..replies).for_each(|_| client.exchange(Reading { strain, ..Reading::default() }));
        client.delay()
    };
    let calm = delay_after(Strain::None, 1);
    let slowdowns = [(Strain::Moderate, 1), (Strain::Severe, 1), (Strain::None, 60)]
        .map(|(strain, replies)| (delay_after(strain, replies) / calm * 10.0).round() / 10.0);
    assert_eq!(slowdowns, [1.5, 4.0, 1.0]);
}

#[test]
fn a_rate_that_the_server_states_is_taken_up_at_once() {
    for (ours, theirs, gap) in
        [("auto", "2/s", 0.5), ("auto", "50/s", 0.02), ("5/s", "50/s", 0.2), ("5/s", "1/s", 1.0)]
    {
        let mut client = Client::new(ours);
        for _ in 0..100 {
            client.exchange(Reading { rate: theirs.parse().ok(), ..Reading::default() });
            assert!((gap..gap * 1.05).contains(&client.delay()), "{ours} against {theirs}");
        }
    }
}

#[test]
fn the_servers_cap_on_requests_in_flight_is_kept() {
    let mut client = Client::new("off");
    client.exchange(Reading { concurrency: Some(2), ..Reading::default() });
    let _in_flight = [client.send(), client.send()];
    assert_eq!(client.wait_for(&Cost::ONE).cause, Cause::InFlight);
}

#[test]
fn no_record_or_reading_causes_a_panic() {
    let mut chance = fastrand::Rng::with_seed(7);
    let mut number = move || chance.u64(..) >> chance.u32(..64);
    for round in 0..3000 {
        let mut client = Client::new(["auto", "off", "5/s"][round % 3]);
        // With a garbled table of windows, an admission could be refused outright.
        let all_but_windows = Record::part(1).start..Record::part(Record::PARTS - 8).start;
        client.record.words_mut()[all_but_windows]
            .fill_with(|| [0, u64::MAX, number(), number() << 32][number() as usize % 4]);
        let mut permit = Permit::default();
        for _ in 0..8 {
            Budget::new(&mut client.record, None).state(client.now, None);
            if let Admission::Go(granted) = client.ask(&Cost::from(number() % 3)) {
                permit = granted;
            }
            let [reset, window, wait] =
                [(); 3].map(|()| (number() % 2 == 0).then(|| Duration::from_secs(number())));
            let (limit, refills) = (Some(number()), number() % 2 == 0);
            let quota = Quota { limit, reset, window, refills, policy: number() % 6, ..quota(number(), 0) };
            let verdict = if number() % 2 == 0 { Verdict::Ok } else { Verdict::Throttled };
            client.reply((permit, Cost::from(number())), Reading { verdict, wait, ..reporting([quota]) });
            client.now = client.now.plus_nanos(number() >> 8);
        }
        Budget::new(&mut client.record, None).reset();
        assert!(matches!(
            client.ask(&Cost::ONE),
            Admission::Go(_) | Admission::Wait(Wait { cause: Cause::InFlight, .. })
        ));
    }
}
