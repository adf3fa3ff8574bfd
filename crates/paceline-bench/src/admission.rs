//! What one admission costs through the public `Limiter`, beside governor's keyed check.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Instant;

use paceline::blocking::Limiter;
use paceline_mock::Redis;

use crate::measure::{Contender, cpu, heading, interleaved, ratio, row, show};

const ROUNDS: usize = 7;
const HOST: &str = "api.example.org";

/// Too high to bind.
const FAST: (&str, u64) = ("1000000000/s", 1);

/// Too slow for runs of slots, with a burst that the benchmark does not use up.
const SLOW: (&str, u64) = ("10/s", 1_000_000);

/// The CPU time of one call.
fn each<'a>(calls: u32, mut call: impl FnMut() + 'a) -> Contender<'a> {
    Box::new(move || cpu(|| (0..calls).for_each(|_| call())) / calls)
}

pub(crate) fn run(rows: &str) {
    heading(&["Admission", "Paceline", "governor, keyed", "Ratio"]);
    let (state, redis) = (tempfile::tempdir().expect("a scratch folder"), Redis::start());
    let limiter = |name: &str, share: &str, (rate, burst): (&str, u64)| {
        let builder = Limiter::builder(name).rate(rate).burst(burst).share(share);
        builder.state_dir(state.path().to_owned()).build().expect("good settings")
    };
    let (governor, key) =
        (governor::RateLimiter::keyed(governor::Quota::per_second(NonZeroU32::MAX)), HOST.to_owned());
    let cases = [
        ("machine", "machine", FAST, 1_000_000),
        ("machine, with a burst", "machine", (FAST.0, 1000), 1_000_000),
        ("process", "process", FAST, 1_000_000),
        ("Redis, in runs", &redis.url(), FAST, 200_000),
        ("Redis, a round trip each", &redis.url(), SLOW, 2000),
    ];
    for (name, share, rate, calls) in cases.into_iter().filter(|(name, ..)| name.contains(rows)) {
        let limiter = limiter(name, share, rate);
        let ours = each(calls, || _ = black_box(limiter.acquire().expect("a turn")));
        let peer = each(1_000_000, || _ = black_box(governor.check_key(&key)));
        let costs = interleaved(ROUNDS, &mut [ours, peer]);
        row(&[name, &show(costs[0]), &show(costs[1]), &ratio(costs[0], costs[1])]);
    }
    for name in
        ["first use of a new file", "first use of an old file"].into_iter().filter(|name| name.contains(rows))
    {
        let limiters: Vec<_> = (0..200).map(|index| limiter(&index.to_string(), "machine", FAST)).collect();
        let started = Instant::now();
        limiters.iter().for_each(|limiter| _ = limiter.acquire().expect("a turn"));
        row(&[name, &show(started.elapsed() / 200), "", ""]);
    }
}
