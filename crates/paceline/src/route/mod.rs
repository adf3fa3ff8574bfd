//! From a request to its settings, its connections and its queue.
//!
//! A client knows origins (scheme, host and port), each with a pool and a breaker. An origin has a site for
//! each preset that lives on it, with the settings. A site has a lane for each budget and credential.

mod current;
mod identity;
mod site;

use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderMap;
use paceline_core::service::Service;
use parking_lot::RwLock;

pub(crate) use site::{Profile, Site, Subject};

use crate::Error;
use crate::address::Address;
use crate::lane::{Health, Lane};
use crate::net::{Connector, Pool};
use crate::settings::{Config, Options, Value};
use crate::store::{Clock, MemoryStore};

/// The settings that are read afresh for each request.
const LIVE_SETTINGS: [&str; 16] = [
    "rate",
    "burst",
    "concurrency",
    "timeout",
    "max_wait",
    "deadline",
    "max_retries",
    "backoff",
    "max_backoff",
    "max_elapsed",
    "adaptive",
    "throttle_hold",
    "max_hold",
    "max_redirects",
    "max_body",
    "rules",
];

pub(crate) fn check_live(name: &str) -> Result<(), Error> {
    if LIVE_SETTINGS.contains(&name) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name} cannot be changed while in use; these can: {}",
        LIVE_SETTINGS.join(", ")
    )))
}

pub(crate) struct Origin {
    /// As logs show it: with no path, which can hold a secret.
    pub name: String,
    pub pool: Arc<Pool>,
    pub health: Health,
    /// Most specific first. The last takes every other path.
    sites: Vec<Arc<Site>>,
}

/// Where one attempt goes.
pub(crate) struct Route {
    pub origin: Arc<Origin>,
    pub site: Arc<Site>,
    pub lane: Arc<Lane>,
}

pub(crate) struct Routes {
    own_store: Arc<MemoryStore>,
    table: RwLock<Table>,
}

struct Table {
    config: Config,
    origins: HashMap<Box<str>, Arc<Origin>>,
    sweep_at: usize,
}

impl Routes {
    pub(crate) fn new(config: Config, clock: Clock) -> Result<Self, Error> {
        Self::on(config, Arc::new(MemoryStore::new(clock)))
    }

    /// Routes with no connections yet, on the same private budgets as these.
    pub(crate) fn variant(&self, changes: &Options) -> Result<Self, Error> {
        Self::on(self.config().with_all(changes)?, self.own_store.clone())
    }

    fn on(config: Config, own_store: Arc<MemoryStore>) -> Result<Self, Error> {
        Connector::new(&Profile::new(config.general())?.settings)?;
        let table = Table { config, origins: HashMap::default(), sweep_at: 0 };
        Ok(Self { own_store, table: RwLock::new(table) })
    }

    pub(crate) fn config(&self) -> Config {
        self.table.read().config.clone()
    }

    /// `url` has no userinfo.
    pub(crate) fn find(&self, url: &Address, headers: &HeaderMap) -> Result<Route, Error> {
        let known = self.table.read().origins.get(url.before_path()).cloned();
        let origin = known.map_or_else(|| self.add(url), Ok)?;
        let (last, others) = origin.sites.split_last().expect("an origin has a site");
        let site = others.iter().find(|site| site.covers(url.path())).unwrap_or(last).clone();
        let lane = site.lane(url, headers)?;
        Ok(Route { origin, site, lane })
    }

    #[cold]
    fn add(&self, url: &Address) -> Result<Arc<Origin>, Error> {
        let mut table = self.table.write();
        let key = url.before_path();
        if let Some(origin) = table.origins.get(key) {
            return Ok(origin.clone());
        }
        let subject = Subject::of(url);
        let presets = Service::for_host(&subject.host).into_iter().map(Some).chain([None]);
        let sites = presets
            .map(|preset| {
                Site::new(subject.with_preset(preset), &table.config, &self.own_store).map(Arc::new)
            })
            .collect::<Result<Vec<_>, _>>()?;
        let pool = Pool::new(url, &sites[0].profile().settings)?;
        let origin =
            Arc::new(Origin { name: crate::redact::origin(url), pool, health: Health::default(), sites });
        let Table { origins, sweep_at, .. } = &mut *table;
        forget_unused(origins, sweep_at);
        origins.insert(key.into(), origin.clone());
        Ok(origin)
    }

    pub(crate) fn set(&self, name: &str, value: Value) -> Result<(), Error> {
        check_live(name)?;
        let mut table = self.table.write();
        let config = table.config.with(name, value)?;
        Profile::new(config.general())?;
        let sites = || table.origins.values().flat_map(|origin| &origin.sites);
        let profiles = sites().map(|site| site.profile_for(&config)).collect::<Result<Vec<_>, _>>()?;
        sites().zip(profiles).for_each(|(site, profile)| site.adopt(profile));
        table.config = config;
        Ok(())
    }
}

/// Bounds a table of origins or lanes by dropping those that no request is using. Their budgets stay in
/// the store.
fn forget_unused<K, V>(table: &mut HashMap<K, Arc<V>>, sweep_at: &mut usize) {
    if table.len() >= (*sweep_at).max(kept_unused()) {
        table.retain(|_, entry| Arc::strong_count(entry) > 1);
        *sweep_at = table.len() * 3 / 2;
    }
}

/// Each unused origin may hold an idle socket, and most descriptors belong to the program.
fn kept_unused() -> usize {
    const MOST: u64 = 2048;
    #[cfg(unix)]
    let share =
        rustix::process::getrlimit(rustix::process::Resource::Nofile).current.map_or(MOST, |limit| limit / 4);
    #[cfg(not(unix))]
    let share = MOST;
    share.min(MOST) as usize
}
