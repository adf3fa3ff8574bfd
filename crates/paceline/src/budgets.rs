//! Looking at, and overriding, the budgets in a store.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter};

use futures_util::{StreamExt, TryStreamExt, stream};
use paceline_core::Moment;
use paceline_core::budget::{Budget, State};
use paceline_core::service::Service;

use crate::Error;
use crate::route::{Site, Subject};
use crate::settings::{Config, Options};
use crate::store::{self, Clock, Key, LedgerExt, MemoryStore, Store};

/// How many budgets are read from a remote store at a time.
const AT_ONCE: usize = 32;

/// The budgets in the store that the `share` and `state_dir` settings name, for an operator to see and change.
///
/// A `name` is a host, a URL or a [`Limiter`](crate::Limiter)'s name. It covers every budget of that host:
/// those of its presets, those split off by path or header, and each credential's. `None` covers everything
/// in the store that hosts use by default.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let mut options = paceline::settings::Options::default();
/// # options.add("share", "process")?;
/// # let config = paceline::settings::Config::load(options)?;
/// let budgets = paceline::Budgets::from_config(config);
/// budgets.hold("mail", std::time::Duration::from_secs(600)).await?;
/// assert!(budgets.list(None).await?[0].state.hold.is_some());
/// budgets.release(Some("mail")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Budgets {
    config: Config,
    own_store: Arc<MemoryStore>,
}

/// One budget, as [`Budgets`] found it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetStatus {
    /// `host[:port][/prefix][#header hash]`, or the name that a limiter or the `budget` setting gave.
    pub name: Arc<str>,
    /// A short hash of the credential whose holds and learned rate these are. Sends are counted for all.
    pub credential: Option<u64>,
    /// The budget as its last client stated it.
    pub state: State,
}

type Found = Vec<(Key, Arc<dyn Store>)>;

impl Budgets {
    /// Reads the environment and the settings file.
    pub fn new() -> Result<Self, Error> {
        Ok(Self::from_config(Config::load(Options::default())?))
    }

    /// Starts from settings that are already loaded.
    pub fn from_config(config: Config) -> Self {
        Self { config, own_store: Arc::new(MemoryStore::new(Clock::System)) }
    }

    /// Each budget as it is now, in order of name.
    pub async fn list(&self, name: Option<&str>) -> Result<Vec<BudgetStatus>, Error> {
        change(self.find(name, false).await?, |_, _| ()).await
    }

    /// Stops everyone for `duration`, up to `max_hold`, and lists the budgets afterwards. A longer hold stays.
    /// A budget that is split off by a header's value is held only if it has been used.
    pub async fn hold(&self, name: &str, duration: Duration) -> Result<Vec<BudgetStatus>, Error> {
        let duration = duration.min(self.sites(name)?[0].profile().settings.max_hold);
        change(self.find(Some(name), true).await?, |budget, now| budget.hold(now, duration)).await?;
        self.list(Some(name)).await
    }

    /// Ends holds and forgets spent quotas, and lists the budgets as they were. Sends stay counted.
    pub async fn release(&self, name: Option<&str>) -> Result<Vec<BudgetStatus>, Error> {
        change(self.find(name, false).await?, |budget, now| budget.release(now)).await
    }

    /// Forgets sends, holds and learned rates, and lists the budgets as they were.
    pub async fn reset(&self, name: Option<&str>) -> Result<Vec<BudgetStatus>, Error> {
        change(self.find(name, false).await?, |budget, _| budget.reset()).await
    }

    fn sites(&self, name: &str) -> Result<Vec<Site>, Error> {
        let mut subject = Subject::named(name)?;
        let presets = Service::for_host(&subject.host).into_iter().map(Some).chain([None]);
        let sites = presets.map(|preset| {
            subject.preset = preset;
            Site::new(subject.clone(), &self.config, &self.own_store)
        });
        sites.collect()
    }

    /// With `unused`, it includes those that the settings would make.
    async fn find(&self, name: Option<&str>, unused: bool) -> Result<Found, Error> {
        let mut found = Found::new();
        if name.is_none() {
            let store = store::select(&self.config.general(), &self.own_store)?;
            found.extend(store.keys().await?.into_iter().zip(iter::repeat(store)));
        }
        for site in name.map(|name| self.sites(name)).transpose()?.unwrap_or_default() {
            let (whole, store) = (site.budget_name(), site.store());
            let mut keys = store.keys().await?;
            keys.retain(|key| is_within(&key.name, &whole));
            if unused {
                let prefixes = site.profile().settings.split_by_path.clone();
                let names =
                    prefixes.iter().map(String::as_str).chain([""]).map(|prefix| format!("{whole}{prefix}"));
                keys.extend(names.map(|name| Key { name: name.into(), credential: None }));
            }
            found.extend(keys.into_iter().zip(iter::repeat(store.clone())));
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup_by(|a, b| a.0 == b.0);
        Ok(found)
    }
}

/// Whether `name` is the budget `whole`, or is split off from it.
fn is_within(name: &str, whole: &str) -> bool {
    let split = name.split_at_checked(whole.len());
    split.is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(whole) && (rest.is_empty() || rest.starts_with(['/', '#']))
    })
}

/// Applies `change` to each budget, and lists them as they were before it.
async fn change(
    found: Found,
    change: impl Fn(&mut Budget<'_>, Moment) + Sync,
) -> Result<Vec<BudgetStatus>, Error> {
    let changes = found.into_iter().map(|(key, store)| change_one(key, store, &change)).collect::<Vec<_>>();
    stream::iter(changes).buffered(AT_ONCE).try_collect().await
}

async fn change_one(
    key: Key,
    store: Arc<dyn Store>,
    change: &(impl Fn(&mut Budget<'_>, Moment) + Sync),
) -> Result<BudgetStatus, Error> {
    let ledger = store.open(&key)?;
    let state = ledger.apply(|budget, now| {
        let state = budget.state(now, None);
        change(budget, now);
        Some(state)
    });
    let state = state.await?.expect("a store runs a change at least once");
    Ok(BudgetStatus { name: key.name, credential: key.credential, state })
}

impl fmt::Debug for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Budgets").field(&self.config.general().share).finish()
    }
}
