//! The settings and budgets of one host, or of one preset on it.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use http::{HeaderMap, HeaderValue};
use paceline_core::budget::Limits;
use paceline_core::rate::{Pace, Unit};
use paceline_core::reading::Reader;
use paceline_core::retry::RetryPolicy;
use paceline_core::service::Service;
use parking_lot::Mutex;
use url::Url;

use super::current::{Current, Seen};
use super::{forget_unused, identity};
use crate::address::Address;
use crate::lane::Lane;
use crate::settings::{Config, Settings};
use crate::store::{self, Key, MemoryStore, Store};
use crate::{Error, IntoUrl};

const LONGEST_NAME: usize = 255;

/// What a site's settings are looked up by.
#[derive(Clone)]
pub(crate) struct Subject {
    pub host: String,
    /// `None` for the scheme's default, so that `http` and `https` share a budget.
    port: Option<u16>,
    pub preset: Option<&'static Service>,
    is_limiter: bool,
}

impl Subject {
    pub(super) fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_owned();
        Self {
            host,
            port: url.port().filter(|port| ![80, 443].contains(port)),
            preset: None,
            is_limiter: false,
        }
    }

    /// A limiter's subject. A name that is a URL, or a host and perhaps a port, means that host.
    pub(crate) fn named(name: &str) -> Result<Self, Error> {
        let name = name.trim();
        let is_host = name.contains(['.', ':']) && !name.contains(['/', '@', '?', '#']);
        let url = if is_host { format!("https://{name}").into_url() } else { name.into_url() };
        if let Some(url) = url.ok().filter(|_| is_host || name.contains("://")) {
            let subject = Self::of(&url);
            let presets = Service::for_host(&subject.host);
            let preset = presets.iter().find(|preset| preset.covers(url.path())).or(presets.first()).copied();
            return Ok(Self { preset, is_limiter: true, ..subject });
        }
        // Another scheme's URL, such as a database's, may hold a password, and names are stored and shown.
        if name.contains("://") {
            let url = Url::parse(name).ok().filter(Url::has_host);
            let url = url.ok_or_else(|| Error::invalid("a budget's name that holds :// must be a URL"))?;
            let subject = Self::of(&url);
            return Ok(Self { host: subject.host.to_lowercase(), is_limiter: true, ..subject });
        }
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            return Err(Error::invalid(format_args!(
                "a budget's name must be 1 to {LONGEST_NAME} printable characters"
            )));
        }
        crate::redact::check_name(name).map_err(Error::invalid)?;
        Ok(Self { host: name.to_lowercase(), port: None, preset: None, is_limiter: true })
    }

    pub(super) fn with_preset(&self, preset: Option<&'static Service>) -> Self {
        Self { preset, ..self.clone() }
    }

    fn profile(&self, config: &Config) -> Result<Profile, Error> {
        let mut settings = config.for_host(&self.host, self.port, self.preset);
        // A limiter gets no replies to learn a pace from, so rates in named units are all that binds it.
        if let Pace::Stated(rates) = &mut settings.rate
            && self.is_limiter
            && rates.iter().all(|rate| rate.unit() != Unit::REQUESTS)
        {
            rates.push(paceline_core::rate::Rate::UNLIMITED);
        }
        Profile::new(settings)
    }
}

/// Settings, and what is worked out from them once.
pub(crate) struct Profile {
    pub settings: Settings,
    pub limits: Arc<Limits>,
    pub retry: RetryPolicy,
    pub reader: Reader,
}

impl Profile {
    pub(super) fn new(settings: Settings) -> Result<Self, Error> {
        let mut limits = Limits::new(settings.rate.clone(), settings.burst).map_err(Error::invalid)?;
        limits.concurrency = settings.concurrency;
        limits.adaptive = settings.adaptive;
        limits.throttle_hold = settings.throttle_hold;
        limits.max_hold = settings.max_hold;
        let Settings { max_retries, backoff, max_backoff, max_elapsed, .. } = settings;
        Ok(Self {
            limits: Arc::new(limits),
            retry: RetryPolicy { max_retries, backoff, max_backoff, max_elapsed },
            reader: Reader::new(&settings.rules, settings.service),
            settings,
        })
    }
}

pub(crate) struct Site {
    subject: Subject,
    profile: Current<Profile>,
    store: Arc<dyn Store>,
    plain: OnceLock<Arc<Lane>>,
    /// Keyed by a keyed hash of what splits them, so that a request need not run SHA-256.
    split: Mutex<(HashMap<u64, Arc<Lane>>, usize)>,
    hasher: RandomState,
}

/// What sets one request's budget apart from the site's plain one.
#[derive(Default, PartialEq, Hash)]
struct Split<'a> {
    prefix: Option<&'a str>,
    header: Option<&'a HeaderValue>,
    credential: Option<&'a HeaderValue>,
}

impl Site {
    pub(crate) fn new(
        subject: Subject,
        config: &Config,
        own_store: &Arc<MemoryStore>,
    ) -> Result<Self, Error> {
        let profile = subject.profile(config)?;
        let store = store::select(&profile.settings, own_store)?;
        Ok(Self::on(subject, profile, store))
    }

    /// The same subject and store, under other settings.
    pub(crate) fn variant(&self, config: &Config) -> Result<Self, Error> {
        Ok(Self::on(self.subject.clone(), self.profile_for(config)?, self.store.clone()))
    }

    fn on(subject: Subject, profile: Profile, store: Arc<dyn Store>) -> Self {
        Self {
            subject,
            store,
            profile: Current::new(profile),
            plain: OnceLock::new(),
            split: Mutex::default(),
            hasher: RandomState::new(),
        }
    }

    pub(super) fn covers(&self, path: &str) -> bool {
        self.subject.preset.is_none_or(|preset| preset.covers(path))
    }

    #[inline]
    pub(crate) fn profile(&self) -> Seen<'_, Profile> {
        self.profile.get()
    }

    pub(crate) fn profile_for(&self, config: &Config) -> Result<Profile, Error> {
        self.subject.profile(config)
    }

    pub(crate) fn adopt(&self, profile: Profile) {
        self.profile.replace(profile);
        self.plain.get().into_iter().chain(self.split.lock().0.values()).for_each(|lane| lane.reconsider());
    }

    pub(crate) fn plain_lane(&self) -> Result<Arc<Lane>, Error> {
        if let Some(lane) = self.plain.get() {
            return Ok(lane.clone());
        }
        let lane = self.open(&Split::default())?;
        Ok(self.plain.get_or_init(|| lane).clone())
    }

    pub(super) fn lane(&self, url: &Address, headers: &HeaderMap) -> Result<Arc<Lane>, Error> {
        let settings = &self.profile().settings;
        let prefixes = settings.split_by_path.iter().filter(|prefix| url.path().starts_with(*prefix));
        let split = Split {
            prefix: prefixes.max_by_key(|prefix| prefix.len()).map(String::as_str),
            header: settings.split_by_header.as_ref().and_then(|name| headers.get(name)),
            credential: identity::credential(headers).filter(|_| settings.per_credential),
        };
        if split == Split::default() {
            return self.plain_lane();
        }
        let hash = self.hasher.hash_one(&split);
        let (lanes, sweep_at) = &mut *self.split.lock();
        if let Some(lane) = lanes.get(&hash) {
            return Ok(lane.clone());
        }
        forget_unused(lanes, sweep_at);
        Ok(lanes.entry(hash).or_insert(self.open(&split)?).clone())
    }

    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// `host[:port]`, or the `budget` setting.
    pub(crate) fn budget_name(&self) -> String {
        let Subject { host, port, .. } = &self.subject;
        let own_name = || port.map_or_else(|| host.clone(), |port| format!("{host}:{port}"));
        self.profile().settings.budget.as_ref().map_or_else(own_name, |name| name.to_lowercase())
    }

    /// A split budget's name goes on with `[/prefix][#header hash]`.
    fn open(&self, split: &Split<'_>) -> Result<Arc<Lane>, Error> {
        let mut name = self.budget_name();
        name.push_str(split.prefix.unwrap_or_default());
        name.extend(split.header.map(|value| format!("#{:012x}", identity::fingerprint(value))));
        let key = Key { name: name.into(), credential: split.credential.map(identity::fingerprint) };
        Ok(Arc::new(Lane::new(self.store.open(&key)?, key.name)))
    }
}
