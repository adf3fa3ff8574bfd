//! Tests of the core through its public interface.

mod layout;
mod reading;
mod runs;
mod windows;
