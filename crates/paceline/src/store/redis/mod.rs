//! Budgets that a fleet shares through Redis or Valkey.
//!
//! All traffic with the server runs on one thread of the process's own, so it depends on no caller's runtime.

mod account;
mod address;
mod ledger;
mod link;
mod mirror;
mod server_clock;
mod stock;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::future::BoxFuture;
use paceline_core::budget::Limits;
use paceline_core::rate::{Pace, Rate};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use xxhash_rust::xxh3::xxh3_64;

use super::{Key, Ledger, Store, StoreError, layout};
use crate::per_process::PerProcess;
use crate::settings::Share;
use account::Account;
use address::{Address, TIMEOUT};
use ledger::RedisLedger;
use link::Link;
use mirror::Mirror;

/// The version of what this module adds to a record's own layout.
const FORMAT: u32 = 1;

static HUB: PerProcess<Hub> = PerProcess::new();

#[derive(Default)]
struct Hub {
    connections: Mutex<Connections>,
    deliveries: AtomicUsize,
}

#[derive(Default)]
struct Connections {
    runtime: Option<Handle>,
    links: HashMap<Arc<str>, Arc<Link>>,
    accounts: HashMap<(Arc<str>, Key), Weak<Account>>,
    sweep_at: usize,
}

#[derive(Clone)]
pub(crate) struct RedisStore {
    url: Arc<str>,
    address: Arc<Address>,
    fallback: Option<Arc<Limits>>,
}

impl RedisStore {
    pub(crate) fn new(url: &str, fallback: Option<Rate>) -> Result<Self, StoreError> {
        let unusable =
            |why| StoreError::Unusable(format!("share = {} cannot be used: {why}", Share::Redis(url.into())));
        let fallback =
            fallback.map(|rate| Limits::new(Pace::Stated(vec![rate]), 1).map(Arc::new)).transpose();
        Ok(Self {
            url: url.into(),
            address: Arc::new(Address::parse(url).map_err(unusable)?),
            fallback: fallback.map_err(|error| StoreError::Unusable(error.to_string()))?,
        })
    }

    fn link(&self) -> Result<Arc<Link>, StoreError> {
        let Connections { runtime, links, .. } = &mut *HUB.get_or_init(Hub::default).connections.lock();
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => runtime.insert(start_thread().map_err(|error| {
                StoreError::Unusable(format!("cannot start a thread for Redis: {error}"))
            })?),
        };
        let link = links.entry(self.url.clone()).or_insert_with(|| {
            // The redis crate takes the process's default, and panics if it has none and the build has two.
            if self.url.starts_with("rediss") {
                drop(Arc::unwrap_or_clone(crate::net::crypto_provider()).install_default());
            }
            let shown = Share::Redis(self.url.to_string()).to_string();
            Arc::new(Link::new(Address::clone(&self.address), shown, runtime.clone()))
        });
        Ok(link.clone())
    }

    fn account(&self, key: &Key) -> Result<Arc<Account>, StoreError> {
        let (link, hub) = (self.link()?, HUB.get_or_init(Hub::default));
        let Connections { accounts, sweep_at, .. } = &mut *hub.connections.lock();
        if accounts.len() >= *sweep_at {
            accounts.retain(|_, account| account.strong_count() > 0);
            *sweep_at = accounts.len() * 2 + 64;
        }
        let known = accounts.entry((self.url.clone(), key.clone())).or_default();
        Ok(known.upgrade().unwrap_or_else(|| {
            let keys = [Some(key.shared()), key.credential.map(|_| key.clone())];
            let mirror = Mirror::new(keys.iter().flatten().map(redis_key));
            let account = Arc::new(Account::new(link, mirror, &hub.deliveries));
            *known = Arc::downgrade(&account);
            account
        }))
    }
}

impl Store for RedisStore {
    fn open(&self, key: &Key) -> Result<Box<dyn Ledger>, StoreError> {
        Ok(Box::new(RedisLedger::new(self.clone(), key.clone())))
    }

    fn keys(&self) -> BoxFuture<'_, Result<Vec<Key>, StoreError>> {
        Box::pin(async move {
            let (link, pattern) = (self.link()?, format!("{}*", prefix()));
            let caller = link.clone();
            let found =
                link.run(async move { caller.call(|connection| connection.scan(pattern.clone())).await });
            let keys: BTreeSet<_> = found.await?.iter().filter_map(|key| read_key(key)).collect();
            Ok(keys.into_iter().collect())
        })
    }
}

fn prefix() -> String {
    format!("paceline:{}:", layout(FORMAT))
}

/// A cluster places a key by its first braces, so a budget's records share a node whatever its name holds.
fn redis_key(Key { name, credential }: &Key) -> String {
    let credential = credential.map(|hash| format!("{hash:x}")).unwrap_or_default();
    format!("{}{{{:016x}}}:{credential}:{name}", prefix(), xxh3_64(name.as_bytes()))
}

fn read_key(bytes: &[u8]) -> Option<Key> {
    let text = str::from_utf8(bytes).ok()?;
    let (credential, name) = text.split_once("}:")?.1.split_once(':')?;
    let key = Key { name: name.into(), credential: u64::from_str_radix(credential, 16).ok() };
    (redis_key(&key) == text).then_some(key)
}

fn start_thread() -> io::Result<Handle> {
    let (sender, started) = mpsc::channel();
    thread::Builder::new().name("paceline-redis".into()).spawn(
        move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(sender.send(Ok(runtime.handle().clone())));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => drop(sender.send(Err(error))),
        },
    )?;
    crate::system::at_exit(finish_deliveries);
    started.recv().map_err(io::Error::other)?
}

/// A short program may exit just after the refusal that the others most need to hear of.
extern "C" fn finish_deliveries() {
    let started = Instant::now();
    while HUB.get().is_some_and(|hub| hub.deliveries.load(SeqCst) > 0) && started.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_micros(500));
    }
}
