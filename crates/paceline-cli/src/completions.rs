//! `paceline completions`.

use std::io::{self, Write};

use clap::CommandFactory;

use crate::Cli;
use crate::exit::Exit;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "paceline", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}
