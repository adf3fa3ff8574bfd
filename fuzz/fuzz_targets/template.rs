//! Any text as a batch's template, and as a value to put in it.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| paceline_cli::fuzzing::template(text));
