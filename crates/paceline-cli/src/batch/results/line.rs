//! One line of results. `docs/batch.md` describes the format.

use std::io;

use anyhow::{Context, Result, ensure};
use paceline::ErrorKind;
use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::batch::input::{Kind, Row, Shape};
use crate::batch::plan::Plan;
use crate::batch::select;

pub(super) const VERSION: u32 = 1;

/// How a row ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    #[default]
    Ok,
    Absent,
    Fatal,
    Timeout,
    RateLimited,
    Exhausted,
    #[serde(rename = "unknown_outcome")]
    Unknown,
    Decode,
    Invalid,
}

impl From<ErrorKind> for Outcome {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::NotFound => Self::Absent,
            ErrorKind::Fatal => Self::Fatal,
            ErrorKind::Timeout => Self::Timeout,
            ErrorKind::RateLimited => Self::RateLimited,
            ErrorKind::Exhausted => Self::Exhausted,
            ErrorKind::UnknownOutcome => Self::Unknown,
            ErrorKind::Decode => Self::Decode,
            ErrorKind::Invalid => Self::Invalid,
        }
    }
}

impl Outcome {
    pub(crate) fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Absent)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Absent => "absent",
            Self::Fatal => "fatal",
            Self::Timeout => "timeout",
            Self::RateLimited => "rate_limited",
            Self::Exhausted => "exhausted",
            Self::Unknown => "unknown_outcome",
            Self::Decode => "decode",
            Self::Invalid => "invalid",
        }
    }
}

/// What ties a line to a row: hashes of the request, of the row's cells and of `--select`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) request: [u64; 2],
    pub(crate) cells: u32,
    pub(crate) selects: u32,
}

impl Key {
    fn to_hex(self) -> [u8; 48] {
        let words = [self.request[0], self.request[1], u64::from(self.cells) << 32 | u64::from(self.selects)];
        std::array::from_fn(|at| b"0123456789abcdef"[(words[at / 16] >> (60 - at % 16 * 4)) as usize & 15])
    }

    fn from_hex(text: &str) -> Option<Self> {
        let word = |at: usize| u64::from_str_radix(text.get(at * 16..at * 16 + 16)?, 16).ok();
        let rest = word(2).filter(|_| text.len() == 48)?;
        Some(Self { request: [word(0)?, word(1)?], cells: (rest >> 32) as u32, selects: rest as u32 })
    }
}

/// What came of a request: the part of a line that identical rows share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    pub(crate) status: Option<u16>,
    pub(crate) attempts: u32,
    #[serde(skip_serializing)]
    pub(crate) body: Option<String>,
    pub(crate) error: Option<String>,
    /// In place of `body`, when that is not text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body_base64: Option<String>,
    /// In place of `body`, with `--save-dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    /// With `--paginate`, the bodies after the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) later_pages: Option<Vec<String>>,
    /// There were pages past `--max-pages`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) truncated: bool,
}

impl Answer {
    pub(crate) fn failure(outcome: Outcome, error: impl Into<String>) -> Self {
        Self { outcome, error: Some(error.into()), ..Self::default() }
    }

    /// For a request that was sent and whose reply was never read.
    pub(crate) fn unknown() -> Self {
        let error = "the run stopped before the reply came, so the request may have been carried out";
        Self { attempts: 1, ..Self::failure(Outcome::Unknown, error) }
    }
}

/// As much of a line as it takes to resume.
pub(super) struct Head {
    pub(super) row: usize,
    pub(super) key: Key,
    pub(super) outcome: Outcome,
    pub(super) attempts: u32,
}

impl Head {
    pub(super) fn parse(line: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            paceline: u32,
        }
        #[derive(Deserialize)]
        struct Fields<'a> {
            paceline: u32,
            row: usize,
            key: &'a str,
            outcome: Outcome,
            attempts: u32,
        }
        const DAMAGED: &str = "it is damaged: delete that line, and its row will be done again";
        let line = str::from_utf8(line).ok().context(DAMAGED)?;
        let fields = serde_json::from_str::<Fields>(line).ok();
        let version = match &fields {
            Some(fields) => fields.paceline,
            None => serde_json::from_str::<Version>(line).ok().context(DAMAGED)?.paceline,
        };
        ensure!(
            version == VERSION,
            "it is in results format {version}, and this Paceline reads format {VERSION}"
        );
        let head = |Fields { row, key, outcome, attempts, .. }| {
            Some(Self { row, key: Key::from_hex(key)?, outcome, attempts })
        };
        fields.and_then(head).context(DAMAGED)
    }
}

/// The fields of a line that `--select` made.
pub(crate) fn selected(line: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        selected: &'a RawValue,
    }
    serde_json::from_slice::<Fields>(line).ok().map(|fields| fields.selected.get())
}

/// Appends the line for the row at `index`, whose cells are in `row`.
pub(crate) fn write(
    out: &mut Vec<u8>,
    plan: &Plan,
    index: usize,
    row: &Row,
    answer: &Answer,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        // First, since it is what marks a file as ours.
        paceline: u32,
        row: usize,
        input: Input<'a>,
        url: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        selected: Option<Box<RawValue>>,
        #[serde(flatten)]
        answer: &'a Answer,
    }
    let selected = (!plan.selects.is_empty()).then(|| match &answer.body {
        Some(body) if answer.outcome == Outcome::Ok => {
            select::apply(&plan.selects, body, answer.later_pages.as_deref())
        }
        _ => "{}".to_owned(),
    });
    let line = Line {
        paceline: VERSION,
        row: index + 1,
        input: Input { plan, row },
        url: plan.recipe.shown_url(row),
        selected: selected.and_then(|object| RawValue::from_string(object).ok()),
        answer,
    };
    let start = out.len();
    serde_json::to_writer(&mut *out, &line).inspect_err(|_| out.truncate(start))?;
    // These go in before the closing brace. The key needs no escaper, and the body a faster one than serde's.
    out.pop();
    out.extend(b",\"key\":\"");
    out.extend(plan.key(index).to_hex());
    out.extend(b"\",\"body\":");
    match &answer.body {
        Some(body) => json_escape_simd::escape_into(body, out),
        None => out.extend(b"null"),
    }
    out.extend(b"}\n");
    Ok(())
}

struct Input<'a> {
    plan: &'a Plan,
    row: &'a Row,
}

impl Serialize for Input<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Plan { table, recipe, .. } = self.plan;
        if table.shape == Shape::List {
            return serializer.serialize_str(&recipe.shown_cell(self.row, 0).1);
        }
        let mut object = serializer.serialize_map(None)?;
        for (column, name) in table.columns.iter().enumerate() {
            match recipe.shown_cell(self.row, column) {
                (Kind::Json, json) => {
                    object.serialize_entry(
                        name,
                        serde_json::from_str::<&RawValue>(&json).map_err(S::Error::custom)?,
                    )?;
                }
                (_, text) if text.is_empty() && table.shape == Shape::Objects => {}
                (_, text) => object.serialize_entry(name, &text)?,
            }
        }
        object.end()
    }
}
