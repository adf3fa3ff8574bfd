//! Any bytes as the results and the journal that a batch resumes from.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| paceline_cli::fuzzing::results(bytes));
