//! `paceline batch` and `paceline demo`, against real servers.

mod bodies;
mod explaining;
mod hosts;
mod pages;
mod requests;
mod resume;
mod sheets;

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use paceline_mock::Server;
use serde_json::Value;

use crate::command::{Home, Ran};

/// A batch from `in.txt` to `out.jsonl`, unpaced and with short backoffs unless a test says otherwise.
struct Job {
    home: Home,
}

impl Job {
    fn new(input: impl AsRef<[u8]>) -> Self {
        let home = Home::new();
        home.write("in.txt", input);
        Self { home }
    }

    /// The URLs `/1` to `/count`.
    fn numbered(server: &Server, count: usize) -> Self {
        Self::new(urls(server, count))
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.home.command(&["batch", "in.txt", "--output", "out.jsonl"]);
        command.args(flags).env("PACELINE_RATE", "off").env("PACELINE_BACKOFF", "10ms");
        command.env("API_KEY", "SECRET/from+env");
        command
    }

    fn run(&self, flags: &[&str]) -> Ran {
        self.command(flags).output().unwrap().into()
    }

    fn spawn(&self, flags: &[&str]) -> Child {
        self.command(flags).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path(name)).unwrap()
    }

    /// The results by row, having checked that none is doubled.
    fn results(&self) -> Vec<Value> {
        let mut lines: Vec<Value> =
            self.read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.sort_by_key(|line| line["row"].as_u64());
        assert!(lines.windows(2).all(|pair| pair[0]["row"] != pair[1]["row"]), "{lines:?}");
        lines
    }

    fn field(&self, name: &str) -> Vec<Value> {
        self.results().iter().map(|line| line[name].clone()).collect()
    }

    fn wait_for_results(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while fs::read_to_string(self.home.path("out.jsonl")).map_or(0, |text| text.matches('\n').count())
            < count
        {
            assert!(Instant::now() < deadline, "fewer than {count} results");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Asserts that there are `count` results, each with the echo of its own URL.
    #[track_caller]
    fn assert_all_echoed(&self, count: usize) {
        let results = self.results();
        assert_eq!(results.len(), count);
        for line in results {
            let echo: Value = serde_json::from_str(line["body"].as_str().unwrap()).unwrap();
            assert!(line["url"].as_str().unwrap().ends_with(echo["target"].as_str().unwrap()), "{line}");
        }
    }
}

fn urls(server: &Server, count: usize) -> String {
    (1..=count).map(|number| server.url(&format!("/{number}\n"))).collect()
}

/// The number in a path from [`urls`].
fn number(arrival: &paceline_mock::Arrival) -> usize {
    arrival.path()[1..].parse().unwrap()
}

fn targets(server: &Server) -> Vec<String> {
    let mut targets: Vec<String> = server.arrivals().into_iter().map(|arrival| arrival.target).collect();
    targets.sort();
    targets
}

#[test]
fn the_demo_finishes_its_sheet_whatever_the_users_settings() {
    let home = Home::new();
    let settings = [("PACELINE_RATE", "1/day"), ("http_proxy", "not a proxy")];
    let shown = home.run_with(&settings, &["demo", "--keep", "kept"]).succeeded();
    assert!(shown.contains("002,\"1,2-dichloropentane\",ok,200,141.03,"), "{shown}");
    assert!(shown.lines().any(|line| line.split_whitespace().take(2).eq(["answered", "193"])), "{shown}");
    assert!(home.path("kept/report.html").is_file() && !home.path("state").exists());
}
