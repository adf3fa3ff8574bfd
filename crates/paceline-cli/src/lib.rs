//! The `paceline` command, as a function, so that the Python package can offer it too.

mod batch;
mod budgets;
mod completions;
mod config;
mod demo;
mod escaping;
mod exit;
mod explain;
mod flags;
mod get;
mod logging;
mod mock;
mod proxy;
mod saved_response;
mod services;
mod signals;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

#[doc(hidden)]
pub use batch::fuzzing;
use exit::Exit;

/// An HTTP client that sends as fast as a rate-limited server allows, and no faster.
#[derive(Parser)]
#[command(name = "paceline", bin_name = "paceline", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    verbosity: logging::Verbosity,
}

/// Each has a module, with its `Args` and a `run` whose error means bad usage, settings or input.
#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Get(get::Args),
    Batch(Box<batch::Args>),
    Proxy(proxy::Args),
    Status(budgets::StatusArgs),
    Hold(budgets::HoldArgs),
    /// End the holds on a host, or on every host
    Release(budgets::Target),
    /// Forget the sends, holds and learned rate of a host, or of every host
    Reset(budgets::Target),
    Config(config::Args),
    Explain(explain::Args),
    Services(services::Args),
    Mock(mock::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<Exit> {
        signals::survive_file_size_limit()?;
        // Their many half-used buffers would take twice the memory in huge pages, which the allocator asks for
        // when `cargo install` has not read `.cargo/config.toml`.
        #[cfg(target_os = "linux")]
        if matches!(self, Self::Batch(_) | Self::Proxy(_)) {
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Get(args) => get::run(args),
            Self::Batch(args) => batch::run(*args),
            Self::Proxy(args) => proxy::run(args),
            Self::Status(args) => budgets::status(args),
            Self::Hold(args) => budgets::hold(args),
            Self::Release(target) => budgets::release(target),
            Self::Reset(target) => budgets::reset(target),
            Self::Config(args) => config::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Services(args) => services::run(args),
            Self::Mock(args) => mock::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Runs the command and returns its exit status. The first argument is the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args = flags::attach_booleans(args);
    let exit = match Cli::try_parse_from(&args) {
        Ok(cli) => {
            logging::start(&cli.verbosity);
            cli.command.run().unwrap_or_else(|error| exit::after(&error, Exit::Usage))
        }
        Err(mut usage) => {
            exit::mask_usage(&mut usage, args.iter().any(|arg| arg.as_encoded_bytes().ends_with(b":")));
            // If even this cannot be written, the status is all that is left to give.
            let _ = usage.print();
            if usage.use_stderr() { Exit::Usage } else { Exit::Done }
        }
    };
    exit as u8
}
