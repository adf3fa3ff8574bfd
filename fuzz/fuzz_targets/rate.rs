//! Any text as a rate. One that is accepted is usable, and is shown as text that means the same.

#![no_main]

use paceline_core::rate::{Pace, Rate};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(Pace::Stated(rates)) = text.parse() else { return };
    for rate in rates {
        assert!(rate.per_second().is_normal() && rate.per_second() > 0.0);
        let again: Rate = rate.to_string().parse().expect("a rate is shown as one");
        assert_eq!((again.amount(), again.unit()), (rate.amount(), rate.unit()));
        assert!(again.window().abs_diff(rate.window()).as_micros() == 0);
    }
});
