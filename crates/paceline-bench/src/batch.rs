//! `paceline batch`: beside `curl --parallel`, and at a million rows.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::measure::{self, Contender, ratio, show};
use crate::servers::{HIGH_RATE, Upstream, Variant};

const URLS: usize = 50_000;
/// In flight, for both programs.
const AT_ONCE: &str = "64";
const ROUNDS: usize = 3;

struct Bench {
    upstream: Upstream,
    folder: TempDir,
}

impl Bench {
    fn new() -> Self {
        Self { upstream: Upstream::start(), folder: TempDir::new().expect("a scratch folder") }
    }

    fn write(&self, name: &str, lines: impl Iterator<Item = String>) {
        let mut file = BufWriter::new(File::create(self.folder.path().join(name)).expect("a new file"));
        lines.for_each(|line| writeln!(file, "{line}").expect("room on disk"));
    }

    /// Runs a batch to its end, and returns its peak memory in bytes. `output` is inside the folder `out`.
    fn paceline(&self, input: &str, output: &str, flags: &[&str]) -> u64 {
        let mut command = Command::new(measure::command());
        command.args(["batch", input, "--quiet", "--concurrency", AT_ONCE]).args(flags);
        command.arg("--output").arg(Path::new("out").join(output)).arg(format!("--rate={HIGH_RATE}/s"));
        command.current_dir(&self.folder).env_clear().env("PACELINE_CONFIG", "none");
        command
            .env("PACELINE_STATE_DIR", self.upstream.state_dir())
            .env("SSL_CERT_FILE", self.upstream.certificate());
        let (mut child, mut peak) = (command.spawn().expect("the command starts"), 0);
        while child.try_wait().expect("a child").is_none() {
            peak = measure::memory_if_alive(child.id(), "VmHWM").unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(child.wait().expect("a child").success(), "every row should be ok");
        peak
    }

    fn forget_results(&self) {
        let out = self.folder.path().join("out");
        let _ = fs::remove_dir_all(&out);
        fs::create_dir(out).expect("a new folder");
    }

    fn curl(&self, flags: &[&str], bytes: usize) {
        let bodies = self.folder.path().join("out/bodies");
        let mut command = Command::new("curl");
        command
            .args(["-q", "--fail", "--no-progress-meter", "--noproxy", "*", "--config", "urls.curl"])
            .args(flags);
        command.args(["--parallel", "--parallel-max", AT_ONCE, "--cacert"]).arg(self.upstream.certificate());
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(File::create(&bodies).expect("a new file"));
        assert!(command.status().expect("curl is installed").success());
        assert_eq!(fs::metadata(bodies).expect("its output").len(), bytes as u64);
    }
}

/// CPU time a URL, from start to exit, with the results written to disk.
pub(crate) fn beside_curl(rows: &str) {
    let bench = Bench::new();
    measure::heading(&["Batch", "URLs", "Paceline", "`curl --parallel`", "Ratio"]);
    for variant in Variant::ALL.into_iter().filter(|variant| variant.name().contains(rows)) {
        let count =
            (URLS * variant.round() / Variant::Plain.round()).min(500_000_000 / variant.reply_length());
        let bases = bench.upstream.urls(variant);
        let urls = || bases.iter().cycle().zip(0..count).map(|(base, number)| format!("{base}?n={number}"));
        bench.write("urls.txt", urls());
        bench.write("urls.curl", urls().map(|url| format!("url = {url}")));
        let flags: &[&str] = match variant {
            Variant::JsonPost => &["--json", r#"{"name":"aspirin"}"#],
            _ => &[],
        };
        let saving: &[&str] = if variant == Variant::Reply100Mb { &["--save-dir", "out/saved"] } else { &[] };
        let afresh = |work: &dyn Fn()| {
            bench.forget_results();
            measure::cpu_of_children(work) / count as u32
        };
        let mut contenders: [Contender; 2] = [
            Box::new(|| afresh(&|| _ = bench.paceline("urls.txt", "out.jsonl", &[flags, saving].concat()))),
            Box::new(|| afresh(&|| bench.curl(flags, count * variant.reply_length()))),
        ];
        let costs = measure::interleaved(ROUNDS, &mut contenders);
        measure::row(&[
            variant.name(),
            &count.to_string(),
            &show(costs[0]),
            &show(costs[1]),
            &ratio(costs[0], costs[1]),
        ]);
    }
}

/// Time and memory for a first run, for running it again, and for doing so with the input reversed.
pub(crate) fn at_scale(rows: &str) {
    let bench = Bench::new();
    let base = bench.upstream.urls(Variant::Plain).remove(0);
    let template = format!("{base}?name={{name}}");
    let table = ["--url", &template, "--select", "ok=/ok"];
    measure::heading(&[
        "Job",
        "Rows",
        "First run",
        "CPU a row",
        "Run again",
        "Peak memory",
        "Again, reordered",
        "Its peak memory",
    ]);
    for (job, input, output) in [
        ("list to JSON lines", "in.txt", "out.jsonl"),
        ("JSON lines to JSON lines", "in.jsonl", "out.jsonl"),
        ("CSV to CSV", "in.csv", "out.csv"),
        ("XLSX to XLSX", "in.xlsx", "out.xlsx"),
    ] {
        for count in [100_000, 1_000_000] {
            if !format!("{job} {count}.").contains(rows) {
                continue;
            }
            let flags = if input == "in.txt" { &[] } else { &table[..] };
            let timed = || {
                let (started, mut peak) = (Instant::now(), 0);
                let cpu = measure::cpu_of_children(|| peak = bench.paceline(input, output, flags));
                (show(started.elapsed()), show(cpu / count), peak)
            };
            let megabytes = |bytes: u64| format!("{} MB", bytes.div_ceil(1_000_000));
            bench.forget_results();
            write_input(&bench, input, &base, 0..count);
            let ((first, cpu, first_peak), (again, _, peak)) = (timed(), timed());
            write_input(&bench, input, &base, (0..count).rev());
            let (reordered, _, last_peak) = timed();
            let [peak, last_peak] = [first_peak.max(peak), last_peak].map(megabytes);
            measure::row(&[job, &count.to_string(), &first, &cpu, &again, &peak, &reordered, &last_peak]);
        }
    }
}

fn write_input(bench: &Bench, name: &str, base: &str, numbers: impl Iterator<Item = u32>) {
    match name {
        "in.txt" => bench.write(name, numbers.map(|n| format!("{base}?name=compound-{n}"))),
        "in.jsonl" => bench.write(name, numbers.map(|n| format!(r#"{{"id": {n}, "name": "compound {n}"}}"#))),
        "in.csv" => bench
            .write(name, ["id,name".into()].into_iter().chain(numbers.map(|n| format!("{n},compound {n}")))),
        _ => write_workbook(&bench.folder.path().join(name), numbers).expect("a workbook"),
    }
}

/// With a table of shared strings, as Excel writes it.
fn write_workbook(path: &Path, numbers: impl Iterator<Item = u32>) -> Result<(), rust_xlsxwriter::XlsxError> {
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["id", "name"])?;
    for (line, number) in (1..).zip(numbers) {
        sheet.write(line, 0, number)?.write(line, 1, format!("compound {number}"))?;
    }
    book.save(path)
}
