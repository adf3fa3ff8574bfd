//! What a long queue costs while it waits. It runs first, while the heap has no freed memory to reuse.

use std::time::Duration;

use paceline_mock::Server;

use crate::measure::{cpu, heading, memory, row};

const QUEUED: u64 = 100_000;
const WATCHED_FOR: Duration = Duration::from_secs(3);

pub(crate) fn run(_rows: &str) {
    let (server, state) = (Server::start(), tempfile::tempdir().expect("a scratch folder"));
    let client = paceline::Client::builder().rate("5/s").state_dir(state.path().to_owned()).proxy("none");
    let client = client.build().expect("good settings");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let idle = |time| runtime.block_on(async { tokio::time::sleep(time).await });

    let before = memory("self", "VmRSS");
    (0..QUEUED).for_each(|n| drop(runtime.spawn(client.get(server.url(&format!("/item/{n}"))).send())));
    idle(Duration::from_secs(1));
    let each = (memory("self", "VmRSS") - before) / QUEUED;
    let busy = cpu(|| idle(WATCHED_FOR)).div_duration_f64(WATCHED_FOR);
    heading(&["Queued at 5/s, a task each", "Memory for each", "CPU while waiting"]);
    row(&[&QUEUED.to_string(), &format!("{each} bytes"), &format!("{:.2}% of a core", busy * 100.0)]);
}
