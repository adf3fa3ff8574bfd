//! Runs of slots and lost records, as a remote store uses them, on pretend time.

use std::time::Duration;

use paceline_core::Moment;
use paceline_core::budget::{Ask, Budget, Cost, Limits, Record, Run, Slot, Turn};

const START: Moment = Moment::from_nanos(1 << 59);
const SECOND: Duration = Duration::from_secs(1);

fn limits(rate: &str) -> Limits {
    Limits::new(rate.parse().unwrap(), 1).unwrap()
}

fn ask(limits: &Limits, turn: Turn) -> Ask<'_> {
    static ONE: Cost = Cost::ONE;
    Ask { limits, cost: &ONE, bypass: false, tracked: false, prepared: true, turn: Some(turn) }
}

fn take(record: &mut Record, now: Moment, limits: &Limits, most: usize) -> Vec<Slot> {
    match Budget::new(record, None).admit_run(now, &ask(limits, Turn::default()), most).unwrap() {
        Run::Go(slots, _) => slots,
        Run::Wait(_) => Vec::new(),
    }
}

/// Queues that each want runs of the given length for five seconds, on timers up to 2 ms late. Gives each
/// one's sends, and how often the store was asked.
fn compete(rate: &str, wants: &[usize]) -> (Vec<Vec<Moment>>, usize) {
    let (limits, mut record) = (limits(rate), Record::default());
    let mut queues = vec![(START, Turn::default()); wants.len()];
    let mut sends = vec![Vec::new(); wants.len()];
    for asked in 0..1_000_000 {
        let (index, (now, turn)) = queues.iter().copied().enumerate().min_by_key(|(_, (at, _))| *at).unwrap();
        if now > START + 5 * SECOND {
            return (sends, asked);
        }
        let late = Duration::from_micros(100 + asked as u64 * 7919 % 1900);
        let answer = Budget::new(&mut record, None).admit_run(now, &ask(&limits, turn), wants[index]);
        queues[index] = match answer.unwrap() {
            Run::Wait(wait) => (now + wait.duration + late, wait.turn),
            Run::Go(slots, _) => {
                assert!(slots.iter().all(|slot| slot.due >= now && slot.due.since(now).as_millis() <= 25));
                sends[index].extend(slots.iter().map(|slot| slot.due));
                (slots[slots.len() - 1].due + late, Turn::default())
            }
        };
    }
    panic!("time stood still");
}

fn most_in_any(sends: &[Vec<Moment>], window: Duration) -> usize {
    let mut all = sends.concat();
    all.sort();
    (0..all.len()).map(|first| all[first..].partition_point(|at| *at < all[first] + window)).max().unwrap()
}

#[test]
fn eight_queues_use_a_high_rate_evenly_in_few_round_trips() {
    let (sends, asked) = compete("5000/s", &[200; 8]);
    let counts: Vec<_> = sends.iter().map(Vec::len).collect();
    assert!(most_in_any(&sends, SECOND + Duration::from_millis(19)) <= 5000);
    assert!(counts.iter().sum::<usize>() >= 23_750 && counts.iter().all(|count| *count > 2700), "{counts:?}");
    assert!(asked < 1000, "{asked}");
}

#[test]
fn a_queue_that_takes_one_slot_keeps_its_turn_among_runs() {
    let (sends, _) = compete("5000/s", &[1, 200, 200, 200]);
    let longest = sends[0].windows(2).map(|pair| pair[1].since(pair[0])).max().unwrap();
    assert!(longest < Duration::from_millis(200) && sends.concat().len() >= 23_750, "{longest:?}");
}

#[test]
fn runs_keep_a_longer_window() {
    assert_eq!(most_in_any(&compete("5000/s, 1234/2s", &[200; 3]).0, 2 * SECOND), 1234);
}

#[test]
fn a_slow_rate_gives_no_runs_even_with_a_burst() {
    let limits = Limits::new("10/s".parse().unwrap(), 20).unwrap();
    assert_eq!(take(&mut Record::default(), START, &limits, 20).len(), 1);
}

#[test]
fn slots_given_back_return_to_an_allowance() {
    let (limits, mut record) = (limits("5000/s, 50/day"), Record::default());
    for slot in &take(&mut record, START, &limits, 100)[20..] {
        Budget::new(&mut record, None).give_back(&slot.permit, &Cost::ONE, false);
    }
    assert_eq!(take(&mut record, START + SECOND, &limits, 100).len(), 30);
    assert_eq!(Budget::new(&mut record, None).state(START + SECOND, None).sent, 50);
}

#[test]
fn a_postponed_send_keeps_the_next_one_a_whole_interval_behind() {
    let (limits, mut record) = (limits("1/s"), Record::default());
    let (permit, late) = (take(&mut record, START, &limits, 1)[0].permit, START + SECOND / 5);
    Budget::new(&mut record, None).postpone(&permit, &Cost::ONE, late);
    assert!(take(&mut { record }, late + SECOND, &limits, 1).is_empty());
    assert_eq!(take(&mut record, late + SECOND * 11 / 10, &limits, 1).len(), 1);
}

#[test]
fn copies_of_a_lost_record_restore_the_fullest_window_and_every_hold_in_any_order() {
    let (limits, mut record) = (limits("5000/s, 50/day"), Record::default());
    take(&mut record, START, &limits, 10);
    let mut held = record;
    Budget::new(&mut held, None).hold(START, 60 * SECOND);
    take(&mut record, START + SECOND, &limits, 30);
    for copies in [[held, record, held], [record, held, record]] {
        let (mut restored, now) = (Record::default(), START + 2 * SECOND);
        copies.iter().for_each(|copy| restored.absorb(copy, now));
        assert!(take(&mut restored, now, &limits, 100).is_empty());
        assert_eq!(take(&mut restored, now + 60 * SECOND, &limits, 100).len(), 10);
    }
}
