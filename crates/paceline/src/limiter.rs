//! A budget on its own, for work that is not HTTP.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::budget::{Admission, Cost, State};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;
use crate::builder::{Arguments, argument_methods};
use crate::lane::{Claim, Lane, NoPreparation, Patience, Rank};
use crate::route::{Site, Subject, check_live};
use crate::settings::{Config, Options, Value, setting_methods};
use crate::store::{LedgerExt, MemoryStore};

/// Paces anything, on the same shared budgets as requests.
///
/// Limiters of one name share a budget, by default across the machine. A name that is a host shares that
/// host's budget with every client.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), paceline::Error> {
/// let limiter = paceline::Limiter::builder("mail").rate("10/s").burst(20).share("client").build()?;
/// let waited = limiter.acquire().await?;
/// assert!(waited.is_zero());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    config: Mutex<Config>,
    site: Site,
    lane: Arc<Lane>,
}

/// Sets up a [`Limiter`] or a [`blocking::Limiter`](crate::blocking::Limiter). Settings about HTTP have no
/// effect on it.
#[must_use]
pub struct LimiterBuilder<L = Limiter> {
    name: String,
    arguments: Arguments,
    builds: PhantomData<fn() -> L>,
}

impl LimiterBuilder {
    /// Starts from settings that are already loaded.
    pub fn from_config(name: impl Into<String>, config: Config) -> Self {
        Self::new(name.into(), Some(config))
    }
}

impl<L: From<Limiter>> LimiterBuilder<L> {
    pub(crate) fn new(name: String, loaded: Option<Config>) -> Self {
        Self { name, arguments: Arguments::new(loaded), builds: PhantomData }
    }

    argument_methods!();

    /// Reads the environment and the settings file, checks everything, and opens the budget.
    pub fn build(self) -> Result<L, Error> {
        let (config, clock) = self.arguments.load()?;
        let site = Site::new(Subject::named(&self.name)?, &config, &Arc::new(MemoryStore::new(clock)))?;
        let lane = site.plain_lane()?;
        Ok(Limiter(Arc::new(Inner { config: Mutex::new(config), site, lane })).into())
    }
}

impl Limiter {
    /// Starts setting up a limiter on the budget called `name`.
    pub fn builder(name: impl Into<String>) -> LimiterBuilder {
        LimiterBuilder::new(name.into(), None)
    }

    /// The budget's name, as `paceline status` shows it.
    pub fn name(&self) -> &str {
        self.0.lane.name()
    }

    /// Waits for one turn, within `max_wait` if that is set, and returns how long it waited.
    /// Dropping the future spends nothing.
    pub async fn acquire(&self) -> Result<Duration, Error> {
        self.acquire_with(const { &Cost::ONE }, None).await
    }

    /// Like [`acquire`](Self::acquire), but fails as soon as it is clear that the wait would pass `timeout`.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Duration, Error> {
        self.acquire_with(&Cost::ONE, Some(timeout)).await
    }

    /// Waits until all of `cost` fits, and takes it together. A `timeout` replaces `max_wait`.
    pub async fn acquire_with(&self, cost: &Cost, timeout: Option<Duration>) -> Result<Duration, Error> {
        if self.acquire_now(cost)? {
            return Ok(Duration::ZERO);
        }
        let Inner { site, lane, .. } = &*self.0;
        let started = Instant::now();
        let patience =
            Patience::new(started, timeout.or(site.profile().settings.max_wait), None, Duration::MAX);
        let claim = Claim { site, cost, bypass: false, tracked: false, rank: Rank::next(0), patience };
        Box::pin(lane.wait(&claim, &mut NoPreparation))
            .await
            .map_err(|blocked| blocked.into_error(lane.name()))?;
        Ok(started.elapsed())
    }

    /// Takes one turn if it is free now and nobody is waiting.
    pub async fn try_acquire(&self) -> Result<bool, Error> {
        self.try_acquire_with(&Cost::ONE).await
    }

    /// Takes `cost` if all of it fits now and nobody is waiting.
    pub async fn try_acquire_with(&self, cost: &Cost) -> Result<bool, Error> {
        let limits = self.0.site.profile().limits.clone();
        limits.check(cost).map_err(Error::invalid)?;
        Ok(matches!(self.0.lane.ask_once(&limits, cost).await?, Some(Admission::Go(_))))
    }

    /// Takes `cost` if that needs neither a wait nor a network. It needs no runtime, so it suits the fast
    /// path of a binding; on `false`, go on to one of the other methods.
    #[inline]
    pub fn acquire_now(&self, cost: &Cost) -> Result<bool, Error> {
        let profile = self.0.site.profile();
        profile.limits.check(cost).map_err(Error::invalid)?;
        Ok(self.0.lane.take_now(&profile.limits, cost))
    }

    /// Stops everyone who shares the budget for `duration`, up to `max_hold`. A longer hold stays.
    pub async fn hold(&self, duration: Duration) -> Result<(), Error> {
        let duration = duration.min(self.0.site.profile().settings.max_hold);
        Ok(self.0.lane.ledger().apply(|budget, now| budget.hold(now, duration)).await?)
    }

    /// Ends any hold.
    pub async fn release(&self) -> Result<(), Error> {
        self.0.lane.ledger().apply(|budget, now| budget.release(now)).await?;
        self.0.lane.reconsider();
        Ok(())
    }

    /// Forgets the budget's sends, holds and learned rate, for everyone who shares it.
    pub async fn reset(&self) -> Result<(), Error> {
        self.0.lane.ledger().apply(|budget, _| budget.reset()).await?;
        self.0.lane.reconsider();
        Ok(())
    }

    /// The budget as it is now.
    pub async fn state(&self) -> Result<State, Error> {
        self.0.lane.state(&self.0.site.profile().limits).await
    }

    /// A limiter on the same budget and in the same queue, which obeys other limits, such as another `rate`.
    pub fn variant(&self, changes: &Options) -> Result<Self, Error> {
        changes.iter().try_for_each(|(name, _)| check_live(name))?;
        let config = self.0.config.lock().with_all(changes)?;
        let (site, lane) = (self.0.site.variant(&config)?, self.0.lane.clone());
        Ok(Self(Arc::new(Inner { config: Mutex::new(config), site, lane })))
    }

    pub(crate) fn lane(&self) -> &Arc<Lane> {
        &self.0.lane
    }

    /// Changes a setting such as `rate`. Turns already taken count against a new rate.
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        check_live(name)?;
        let mut config = self.0.config.lock();
        let changed = config.with(name, value)?;
        self.0.site.adopt(self.0.site.profile_for(&changed)?);
        *config = changed;
        Ok(())
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.name()).finish()
    }
}
