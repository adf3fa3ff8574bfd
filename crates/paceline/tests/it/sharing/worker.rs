//! Other processes for a test: this program again, running only that test.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use paceline::LimiterBuilder;
use paceline::blocking::Limiter;
use paceline::settings::Config;
use rustix::process::{Pid, Signal, kill_process};

use super::{AGES, Place, config};

/// In a worker, does `work` and exits. In the test itself, does nothing.
pub(super) fn if_worker(work: impl FnOnce(Config)) {
    let Ok(share) = env::var("WORKER_SHARE") else { return };
    thread::spawn(|| {
        // The pipe closes when the test ends, however it ends.
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1)
    });
    work(config(&share, ".".into()));
    std::process::exit(0)
}

pub(super) fn limiter(config: Config, rate: &str) -> Limiter {
    LimiterBuilder::from_config("shared", config).rate(rate).build().unwrap().into()
}

/// A turn that a worker was given at some time between `asked` and `granted`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub worker: u32,
    pub asked: Duration,
    pub granted: Duration,
}

/// Logs a turn if `take` gets one.
pub(super) fn log_turn(take: impl FnOnce() -> bool) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let asked = now();
    if take() {
        let entry = [std::process::id().into(), asked, now(), 0];
        let mut log = fs::File::options().append(true).create(true).open("turns").unwrap();
        log.write_all(bytemuck::bytes_of(&entry)).unwrap();
    }
}

/// The most turns that were certainly given within one `window`, however late anyone read the clock.
pub(super) fn most_within(turns: &[Turn], window: Duration) -> usize {
    let mut turns = turns.to_vec();
    turns.sort_by_key(|turn| turn.asked);
    let count = |(index, first): (usize, &Turn)| {
        let end = first.asked + window;
        turns[index..].iter().take_while(|turn| turn.asked < end).filter(|turn| turn.granted < end).count()
    };
    turns.iter().enumerate().map(count).max().unwrap_or(0)
}

pub(super) struct Worker(Child);

impl Place {
    pub(super) fn worker(&self) -> Worker {
        self.worker_given("")
    }

    /// The worker finds `argument` in `WORKER_ARGUMENT`.
    pub(super) fn worker_given(&self, argument: &str) -> Worker {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command
            .env("WORKER_SHARE", &self.share)
            .env("WORKER_ARGUMENT", argument)
            .current_dir(self.folder.path());
        Worker(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }

    pub(super) fn turns(&self) -> Vec<Turn> {
        let log = fs::read(self.folder.path().join("turns")).unwrap_or_default();
        let entries = log.chunks_exact(32).map(bytemuck::pod_read_unaligned::<[u64; 4]>);
        let turn = |[worker, asked, granted, _]: [u64; 4]| Turn {
            worker: worker as u32,
            asked: Duration::from_nanos(asked),
            granted: Duration::from_nanos(granted),
        };
        entries.map(turn).collect()
    }

    /// Waits until each of `workers` has had another turn.
    pub(super) fn await_turns<'a>(&self, workers: impl IntoIterator<Item = &'a Worker>) {
        let (before, started) = (self.turns().len(), Instant::now());
        for worker in workers {
            while !self.turns()[before..].iter().any(|turn| turn.worker == worker.id()) {
                assert!(started.elapsed() < AGES, "a worker is stuck");
                thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

impl Worker {
    pub(super) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub(super) fn finish(mut self) {
        let _open = self.0.stdin.take();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
