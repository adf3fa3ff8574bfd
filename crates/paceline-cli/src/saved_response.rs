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

        let text = plain_text(&bytes);
        let mut lines = Lines { rest: &text, number: 0 };
        let mut status = lines.status_line().context(
            "the input does not start with a status line such as \"HTTP/1.1 429\": save the response with curl -i",
        )?;
        loop {
            let headers = lines.headers()?;
            let body = lines.rest;
            match lines.status_line() {
                Some(next) if may_precede_another(status, &headers) => status = next,
                _ => return Ok(Self { status, headers, body: body.into() }),
            }
        }
    }
}

/// Undoes what saving did: PowerShell's `>` writes UTF-16, and a terminal's log has curl's bold headers.
fn plain_text(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = anstream::adapter::strip_str(&text).to_string();
    if text.contains('\n') { text } else { text.replace('\r', "\n") }
}

/// curl prints no body for a response that it acts on itself. After any other that has a body, what
/// looks like a status line is that body.
fn may_precede_another(status: StatusCode, headers: &HeaderMap) -> bool {
    let has_body =
        headers.get(CONTENT_LENGTH).map_or(headers.contains_key(CONTENT_TYPE), |length| length != "0");
    !has_body || matches!(status.as_u16(), 100..=199 | 300..=399 | 401 | 407)
}

struct Lines<'a> {
    rest: &'a str,
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let line = self.rest.split_inclusive('\n').next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line.trim())
    }
}

impl Lines<'_> {
    fn status_line(&mut self) -> Option<StatusCode> {
        let mut words = self.find(|line| !line.is_empty())?.split_whitespace();
        words.next()?.strip_prefix("HTTP/")?;
        words.next()?.parse().ok()
    }

    fn headers(&mut self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        while let Some(line) = self.next().filter(|line| !line.is_empty()) {
            let (number, mut line) = (self.number, line.to_owned());
            while self.next_continues_a_header() {
                line.extend([" ", self.next().unwrap_or_default()]);
            }
            // The line is not quoted, as it could hold a secret.
            let Some((name, value)) = header(&line.replace(char::is_whitespace, " ")) else {
                bail!("line {number} is not a header (Name: value); an empty line must come before the body");
            };
            ensure!(headers.len() < MOST_HEADERS, "the response has more than {MOST_HEADERS} headers");
            headers.try_append(name, value)?;
        }
        Ok(headers)
    }

    /// An indented line is folded from the one above, unless it is a header that was pasted so.
    fn next_continues_a_header(&self) -> bool {
        let line = self.rest.lines().next().unwrap_or_default();
        line.starts_with([' ', '\t']) && !line.trim().is_empty() && header(line).is_none()
    }
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().as_bytes().try_into().ok()?))
}
