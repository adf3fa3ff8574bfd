//! Keeping a client or a limiter usable: it is built again after a fork, and when tests override settings.

use std::sync::atomic::{AtomicU32, Ordering};

use paceline::Error;
use paceline::settings::{Config, Options, Share};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::process::Local;
use crate::records::OrRaise;
use crate::{convert, logging};

static OVERRIDES: Mutex<Option<Options>> = Mutex::new(None);
static OVERRIDES_CHANGED: AtomicU32 = AtomicU32::new(0);

/// Requests that keep changing a setting must not pile up connections.
const MOST_VARIANTS: usize = 32;

/// Put these settings above those of every client and limiter, and return the ones that they replace.
#[pyfunction]
pub(crate) fn override_settings<'py>(settings: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
    let overrides = convert::options(settings)?;
    let before = OVERRIDES.lock().replace(overrides);
    OVERRIDES_CHANGED.fetch_add(1, Ordering::Relaxed);
    convert::dict(settings.py(), &before.unwrap_or_default())
}

fn overrides() -> Options {
    OVERRIDES.lock().clone().unwrap_or_default()
}

fn overridden(config: &Config) -> Result<Config, Error> {
    let mut overrides = overrides();
    // A private budget is isolated already, and must not be joined to others of its name.
    if matches!(config.general().share, Share::Client) {
        overrides.remove("share");
    }
    Ok(config.with_all(&overrides)?)
}

/// What a client and a limiter have in common.
pub(crate) trait Paced: Clone {
    fn change(&self, name: &str, value: &paceline::settings::Value) -> Result<(), Error>;
    fn vary(&self, changes: &Options) -> Result<Self, Error>;
}

pub(crate) struct Live<T> {
    build: Box<dyn Fn(Config) -> Result<T, Error> + Send + Sync>,
    state: Mutex<State<T>>,
}

struct State<T> {
    config: Config,
    overrides_seen: u32,
    built: Option<Local<Built<T>>>,
}

struct Built<T> {
    plain: T,
    variants: Vec<(Options, T)>,
}

impl<T: Paced> Live<T> {
    pub(crate) fn new(
        py: Python<'_>,
        config: Config,
        build: impl Fn(Config) -> Result<T, Error> + Send + Sync + 'static,
    ) -> PyResult<Self> {
        logging::start();
        let state = Mutex::new(State { config, overrides_seen: 0, built: None });
        let live = Self { build: Box::new(build), state };
        live.with(py, |_| Ok(())).map(|()| live)
    }

    fn with_built<R>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Built<T>) -> Result<R, Error>,
    ) -> PyResult<R> {
        let under_lock = || {
            let state = &mut *self.state.lock();
            let changed = OVERRIDES_CHANGED.load(Ordering::Relaxed);
            if state.overrides_seen != changed || state.built.as_ref().and_then(Local::get).is_none() {
                let plain = (self.build)(overridden(&state.config)?)?;
                state.built = Some(Local::new(Built { plain, variants: Vec::new() }));
                state.overrides_seen = changed;
            }
            act(state.built.as_mut().and_then(Local::get_mut).expect("it has just been checked or built"))
        };
        // Raising runs Python, which may switch threads, so the lock is released first.
        under_lock().or_raise(py)
    }

    /// `act` must neither wait nor run Python.
    pub(crate) fn with<R>(&self, py: Python<'_>, act: impl FnOnce(&T) -> Result<R, Error>) -> PyResult<R> {
        self.with_built(py, |built| act(&built.plain))
    }

    /// The value, or with `changes`, one with other settings on the same budgets.
    pub(crate) fn get(&self, py: Python<'_>, changes: Option<&Bound<'_, PyDict>>) -> PyResult<T> {
        let Some(changes) = changes.filter(|changes| !changes.is_empty()) else {
            return self.with(py, |plain| Ok(plain.clone()));
        };
        let mut changes = convert::options(changes)?;
        overrides().iter().for_each(|(name, _)| changes.remove(name));
        self.with_built(py, |Built { plain, variants }| {
            if let Some((_, known)) = variants.iter().find(|(known, _)| known.iter().eq(changes.iter())) {
                return Ok(known.clone());
            }
            let variant = plain.vary(&changes)?;
            variants.truncate(MOST_VARIANTS - 1);
            variants.insert(0, (changes, variant.clone()));
            Ok(variant)
        })
    }

    /// Changes settings in use, one after another.
    pub(crate) fn set(&self, settings: &Bound<'_, PyDict>) -> PyResult<()> {
        let (py, overrides) = (settings.py(), overrides());
        for (name, value) in convert::options(settings)?.iter() {
            self.with_built(py, |Built { plain, variants }| {
                plain.change(name, overrides.get(name).unwrap_or(value))?;
                variants.clear();
                Ok(())
            })?;
            let changed = self.config().with(name, value).or_raise(py)?;
            self.state.lock().config = changed;
        }
        Ok(())
    }

    /// Lets go of every connection, and keeps the budgets.
    pub(crate) fn renew(&self, py: Python<'_>) -> PyResult<()> {
        self.with_built(py, |built| {
            *built = Built { plain: built.plain.vary(&Options::default())?, variants: Vec::new() };
            Ok(())
        })
    }

    pub(crate) fn config(&self) -> Config {
        self.state.lock().config.clone()
    }
}
