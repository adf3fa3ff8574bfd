//! Tests of the mock servers, and of Paceline's decisions against them.

mod advice;
mod grid;
mod learning;
mod limits;
mod server;
