//! The `paceline` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    paceline_cli::run(std::env::args_os()).into()
}
