//! Tests of the core through its public interface.

mod reading;
mod runs;
mod windows;
