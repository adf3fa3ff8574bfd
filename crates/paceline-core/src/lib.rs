//! Paceline's decisions: rates, budgets, retries and how a response is read.
//!
//! Nothing here does I/O, reads a clock, sleeps or draws a random number: time and chance are
//! arguments. Programs use the `paceline` crate, which drives these decisions.

pub mod breaker;
pub mod budget;
pub mod duration;
pub mod rate;
pub mod reading;
pub mod retry;
pub mod service;

mod moment;

pub use moment::Moment;
