//! Any rule, and after a line of `---` any response for it to read.

#![no_main]

use paceline_core::reading::{Reader, Rule};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rule, response) = text.split_once("\n---\n").unwrap_or((text, ""));
    if let Ok(rule) = toml::from_str::<Rule>(rule) {
        paceline_fuzz::check_reading(&Reader::new(&[rule], None), response.as_bytes());
    }
});
