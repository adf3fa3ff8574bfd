//! Text in columns, separated by commas, semicolons, tabs or bars.

use anyhow::{Context, Result, bail, ensure};
use csv_core::ReadFieldResult;

use super::header::Fit;
use super::lines::{LineSource, Lines};
use super::table::TableBuilder;
use super::{Kind, MAX_COLUMNS, MAX_ROW_BYTES, Row, Table};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// For a single column, where `1,2-dichloroethane` is one value. No line holds this byte.
const NO_DELIMITER: u8 = 0;

/// One way to read a file's first lines.
pub(super) struct Dialect {
    delimiter: u8,
    head: Vec<Row>,
    fit: Fit,
}

impl Dialect {
    /// Picks the delimiter under which some row best names the wanted columns.
    pub(super) fn find(head: &[(u64, String)], wanted: &[String], delimiter: Option<u8>) -> Option<Self> {
        let attempt = |delimiter: u8| {
            let (mut lines, mut records) = (head.iter(), Records::new(delimiter));
            let (mut rows, mut row) = (Vec::new(), Row::default());
            // The head may end inside a quoted cell. A real fault is reported when the whole is read.
            while let Ok(Some(_)) = records.read(&mut lines, &mut row) {
                rows.push(row.clone());
            }
            Some(Self { delimiter, fit: Fit::best(&rows, wanted)?, head: rows })
        };
        match delimiter {
            Some(delimiter) => attempt(delimiter),
            // The last of equals wins, so a header of one cell means that there is no delimiter.
            None => {
                DELIMITERS.into_iter().rev().chain([NO_DELIMITER]).filter_map(attempt).max_by_key(|d| d.fit)
            }
        }
    }

    /// It has a header, and not just a line far down a list that happens to be a column's name.
    pub(super) fn has_header(&self) -> bool {
        self.fit.holds_any() && (self.header().width() > 1 || self.fit.place() <= 1)
    }

    /// Every row has the same number of cells, and that is more than one.
    pub(super) fn is_grid(&self) -> bool {
        let width = self.header().width();
        width > 1 && self.head.len() > 1 && self.body().all(|row| row.width() == width)
    }

    fn header(&self) -> &Row {
        &self.head[self.fit.place()]
    }

    fn body(&self) -> impl Iterator<Item = &Row> {
        self.head[self.fit.place() + 1..].iter().filter(|row| !row.is_blank())
    }

    /// Some programs end every row but the header with a delimiter.
    fn widest_row(&self) -> usize {
        let width = self.header().width();
        let trails = |row: &Row| row.width() == width + 1 && row.filled_width() <= width;
        width + usize::from(self.body().count() > 1 && self.body().all(trails))
    }
}

pub(super) fn read(mut lines: Lines, dialect: &Dialect, wanted: &[String]) -> Result<Table> {
    dialect.fit.check(&dialect.head, wanted)?;
    let (mut records, mut row) = (Records::new(dialect.delimiter), Row::default());
    for _ in 0..=dialect.fit.place() {
        records.read(&mut lines, &mut row)?;
    }
    let (mut table, widest) = (TableBuilder::new()?, dialect.widest_row());
    while let Some(number) = records.read(&mut lines, &mut row)? {
        ensure!(
            row.width() <= widest || row.is_blank(),
            "line {number} has {} cells, but the header has {}: put quotes around a value that holds {:?}",
            row.width(),
            dialect.header().width(),
            char::from(dialect.delimiter),
        );
        table.push(&row)?;
    }
    table.finish_under(dialect.header(), dialect.fit.place())
}

/// Feeds the parser a field at a time, so as to skip padding before a quote and notice one left open.
struct Records {
    parser: csv_core::Reader,
    field: Vec<u8>,
}

impl Records {
    fn new(delimiter: u8) -> Self {
        Self { parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(), field: Vec::new() }
    }

    /// Reads the next record into `row`, and returns the number of its first line.
    fn read(&mut self, lines: &mut impl LineSource, row: &mut Row) -> Result<Option<u64>> {
        row.clear();
        let (mut first, mut filled) = (None, 0);
        while let Some((number, line)) = lines.next_line()? {
            if first.is_none() && line.trim().is_empty() {
                continue;
            }
            let first = *first.get_or_insert(number);
            ensure!(
                row.size() + filled <= MAX_ROW_BYTES,
                "the row at line {first} is longer than {} MiB: is a quote left open?",
                MAX_ROW_BYTES >> 20
            );
            if self.field.len() < filled + line.len() + 2 {
                self.field.resize(filled + line.len() + 2, 0);
            }
            let mut at_field_start = number == first;
            for mut input in [line.as_bytes(), b"\n"] {
                loop {
                    while at_field_start && let [b' ', rest @ ..] = input {
                        input = rest;
                    }
                    if input.is_empty() {
                        break;
                    }
                    let (result, read, written) = self.parser.read_field(input, &mut self.field[filled..]);
                    (input, filled) = (&input[read..], filled + written);
                    at_field_start = matches!(result, ReadFieldResult::Field { .. });
                    if let ReadFieldResult::Field { record_end } = result {
                        ensure!(row.width() < MAX_COLUMNS, "line {first} has more than {MAX_COLUMNS} cells");
                        let text = str::from_utf8(&self.field[..std::mem::take(&mut filled)]);
                        row.push(Kind::Untyped, text.context("the delimiter splits a character")?.trim());
                        if record_end {
                            return Ok(Some(first));
                        }
                    }
                }
            }
        }
        match first {
            Some(first) => bail!("line {first} opens a quote that is never closed"),
            None => Ok(None),
        }
    }
}
