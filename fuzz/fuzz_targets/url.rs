//! Any text as a request's URL. What is accepted without parsing is something that the parser accepts.

#![no_main]

use paceline::IntoUrl;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for start in ["", "http://", "https://a.example", "http://127.0.0.1:8080/"] {
        let text = format!("{start}{text}");
        assert_eq!(text.as_str().into_address().ok().as_deref(), text.into_url().ok().as_ref());
    }
});
