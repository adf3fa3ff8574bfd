//! Any bits as a budget's record, as a store with a matching checksum could hand over.

#![no_main]

use std::time::Duration;

use paceline_core::Moment;
use paceline_core::budget::{Ask, Budget, Cost, Limits, Record, Report, Run, Turn};
use paceline_core::reading::{Quota, Reading, Verdict};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, patches @ ..] = data else { return };
    let (rate, burst) =
        [("auto", 1), ("off", 1), ("5000/s, 60/5s", 1), ("10/s", 20)][usize::from(choice % 4)];
    let limits = Limits::new(rate.parse().unwrap(), burst).unwrap();
    let verdict = if choice & 4 == 0 { Verdict::Ok } else { Verdict::Throttled };
    let mut now = Moment::from_nanos(1 << 59);
    let mut exercise = |record: &mut Record| {
        let (mut budget, mut turn) = (Budget::new(record, None), Turn::default());
        for _ in 0..4 {
            let ask = Ask {
                limits: &limits,
                cost: &Cost::ONE,
                bypass: false,
                tracked: true,
                prepared: true,
                turn: Some(turn),
            };
            match budget.admit_run(now, &ask, 3) {
                Ok(Run::Go(slots, _)) => {
                    let mut reading = Reading { verdict, ..Reading::default() };
                    let quota =
                        Quota { remaining: 5, reset: Some(Duration::from_secs(9)), ..Quota::default() };
                    reading.quotas.extend((choice & 8 != 0).then_some(quota));
                    let (permit, latency, status) =
                        (slots[0].permit, Duration::from_millis(30), http::StatusCode::OK);
                    budget.settle(
                        now,
                        &limits,
                        &Report { permit, cost: Cost::ONE, latency, status, reading },
                    );
                    slots[1..].iter().for_each(|slot| budget.give_back(&slot.permit, &Cost::ONE, true));
                }
                Ok(Run::Wait(wait)) => turn = wait.turn,
                Err(_) => {}
            }
            budget.state(now, None);
            now = now + Duration::from_millis(150);
        }
        now
    };

    let mut sound = Record::default();
    exercise(&mut sound);
    let mut record = sound;
    for [low, high, value @ ..] in patches.as_chunks::<10>().0 {
        let words = record.words_mut();
        words[usize::from(u16::from_le_bytes([*low, *high])) % words.len()] = u64::from_le_bytes(*value);
    }
    let now = exercise(&mut record);
    record.rebase(record.needed_until(), now);
    record.absorb(&sound, now);

    let mut budget = Budget::new(&mut record, None);
    budget.reset();
    assert!(budget.state(now, None).hold.is_none());
});
