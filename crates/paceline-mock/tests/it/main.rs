//! Tests of the mock servers, and of Paceline's decisions against them.

mod limits;
mod server;
