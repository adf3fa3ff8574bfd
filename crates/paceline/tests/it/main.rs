//! Tests of the library, through its public interface.

mod decoding;
mod requests;
mod settings;
mod support;
