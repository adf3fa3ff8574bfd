//! Any response, read by the defaults or by the preset that its first line names.

#![no_main]

use paceline_core::reading::Reader;
use paceline_core::service::Service;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut halves = data.splitn(2, |byte| *byte == b'\n');
    let service = halves.next().and_then(|name| Service::named(str::from_utf8(name).ok()?));
    paceline_fuzz::check_reading(&Reader::new(&[], service), halves.next().unwrap_or_default());
});
