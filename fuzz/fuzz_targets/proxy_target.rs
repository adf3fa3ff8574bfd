//! Any text as a caller's host and path. A path that the proxy lets through stays below its upstream's.

#![no_main]

#[path = "../../crates/paceline-cli/src/proxy/target.rs"]
mod target;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(target::host_name(text).is_none_or(|name| !name.is_empty() && text.contains(name)));
    let Ok(uri) = text.parse::<http::Uri>() else { return };
    if target::climbs(uri.path()) {
        return;
    }
    for (_, rest) in target::splits(uri.path(), 16) {
        let url = url::Url::parse(&format!("http://upstream.test/base{rest}")).expect("any path is valid");
        assert_eq!(url.host_str(), Some("upstream.test"));
        assert!(url.path() == "/base" || url.path().starts_with("/base/"), "{url}");
    }
});
