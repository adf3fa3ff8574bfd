//! Setting up a client.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::client::Engine;
use crate::cookies::Jar;
use crate::request::add_header_line;
use crate::route::Routes;
use crate::settings::{Config, Options, SettingsError, Value, setting_methods};
use crate::store::Clock;
use crate::{Classifier, Client, Error, Sender, Signer, Watcher};

/// The settings given to a builder, or the first mistake in them.
pub(crate) struct Arguments {
    loaded: Option<Config>,
    options: Result<Options, SettingsError>,
    pub(crate) clock: Clock,
}

impl Arguments {
    pub(crate) fn new(loaded: Option<Config>) -> Self {
        Self { loaded, options: Ok(Options::default()), clock: Clock::System }
    }

    pub(crate) fn change(&mut self, change: impl FnOnce(&mut Options) -> Result<(), SettingsError>) {
        if let Some(Err(error)) = self.options.as_mut().ok().map(change) {
            self.options = Err(error);
        }
    }

    pub(crate) fn use_clock(&mut self, elapsed: impl Fn() -> Duration + Send + Sync + 'static) {
        self.clock = Clock::Given(Arc::new(elapsed));
        self.change(|options| options.set("share", "client"));
    }

    pub(crate) fn load(self) -> Result<(Config, Clock), SettingsError> {
        let config = match (self.loaded, self.options?) {
            (None, options) => Config::load(options)?,
            (Some(config), options) => config.with_all(&options)?,
        };
        Ok((config, self.clock))
    }
}

/// The methods that every builder has for its [`Arguments`].
macro_rules! argument_methods {
    () => {
        /// Gives the setting called `name` a value.
        pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
            self.arguments.change(|options| options.set(name, value));
            self
        }

        fn add(mut self, name: &str, value: impl Into<Value>) -> Self {
            self.arguments.change(|options| options.add(name, value));
            self
        }

        setting_methods!();

        /// Measures budgets on `elapsed`, the time since any fixed start, and shares them with nobody.
        /// For tests on tokio's paused clock.
        pub fn clock(mut self, elapsed: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
            self.arguments.use_clock(elapsed);
            self
        }
    };
}

pub(crate) use argument_methods;

/// Sets up a [`Client`] or a [`blocking::Client`](crate::blocking::Client).
///
/// Whatever is not set here comes from the environment, the settings file or a preset. A mistake is
/// reported by [`build`](Self::build).
#[must_use]
pub struct ClientBuilder<C = Client> {
    arguments: Arguments,
    headers: Result<HeaderMap, Error>,
    hooks: Hooks,
    persistent: bool,
    builds: PhantomData<fn() -> C>,
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub classifier: Option<Arc<dyn Classifier>>,
    pub signer: Option<Arc<dyn Signer>>,
    pub sender: Option<Arc<dyn Sender>>,
    pub watchers: Vec<Arc<dyn Watcher>>,
}

impl ClientBuilder {
    /// Starts from settings that are already loaded.
    pub fn from_config(config: Config) -> Self {
        Self::new(Some(config))
    }
}

impl<C: From<Client>> ClientBuilder<C> {
    pub(crate) fn new(loaded: Option<Config>) -> Self {
        let arguments = Arguments::new(loaded);
        Self {
            arguments,
            headers: Ok(HeaderMap::new()),
            hooks: Hooks::default(),
            persistent: false,
            builds: PhantomData,
        }
    }

    argument_methods!();

    /// Adds a header line to every request that has none of that name.
    pub fn header(mut self, name: impl TryInto<HeaderName>, value: impl TryInto<HeaderValue>) -> Self {
        self.headers =
            self.headers.and_then(|mut headers| add_header_line(&mut headers, name, value).map(|()| headers));
        self
    }

    /// Lets `classifier` overrule the rules and defaults on what a response means.
    ///
    /// ```
    /// use paceline::{Client, Reply, Verdict};
    ///
    /// let busy = |reply: &Reply| reply.body.starts_with(b"BUSY").then_some(Verdict::Throttled);
    /// let client = Client::builder().classifier(busy).build()?;
    /// # Ok::<(), paceline::Error>(())
    /// ```
    pub fn classifier(mut self, classifier: impl Classifier + 'static) -> Self {
        self.hooks.classifier = Some(Arc::new(classifier));
        self
    }

    /// Runs `signer` before each attempt, after its wait.
    pub fn signer(mut self, signer: impl Signer + 'static) -> Self {
        self.hooks.signer = Some(Arc::new(signer));
        self
    }

    /// Sends every request through `sender` instead of the client's own connections.
    pub fn sender(mut self, sender: Arc<dyn Sender>) -> Self {
        self.hooks.sender = Some(sender);
        self
    }

    /// Tells `watcher` of every attempt.
    pub fn watch(mut self, watcher: Arc<dyn Watcher>) -> Self {
        self.hooks.watchers.push(watcher);
        self
    }

    /// For long jobs: a request's retries are not used up by an outage, or by being throttled while other
    /// requests get through. `max_backoff` still bounds how long an outage is sat out.
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.persistent = persistent;
        self
    }

    /// Reads the environment and the settings file, and checks everything. It opens no connection.
    pub fn build(self) -> Result<C, Error> {
        let (config, clock) = self.arguments.load()?;
        let routes = Routes::new(config, clock)?;
        let engine = Engine {
            routes,
            headers: self.headers?,
            hooks: self.hooks,
            jar: Jar::default(),
            persistent: self.persistent,
        };
        Ok(Client(Arc::new(engine)).into())
    }
}
