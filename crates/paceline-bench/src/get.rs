//! One `paceline get` from start to end, beside curl.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::measure::{Contender, command, cpu_of_children, heading, interleaved, ratio, row, show};
use crate::servers::{HIGH_RATE, Upstream, Variant};

const ROUNDS: usize = 31;

pub(crate) fn run(rows: &str) {
    let upstream = Upstream::start();
    heading(&["One command", "Paceline", "curl", "Ratio"]);
    let whole = Variant::ALL.into_iter().filter(|variant| *variant != Variant::ManyHosts);
    // curl always prints a body as it comes, and so cannot retry one that is cut.
    for (variant, streams) in whole.map(|variant| (variant, false)).chain([(Variant::Reply100Mb, true)]) {
        let name = format!("{}{}", variant.name(), if streams { " with `--stream`" } else { "" });
        if !name.contains(rows) {
            continue;
        }
        let mut ours = Command::new(command());
        ours.args(["get", "--rate", &format!("{HIGH_RATE}/s"), "--ca-bundle"]).arg(upstream.certificate());
        ours.args(streams.then_some("--stream")).env("PACELINE_STATE_DIR", upstream.state_dir());
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--cacert"]).arg(upstream.certificate());
        let mut commands = [ours, curl];
        for command in &mut commands {
            command.arg(&upstream.urls(variant)[0]).env("NO_PROXY", "127.0.0.1").stdout(Stdio::null());
            if variant == Variant::JsonPost {
                command.args(["-H", "Content-Type: application/json", "-d", r#"{"name":"aspirin"}"#]);
            }
        }
        for (measure, is_cpu) in [("elapsed", false), ("CPU", true)] {
            let mut contenders = commands.each_mut().map(|command| -> Contender<'_> {
                Box::new(move || {
                    let started = Instant::now();
                    let cpu = cpu_of_children(|| assert!(command.status().expect("the command").success()));
                    if is_cpu { cpu } else { started.elapsed() }
                })
            });
            let costs = interleaved(ROUNDS, &mut contenders);
            row(&[
                &format!("{name}, {measure}"),
                &show(costs[0]),
                &show(costs[1]),
                &ratio(costs[0], costs[1]),
            ]);
        }
    }
}
