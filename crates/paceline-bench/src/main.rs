//! Runs each benchmark beside its peer, against servers on loopback, and prints Markdown tables.
//!
//! `paceline-bench [BENCHMARK [ROW]]` runs one benchmark, or only its rows whose names contain `ROW`.

mod admission;
mod batch;
mod fleet;
mod get;
mod measure;
mod proxy;
mod python;
mod queue;
mod rates;
mod requests;
mod servers;

use std::process::ExitCode;

/// A benchmark's name, and what runs those of its rows whose names contain the given text.
type Benchmark = (&'static str, fn(&str));

const BENCHMARKS: &[Benchmark] = &[
    ("queue", queue::run),
    ("requests", requests::run),
    ("rates", rates::run),
    ("get", get::run),
    ("batch", batch::beside_curl),
    ("scale", batch::at_scale),
    ("python", python::run),
    ("proxy", proxy::run),
    ("admission", admission::run),
    ("fleet", fleet::run),
];

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (wanted, rows) = (arguments.next(), arguments.next().unwrap_or_default());
    let chosen: Vec<_> =
        BENCHMARKS.iter().filter(|(name, _)| wanted.as_ref().is_none_or(|wanted| wanted == name)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
        eprintln!("the benchmarks are: {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, run) in chosen {
        println!("\n## {name}\n");
        run(&rows);
    }
    ExitCode::SUCCESS
}
