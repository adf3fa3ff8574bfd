//! Bytes to numbered lines of text.

use std::collections::VecDeque;
use std::io::BufRead;

use anyhow::{Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding};

use super::{HEAD_ROWS, MAX_ROW_BYTES};

/// Anything that hands out lines, so that one reader serves both a file's head and the whole of it.
pub(super) trait LineSource {
    /// The next line's number and its text, without its ending.
    fn next_line(&mut self) -> Result<Option<(u64, &str)>>;
}

impl LineSource for std::slice::Iter<'_, (u64, String)> {
    fn next_line(&mut self) -> Result<Option<(u64, &str)>> {
        Ok(self.next().map(|(number, line)| (*number, line.as_str())))
    }
}

/// Lines that end in LF, CRLF or CR. Bad bytes are an error: replacing them would alter an identifier.
pub(super) struct Lines<'a> {
    source: Box<dyn BufRead + 'a>,
    decoder: Decoder,
    text: String,
    /// Where the next line starts in `text`.
    start: usize,
    end: Option<End>,
    number: u64,
    /// Lines that were looked at ahead, and the one of them that was last handed out.
    ahead: VecDeque<(u64, String)>,
    current: String,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Input,
    BadBytes,
}

impl<'a> Lines<'a> {
    /// A byte-order mark outranks `encoding`.
    pub(super) fn new(source: Box<dyn BufRead + 'a>, encoding: &'static Encoding) -> Self {
        Self {
            source,
            decoder: encoding.new_decoder(),
            text: String::new(),
            start: 0,
            end: None,
            number: 0,
            ahead: VecDeque::new(),
            current: String::new(),
        }
    }

    /// The first lines, which will still be handed out afterwards.
    pub(super) fn head(&mut self) -> Result<Vec<(u64, String)>> {
        let (mut head, mut size) = (Vec::new(), 0);
        while head.len() < HEAD_ROWS && size < MAX_ROW_BYTES {
            let Some((number, line)) = self.next_line()? else { break };
            if !(head.is_empty() && line.trim().is_empty()) {
                size += line.len();
                head.push((number, line.to_owned()));
            }
        }
        self.ahead = head.iter().cloned().collect();
        Ok(head)
    }

    /// The next line's length, and that of its ending.
    fn measure_line(&mut self) -> Result<Option<(usize, usize)>> {
        let mut searched = 0;
        loop {
            let rest = &self.text.as_bytes()[self.start..];
            let found = memchr::memchr3(b'\n', b'\r', 0, &rest[searched..]).map(|at| searched + at);
            searched = found.unwrap_or(rest.len());
            let number = self.number + 1;
            ensure!(searched <= MAX_ROW_BYTES, "line {number} is longer than {} MiB", MAX_ROW_BYTES >> 20);
            match (&rest[searched..], self.end) {
                ([0, ..], _) => bail!(
                    "line {number} holds a NUL byte: if the file is UTF-16, say so with --encoding utf-16le"
                ),
                ([b'\r', b'\n', ..], _) => return Ok(Some((searched, 2))),
                ([] | [b'\r'], None) => self.decode_more()?,
                ([], Some(End::BadBytes)) => bail!(
                    "line {number} is not valid {}: name the file's encoding with --encoding, \
                     such as --encoding windows-1252",
                    self.decoder.encoding().name()
                ),
                ([], Some(End::Input)) => return Ok((searched > 0).then_some((searched, 0))),
                _ => return Ok(Some((searched, 1))),
            }
        }
    }

    fn decode_more(&mut self) -> Result<()> {
        self.text.drain(..std::mem::take(&mut self.start));
        let bytes = self.source.fill_buf()?;
        let last = bytes.is_empty();
        // No encoding takes more than three bytes of UTF-8 for one of its own.
        let mut piece = String::with_capacity(3 * bytes.len() + 16);
        let (result, read) = self.decoder.decode_to_string_without_replacement(bytes, &mut piece, last);
        self.source.consume(read);
        self.text.push_str(&piece);
        self.end = match result {
            DecoderResult::Malformed(..) => Some(End::BadBytes),
            _ => last.then_some(End::Input),
        };
        Ok(())
    }
}

impl LineSource for Lines<'_> {
    fn next_line(&mut self) -> Result<Option<(u64, &str)>> {
        if let Some((number, line)) = self.ahead.pop_front() {
            self.current = line;
            return Ok(Some((number, &self.current)));
        }
        let Some((length, ending)) = self.measure_line()? else { return Ok(None) };
        let line = &self.text[self.start..][..length];
        self.start += length + ending;
        self.number += 1;
        // Files that were joined end to end keep their byte-order marks.
        Ok(Some((self.number, line.trim_start_matches('\u{feff}'))))
    }
}
