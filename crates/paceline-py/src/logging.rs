//! Carrying the library's events to `logging`, on the thread of the call that they are about.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Once;

use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::caller::{CALLER, Errand};
use crate::invoke::Invoke;

/// The numbers of `logging`'s levels.
const DEBUG: u8 = 10;
const INFO: u8 = 20;
const WARNING: u8 = 30;
const ERROR: u8 = 40;

/// Events that belong to no call, such as a store's, go out with the next one. It is only ever tried,
/// since a fork may have copied it locked.
static STRAYS: Mutex<VecDeque<Errand>> = Mutex::new(VecDeque::new());
const MOST_STRAYS: usize = 64;

/// Not done on import, since the command brings a subscriber of its own.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(tracing::subscriber::set_global_default(Courier)));
}

pub(crate) fn is_verbose(hooks: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = hooks.py();
    hooks.getattr(intern!(py, "logger"))?.invoke(intern!(py, "isEnabledFor"), (DEBUG,))?.is_truthy()
}

pub(crate) fn stray() -> Option<Errand> {
    STRAYS.try_lock()?.pop_front()
}

struct Courier;

impl Subscriber for Courier {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        // Other crates' events do not hide secrets.
        let is_ours = metadata.is_event() && metadata.target().starts_with("paceline");
        if is_ours { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO || CALLER.try_with(|caller| caller.is_verbose).unwrap_or(false)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            Level::INFO => INFO,
            _ => DEBUG,
        };
        let mut fields = Fields::default();
        event.record(&mut fields);
        let errand =
            Errand::notice(move |hooks| hooks.invoke("log", (level, fields.message, fields.seconds)));
        if let Ok(caller) = CALLER.try_with(Clone::clone) {
            caller.push(errand);
        } else if let Some(mut strays) = STRAYS.try_lock().filter(|strays| strays.len() < MOST_STRAYS) {
            strays.push_back(errand);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[derive(Default)]
struct Fields {
    message: String,
    /// The length of a delay or a hold.
    seconds: Option<f64>,
}

impl Visit for Fields {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "seconds" {
            self.seconds = Some(value);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
