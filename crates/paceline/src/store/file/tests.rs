//! What only pretend time or a reach inside can show. Real processes are in `tests/it/sharing`.

use std::sync::atomic::AtomicU64;

use paceline_core::budget::{Admission, Ask, Cause, Cost, Limits};
use tempfile::TempDir;

use super::image::{ANCHOR_PART, Image};
use super::*;

const HOUR: Duration = Duration::from_secs(3600);

struct Machine {
    store: FileStore,
    seconds: Arc<AtomicU64>,
    folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        let (folder, seconds) = (TempDir::new().unwrap(), Arc::new(AtomicU64::new(1_000_000)));
        let time = seconds.clone();
        let clock = Clock::Given(Arc::new(move || Duration::from_secs(time.load(Relaxed))));
        Self { store: FileStore::new(Some(folder.path()), clock).unwrap(), seconds, folder }
    }

    fn ledger(&self, name: &str) -> FileLedger {
        let handle = Handle::new(self.store.folder.clone(), self.store.path(&key(name)), name.into());
        FileLedger { clock: self.store.clock.clone(), handles: BriefLock::new((handle, None)) }
    }

    fn pass(&self, time: Duration) {
        self.seconds.fetch_add(time.as_secs(), Relaxed);
    }

    fn names(&self) -> Vec<String> {
        let keys = self.store.files().unwrap().into_iter().filter_map(|path| self.store.key_of(&path));
        let mut names: Vec<_> = keys.map(|key| key.name.to_string()).collect();
        names.sort();
        names
    }
}

fn key(name: &str) -> Key {
    Key { name: name.into(), credential: None }
}

impl FileLedger {
    fn send(&self, rate: &str) -> Admission {
        let limits = Limits::new(rate.parse().unwrap(), 1).unwrap();
        let ask = Ask {
            limits: &limits,
            cost: &Cost::ONE,
            bypass: false,
            tracked: false,
            prepared: true,
            turn: None,
        };
        self.decide(&ask).unwrap()
    }

    fn hold(&self, duration: Duration) {
        self.with(|budget, now| budget.hold(now, duration)).unwrap();
    }

    fn held_for(&self) -> Duration {
        self.with(|budget, now| budget.state(now, None).hold)
            .unwrap()
            .map_or(Duration::ZERO, |(left, _)| left)
    }

    fn sent(&self) -> u64 {
        self.with(|budget, now| budget.state(now, None).sent).unwrap()
    }
}

#[test]
fn a_holder_that_was_stopped_blocks_nobody_and_decides_again_when_it_wakes() {
    let machine = Machine::new();
    let (stopped, other) = (machine.ledger("a"), machine.ledger("a"));
    let limits = Limits::new("1/min".parse().unwrap(), 1).unwrap();
    let ask =
        Ask { limits: &limits, cost: &Cost::ONE, bypass: false, tracked: false, prepared: true, turn: None };
    let mut answers = Vec::new();
    let deciding = stopped.with(|budget, now| {
        answers.push(budget.admit(now, &ask).unwrap());
        if answers.len() == 1 {
            assert!(matches!(other.send("1/min"), Admission::Go(_)));
        }
    });
    deciding.unwrap();
    assert!(matches!(answers[..], [Admission::Go(_), Admission::Wait(_)]), "{answers:?}");
    assert_eq!((other.sent(), machine.store.files().unwrap().len()), (1, 1));
}

#[test]
fn whichever_word_is_garbled_a_user_of_the_file_keeps_its_hold() {
    let machine = Machine::new();
    let (path, keeper) = (machine.store.path(&key("a")), machine.ledger("a"));
    keeper.hold(1000 * HOUR);
    let words = fs::read(&path).unwrap().len().div_ceil(8);
    for word in (0..64).chain((64..words).step_by(7)).chain(words - 2..words) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[word * 8..].iter_mut().take(8).for_each(|byte| *byte ^= 0x5a);
        io::Write::write_all(&mut fs::File::options().write(true).open(&path).unwrap(), &bytes).unwrap();
        machine.ledger("a").held_for();
        machine.pass(Duration::from_secs(1));
        assert!(keeper.held_for() > 999 * HOUR, "word {word}");
        assert_eq!(machine.ledger("a").held_for(), keeper.held_for(), "word {word}");
    }
}

#[test]
fn the_last_change_is_restored_when_a_file_is_rebuilt_from_its_older_image() {
    let garble = |bytes: &mut [u8]| bytes.iter_mut().for_each(|byte| *byte = !*byte);
    let images = [0, 1].map(|index| 64 + index * size_of::<Image>());
    for (harmed_at, earlier_changes) in
        [0, images[0], images[1]].into_iter().flat_map(|at| [(at, 1), (at, 2)])
    {
        let machine = Machine::new();
        let (path, keeper) = (machine.store.path(&key("a")), machine.ledger("a"));
        (1..=earlier_changes).for_each(|seconds| keeper.hold(Duration::from_secs(seconds)));
        keeper.hold(HOUR);
        let mut bytes = fs::read(&path).unwrap();
        garble(&mut bytes[harmed_at..][..8]);
        io::Write::write_all(&mut fs::File::options().write(true).open(&path).unwrap(), &bytes).unwrap();

        machine.ledger("a").held_for();
        assert_eq!(keeper.held_for(), HOUR, "at {harmed_at}, after {earlier_changes}");
        assert_eq!(machine.ledger("a").held_for(), HOUR, "at {harmed_at}, after {earlier_changes}");
    }
}

#[test]
fn a_released_hold_does_not_come_back_with_a_process_that_slept_through_two_replacements() {
    let machine = Machine::new();
    let (sleeper, operator) = (machine.ledger("a"), machine.ledger("a"));
    let replace = || {
        machine.ledger("a").handles.lock().0.lock(&machine.store.clock).unwrap();
        operator.sent();
    };
    sleeper.hold(HOUR);
    replace();
    operator.with(|budget, now| budget.release(now)).unwrap();
    replace();
    assert_eq!(sleeper.held_for(), Duration::ZERO);
}

#[test]
fn a_hold_and_a_long_window_outlive_a_reboot_that_resets_the_uptime() {
    let machine = Machine::new();
    let (held, spent) = (machine.ledger("held"), machine.ledger("spent"));
    held.hold(HOUR);
    assert!(matches!(spent.send("1/day"), Admission::Go(_)));
    machine.seconds.store(60, Relaxed);

    let left = machine.ledger("held").held_for();
    assert!(left > HOUR * 9 / 10 && left <= HOUR, "{left:?}");
    let Admission::Wait(wait) = machine.ledger("spent").send("1/day") else { panic!("the day was spent") };
    assert!(wait.cause == Cause::Pace && wait.duration > 23 * HOUR && wait.duration < 25 * HOUR, "{wait:?}");
}

#[test]
fn the_wall_clock_counts_across_a_reboot_and_only_then() {
    let [start, wall] = [1000, 500_000].map(|hours| Moment::NEVER + hours * HOUR);
    let left = |boot, now, wall_now| {
        let mut image = Image::unused(start);
        (image.anchor.boot, image.anchor.wall) = (1, wall);
        Budget::new(&mut image.record, None).hold(start, 10 * HOUR);
        image.drop_anchor(boot, now, wall_now);
        image.seal(ANCHOR_PART.ilog2() as usize);
        Budget::new(&mut image.record, None)
            .state(now, None)
            .hold
            .map_or(0, |(left, _)| left.as_secs() / 3600)
    };
    assert_eq!(left(1, start + HOUR, wall + 6 * HOUR), 9, "a step forward");
    assert_eq!(left(1, start + HOUR, wall - 6 * HOUR), 9, "a step back");
    assert_eq!(left(1, start + 11 * HOUR, wall + 11 * HOUR), 0, "a suspend");
    assert_eq!(left(2, start - 900 * HOUR, wall + 3 * HOUR), 7, "a boot with less uptime");
    assert_eq!(left(2, start + 900 * HOUR, wall + 3 * HOUR), 7, "a boot with more");
    assert_eq!(left(2, start - 900 * HOUR, wall - 999 * HOUR), 10, "a boot with no wall clock yet");
}

#[test]
fn a_sweep_evicts_idle_records_but_never_a_hold_or_a_spent_window() {
    let machine = Machine::new();
    let in_use = machine.ledger("idle 0");
    machine.ledger("held").hold(2 * HOUR);
    machine.ledger("spent").send("5/day");
    in_use.send("5/s");
    (1..20).for_each(|index| _ = machine.ledger(&format!("idle {index}")).send("5/s"));
    let [stale, fresh] = ["x.1.draft", "x.2.draft"].map(|name| machine.store.folder.path().join(name));
    fs::File::create(&stale).unwrap().set_modified(std::time::SystemTime::now() - HOUR).unwrap();
    fs::write(&fresh, "").unwrap();
    machine.pass(HOUR);

    machine.store.sweep(0, 100);
    assert_eq!(machine.names(), ["held", "spent"]);
    assert!(!stale.exists() && fresh.exists());
    in_use.hold(HOUR);
    assert_eq!(machine.ledger("idle 0").held_for(), HOUR);
}

#[test]
fn the_folder_levels_off_under_one_off_keys() {
    let machine = Machine::new();
    machine.ledger("held").hold(24 * HOUR);
    for index in 0..KEPT_WHEN_IDLE * 3 / 2 {
        machine
            .store
            .open(&key(&index.to_string()))
            .unwrap()
            .note(crate::store::Note::Ended(Default::default()));
    }
    assert!(machine.store.files().unwrap().len() < KEPT_WHEN_IDLE * 5 / 4);
    assert_eq!(machine.ledger("held").held_for(), 24 * HOUR);
}

#[cfg(unix)]
#[test]
fn a_default_folder_that_is_a_link_is_passed_over_and_the_one_used_is_private() {
    use std::os::unix::fs::{MetadataExt, symlink};

    let machine = Machine::new();
    let [link, target, free] = ["link", "target", "free"].map(|name| machine.folder.path().join(name));
    fs::create_dir(&target).unwrap();
    symlink(&target, &link).unwrap();
    let error = Folder::first_usable([link.clone()], true).unwrap_err().to_string();
    assert!(error.contains("is a link") && error.contains("PACELINE_STATE_DIR"), "{error}");
    assert_eq!(Folder::first_usable([link, free.clone()], true).unwrap().path(), free.join("budgets"));
    assert_eq!(fs::read_dir(target).unwrap().count(), 0);

    machine.ledger("a").sent();
    let mode = |path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!((mode(free), mode(machine.store.path(&key("a")))), (0o700, 0o600));
}
