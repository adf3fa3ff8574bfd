//! The Python package beside its peers. `benches/python.py` measures, against the same nginx as the rest.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::servers::{HIGH_RATE, Upstream, Variant};

pub(crate) fn run(rows: &str) {
    let upstream = Upstream::start();
    let variants = Variant::ALL.map(|variant| {
        json!({
            "name": variant.name(),
            "urls": upstream.urls(variant),
            "length": variant.reply_length(),
            "round": variant.round(),
            "posts": variant == Variant::JsonPost,
            "http2": variant == Variant::Http2,
        })
    });
    let plan = json!({ "variants": variants, "certificate": upstream.certificate(), "rate": HIGH_RATE });
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/python.py");
    let status = Command::new("python3")
        .args([script.as_os_str(), plan.to_string().as_ref(), rows.as_ref()])
        .env("PACELINE_STATE_DIR", upstream.state_dir())
        .env("PACELINE_CONFIG", "none")
        .env("NO_PROXY", "*")
        .status()
        .expect("python3 is on PATH");
    assert!(status.success(), "the top of benches/python.py says what it needs");
}
