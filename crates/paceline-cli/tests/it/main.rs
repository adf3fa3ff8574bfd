//! Tests of the `paceline` command, run as a user would run it.

mod batch;
mod budgets;
mod command;
mod config;
mod explain;
mod get;
#[cfg(target_os = "linux")]
mod limits;
mod mock;
mod network;
mod proxy;
mod relay;
mod secrets;
