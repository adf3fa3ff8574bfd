//! A response as `curl -i` prints it.

use std::io::Read;

use anyhow::{Context, bail, ensure};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const LARGEST_MIB: usize = 256;
const MOST_HEADERS: usize = 1000;

pub(crate) struct SavedResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl SavedResponse {
    /// Reads the last response of an exchange, past any `100 Continue`, proxy tunnel or redirect.
    pub(crate) fn read(input: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        input.take((LARGEST_MIB << 20) as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= LARGEST_MIB << 20, "the response is larger than {LARGEST_MIB} MiB");

        // A byte-order mark outranks the encoding named here. PowerShell's `>` writes UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut lines = Lines { rest: text.as_bytes(), number: 0 };
        let mut status = lines.status_line().context(
            "the input does not start with a status line such as \"HTTP/1.1 429\": save the response with curl -i",
        )?;
        loop {
            let headers = lines.headers()?;
            let body = lines.rest;
            match lines.status_line() {
                Some(next) if may_precede_another(status, &headers) => status = next,
                _ => return Ok(Self { status, headers, body: body.to_vec() }),
            }
        }
    }
}

/// curl prints no body for a response that it acts on itself. After any other that has a body, what
/// looks like a status line is that body.
fn may_precede_another(status: StatusCode, headers: &HeaderMap) -> bool {
    let has_body =
        headers.get(CONTENT_LENGTH).map_or(headers.contains_key(CONTENT_TYPE), |length| length != "0");
    !has_body || matches!(status.as_u16(), 100..=199 | 300..=399 | 401 | 407)
}

struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let line = self.rest.split_inclusive(|byte| *byte == b'\n').next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line.trim_ascii_end())
    }
}

impl Lines<'_> {
    fn status_line(&mut self) -> Option<StatusCode> {
        let line = self.find(|line| !line.is_empty())?;
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.next()?.strip_prefix(b"HTTP/")?;
        StatusCode::from_bytes(words.next()?).ok()
    }

    fn headers(&mut self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        while let Some(line) = self.next().filter(|line| !line.is_empty()) {
            let (number, mut line) = (self.number, line.trim_ascii_start().to_vec());
            // An indented line continues the header above it.
            while self.rest.starts_with(b" ") || self.rest.starts_with(b"\t") {
                match self.rest.split(|byte| *byte == b'\n').next().map(<[u8]>::trim_ascii) {
                    Some(more) if !more.is_empty() => line.extend([b" ", more].concat()),
                    _ => break,
                }
                self.next();
            }
            // The line is not quoted, as it could hold a secret.
            let Some((name, value)) = header(&line) else {
                bail!("line {number} is not a header (Name: value); an empty line must come before the body");
            };
            ensure!(headers.len() < MOST_HEADERS, "the response has more than {MOST_HEADERS} headers");
            headers.try_append(name, value)?;
        }
        Ok(headers)
    }
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
    Some((
        HeaderName::from_bytes(name.trim_ascii()).ok()?,
        HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?,
    ))
}
