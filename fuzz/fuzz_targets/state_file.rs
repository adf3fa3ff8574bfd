//! Any damage to a budget's file, open or not. It is never believed, and the budget works afterwards.

#![no_main]

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use paceline::blocking::Limiter;

const HOLD: Duration = Duration::from_secs(3600);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, patches @ ..] = data else { return };
    let folder = tempfile::tempdir().unwrap();
    let open =
        || Limiter::builder("a").rate("3/day").burst(3).state_dir(folder.path().to_owned()).build().unwrap();
    let first = open();
    assert!(first.try_acquire().unwrap());
    first.hold(HOLD).unwrap();
    let user = (choice & 1 == 0).then_some(first);

    let path = fs::read_dir(folder.path().join("budgets")).unwrap().next().unwrap().unwrap().path();
    let file = fs::File::options().write(true).open(path).unwrap();
    let length = file.metadata().unwrap().len();
    for [low, high, byte] in patches.as_chunks().0 {
        file.write_all_at(&[*byte], u64::from(u16::from_le_bytes([*low, *high])) % (length + 64)).unwrap();
    }
    if choice & 2 != 0 {
        file.set_len(length * u64::from(choice / 4) / 63).unwrap();
    }

    for limiter in user.iter().chain([&open()]) {
        let state = limiter.state().unwrap();
        assert!(state.sent <= 1 && state.hold.is_none_or(|(left, _)| left <= HOLD), "{state:?}");
    }
    open().release().unwrap();
    let taken = (0..4).filter(|_| open().try_acquire().unwrap()).count();
    // A bucket comes out of a hold with one token, and a rebuilt one has all three.
    assert!(matches!(taken, 1..=3));
});
