//! Any bytes as a batch's input.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| paceline_cli::fuzzing::input(bytes));
