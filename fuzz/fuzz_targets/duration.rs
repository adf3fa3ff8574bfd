//! Any text as a duration. One that is accepted is in range, and is shown as text that is close to it.

#![no_main]

use std::time::Duration;

use paceline_core::duration::{LONGEST, display, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(duration) = parse(text) else { return };
    assert!(duration <= LONGEST);
    let again = parse(&display(duration).to_string()).expect("a duration is shown as one");
    assert!(again.abs_diff(duration) <= duration / 20 + Duration::from_millis(1));
});
