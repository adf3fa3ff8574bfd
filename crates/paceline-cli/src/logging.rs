//! Everything that goes to standard error: the library's events, and the command's own lines.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format};
use tracing_subscriber::prelude::*;

/// Is given some text, and the function that writes text to standard error.
type Hook = Arc<dyn Fn(&str, &dyn Fn(&str)) + Send + Sync>;

static HOOK: Mutex<Option<Hook>> = Mutex::new(None);

#[derive(clap::Args)]
#[command(next_help_heading = "Messages", about = None, long_about = None)]
pub(crate) struct Verbosity {
    /// Report each request and each wait
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    verbose: bool,
    /// Report only errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

pub(crate) fn start(verbosity: &Verbosity) {
    let level = match verbosity {
        Verbosity { quiet: true, .. } => LevelFilter::ERROR,
        Verbosity { verbose: true, .. } => LevelFilter::DEBUG,
        Verbosity { .. } => LevelFilter::WARN,
    };
    // An event's other fields repeat its message, for programs to read.
    let fields = format::debug_fn(|writer, field, value| match field.name() {
        "message" => writer.write_str(&one_line(&format!("{value:?}"))),
        "error" => write!(writer, ": {}", one_line(&format!("{value:?}"))),
        _ => Ok(()),
    });
    let lines = fmt::layer().without_time().with_target(false).fmt_fields(fields).with_writer(|| Stderr);
    // Other crates' events are left out, since they do not hide secrets.
    let ours = Targets::new().with_target("paceline", level);
    // A program that embeds the command keeps the subscriber that it has.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(ours));
}

/// Whether `--quiet` was given, so that progress and summaries should be left out.
pub(crate) fn is_quiet() -> bool {
    LevelFilter::current() < LevelFilter::WARN
}

/// Text from a server or a file must not start a line of its own, or drive the terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if nobody is reading.
pub(crate) fn line(text: &str) {
    let _ = Stderr.write(format!("{text}\n").as_bytes());
}

/// Until the guard is dropped, every write goes through `hook`, which can hide keys in it, and have a
/// progress bar step aside.
pub(crate) fn around_writes(hook: impl Fn(&str, &dyn Fn(&str)) + Send + Sync + 'static) -> HookGuard {
    *HOOK.lock() = Some(Arc::new(hook));
    HookGuard
}

#[must_use]
pub(crate) struct HookGuard;

impl Drop for HookGuard {
    fn drop(&mut self) {
        *HOOK.lock() = None;
    }
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A message that cannot be written is no reason to stop the work.
        let write = |text: &str| drop(io::stderr().write_all(text.as_bytes()));
        let (text, hook) = (String::from_utf8_lossy(bytes), HOOK.lock().clone());
        hook.map_or_else(|| write(&text), |hook| hook(&text, &write));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
