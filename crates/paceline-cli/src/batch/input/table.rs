//! The whole input, kept in a nameless temporary file.
//!
//! Any row can then be read at any time, in little memory, though the input was a pipe or is edited meanwhile.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use anyhow::{Context, Result, ensure};

use super::{MAX_ROWS, Row};

const SPOOL: &str = "cannot keep a copy of the input in the temporary folder";

/// How the input was laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One value a line, with no header.
    List,
    /// Columns under a header.
    Columns,
    /// JSON objects, which may be whole requests.
    Objects,
}

pub(crate) struct Table {
    pub(crate) shape: Shape,
    pub(crate) columns: Vec<String>,
    /// It bears the marks of a spreadsheet program, which will probably open the output too.
    pub(crate) from_spreadsheet: bool,
    /// Rows that were passed over as a title.
    pub(crate) rows_above_header: usize,
    offsets: Vec<u64>,
    spool: BufReader<File>,
    position: u64,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.offsets.len()
    }

    /// Reads the row at `index`, counted from 0, into `row`.
    pub(crate) fn read(&mut self, index: usize, row: &mut Row) -> io::Result<()> {
        let offset = self.offsets[index];
        self.spool.seek_relative(offset as i64 - self.position as i64)?;
        self.position = offset + row.decode(&mut self.spool)?;
        Ok(())
    }
}

pub(super) struct TableBuilder {
    offsets: Vec<u64>,
    spool: BufWriter<File>,
    position: u64,
    encoded: Vec<u8>,
    filled_width: usize,
}

impl TableBuilder {
    pub(super) fn new() -> Result<Self> {
        let spool = BufWriter::with_capacity(1 << 16, tempfile::tempfile().context(SPOOL)?);
        Ok(Self { offsets: Vec::new(), spool, position: 0, encoded: Vec::new(), filled_width: 0 })
    }

    /// Adds a row, unless it is blank.
    pub(super) fn push(&mut self, row: &Row) -> Result<()> {
        if row.is_blank() {
            return Ok(());
        }
        ensure!(self.offsets.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows: split it");
        self.encoded.clear();
        row.encode(&mut self.encoded);
        self.spool.write_all(&self.encoded).context(SPOOL)?;
        self.offsets.push(self.position);
        self.position += self.encoded.len() as u64;
        self.filled_width = self.filled_width.max(row.filled_width());
        Ok(())
    }

    /// Ends a table whose columns are named by `header`. One with values and no name is named by its place.
    pub(super) fn finish_under(self, header: &Row, rows_above_header: usize) -> Result<Table> {
        let name = |column| match header.cell(column).text {
            "" => format!("column {}", column + 1),
            name => name.to_owned(),
        };
        let columns = (0..self.filled_width.max(header.filled_width())).map(name).collect();
        Ok(Table { rows_above_header, ..self.finish(Shape::Columns, columns)? })
    }

    pub(super) fn finish(self, shape: Shape, columns: Vec<String>) -> Result<Table> {
        let mut file = self.spool.into_inner().map_err(|error| error.into_error()).context(SPOOL)?;
        file.rewind()?;
        let spool = BufReader::new(file);
        Ok(Table {
            shape,
            columns,
            from_spreadsheet: false,
            rows_above_header: 0,
            offsets: self.offsets,
            spool,
            position: 0,
        })
    }
}
