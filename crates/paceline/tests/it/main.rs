//! Tests of the library, through its public interface.

mod requests;
mod settings;
mod support;
