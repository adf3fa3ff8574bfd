//! How responses are read. The responses are constructed, and their readings model-labelled.

mod presets;
mod quotas;
mod rules;
mod verdicts;
mod waits;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, Method, StatusCode};
use paceline_core::reading::{Reader, Reading, Reply, Rule};
use paceline_core::service::Service;

/// The local clock in these tests: Friday 5 June 2026, 08:00:00 UTC.
const NOW: u64 = 1_780_646_400;

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(NOW)
}

struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// A response with these `Name: value` lines.
fn response(status: u16, lines: &[&str]) -> Response {
    let header = |line: &&str| {
        let (name, value) = line.split_once(':').unwrap();
        (name.parse::<HeaderName>().unwrap(), value.as_bytes().try_into().unwrap())
    };
    Response {
        status: status.try_into().unwrap(),
        headers: lines.iter().map(header).collect(),
        body: Vec::new(),
    }
}

impl Response {
    fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn reply(&self) -> Reply<'_> {
        Reply { method: &Method::GET, status: self.status, headers: &self.headers, body: &self.body }
    }

    fn read(&self) -> Reading {
        self.read_by(&Reader::default())
    }

    fn read_by(&self, reader: &Reader) -> Reading {
        reader.read(&self.reply(), now)
    }

    fn read_from(&self, service: &str) -> Reading {
        self.read_by(&Reader::new(&[], Some(Service::named(service).unwrap())))
    }
}

/// Rules, each written as an inline table.
fn rules(tables: &[&str]) -> Result<Vec<Rule>, toml::de::Error> {
    tables.iter().map(|table| table.parse::<toml::Value>()?.try_into()).collect()
}

fn seconds(seconds: f64) -> Option<Duration> {
    Some(Duration::from_secs_f64(seconds))
}
