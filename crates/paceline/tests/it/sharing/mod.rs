//! Budgets shared between clients, processes and machines.

mod contract;
#[cfg(feature = "redis")]
mod fleet;
mod machine;
#[cfg(unix)]
mod processes;
#[cfg(unix)]
mod worker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use paceline::settings::{Config, Options};
use paceline::{Budgets, ClientBuilder, Limiter, LimiterBuilder};
use paceline_mock::Redis;
use tempfile::TempDir;

const HOUR: Duration = Duration::from_secs(3600);

/// Far longer than anything should take, even on a crowded machine.
const AGES: Duration = Duration::from_secs(60);

/// A store of one test's own.
struct Place {
    share: String,
    folder: TempDir,
    redis: Vec<Redis>,
    /// The process's own store serves every test, so names in it must differ.
    tag: usize,
    users: AtomicUsize,
}

impl Place {
    fn at(share: impl Into<String>, redis: Vec<Redis>) -> Self {
        static PLACES: AtomicUsize = AtomicUsize::new(0);
        let tag = PLACES.fetch_add(1, Ordering::Relaxed);
        Self { share: share.into(), folder: TempDir::new().unwrap(), redis, tag, users: AtomicUsize::new(0) }
    }

    fn memory() -> Self {
        Self::at("process", Vec::new())
    }

    fn file() -> Self {
        Self::at("machine", Vec::new())
    }

    #[cfg(feature = "redis")]
    fn redis() -> Self {
        let redis = Redis::start();
        Self::at(redis.url(), vec![redis])
    }

    fn name(&self) -> String {
        format!("budget{}", self.tag)
    }

    /// Each call spells a Redis URL anew, and so gets a connection and a mirror of its own, as another
    /// machine would.
    fn config(&self) -> Config {
        let user = self.users.fetch_add(1, Ordering::Relaxed);
        let spelling = if self.redis.is_empty() { String::new() } else { format!("?{}", "&".repeat(user)) };
        config(&format!("{}{spelling}", self.share), self.folder.path().into())
    }

    fn limiter(&self, rate: &str) -> LimiterBuilder {
        LimiterBuilder::from_config(self.name(), self.config()).rate(rate)
    }

    fn client(&self) -> ClientBuilder {
        ClientBuilder::from_config(self.config()).budget(self.name())
    }

    fn budgets(&self) -> Budgets {
        Budgets::from_config(self.config())
    }
}

fn config(share: &str, state_dir: PathBuf) -> Config {
    let mut options = Options::default();
    for (name, value) in [("share", share), ("proxy", "none"), ("config", "none")] {
        options.set(name, value).unwrap();
    }
    options.set("state_dir", state_dir).unwrap();
    Config::load(options).unwrap()
}

/// How many turns are free now.
async fn drain(limiter: &Limiter) -> usize {
    let mut taken = 0;
    while limiter.try_acquire().await.unwrap() {
        taken += 1;
    }
    taken
}

async fn held_for(limiter: &Limiter) -> Duration {
    limiter.state().await.unwrap().hold.map_or(Duration::ZERO, |(left, _)| left)
}

#[track_caller]
fn eventually(mut is_so: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let (caller, started) = (std::panic::Location::caller(), Instant::now());
    async move {
        while !is_so().await {
            assert!(started.elapsed() < AGES, "what {caller} waits for never came");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
