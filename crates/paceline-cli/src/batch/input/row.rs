//! One row of input.

use std::io::{self, Read};

/// What a cell's text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// From a format that has no types, so it may be a number.
    Untyped,
    /// Known to be text, even if it is all digits.
    Text,
    /// A number, boolean, array or object, as JSON.
    Json,
    /// A spreadsheet's error, such as `#N/A`.
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
}

impl<'a> Cell<'a> {
    pub(crate) const EMPTY: Cell<'static> = Cell::text("");

    pub(crate) const fn text(text: &'a str) -> Self {
        Self { kind: Kind::Text, text }
    }
}

/// A row's cells in one buffer, which is reused from row to row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    text: String,
    /// Each cell's kind, and where it ends in `text`.
    cells: Vec<(Kind, u32)>,
}

impl Row {
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    pub(crate) fn push(&mut self, kind: Kind, text: &str) {
        self.text.push_str(text);
        self.cells.push((kind, self.text.len() as u32));
    }

    pub(crate) fn width(&self) -> usize {
        self.cells.len()
    }

    /// The length of all its text, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    /// A column past the row's end is empty.
    pub(crate) fn cell(&self, column: usize) -> Cell<'_> {
        let Some(&(kind, end)) = self.cells.get(column) else { return Cell::EMPTY };
        let start = column.checked_sub(1).map_or(0, |before| self.cells[before].1);
        Cell { kind, text: &self.text[start as usize..end as usize] }
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// The number of cells up to the last that holds something.
    pub(crate) fn filled_width(&self) -> usize {
        (0..self.width()).rfind(|&column| !self.cell(column).text.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.cells.len() as u32).to_le_bytes());
        for &(kind, end) in &self.cells {
            out.push(kind as u8);
            out.extend(end.to_le_bytes());
        }
        out.extend_from_slice(self.text.as_bytes());
    }

    /// Reads what [`Row::encode`] wrote, and returns its length.
    pub(super) fn decode(&mut self, source: &mut impl Read) -> io::Result<u64> {
        const KINDS: [Kind; 4] = [Kind::Untyped, Kind::Text, Kind::Json, Kind::Error];
        let (mut width, mut cell) = ([0; 4], [0; 5]);
        self.cells.clear();
        source.read_exact(&mut width)?;
        for _ in 0..u32::from_le_bytes(width) {
            source.read_exact(&mut cell)?;
            let [kind, end @ ..] = cell;
            self.cells.push((KINDS[usize::from(kind)], u32::from_le_bytes(end)));
        }
        let mut text = std::mem::take(&mut self.text).into_bytes();
        text.resize(self.cells.last().map_or(0, |&(_, end)| end as usize), 0);
        source.read_exact(&mut text)?;
        self.text = String::from_utf8(text).map_err(io::Error::other)?;
        Ok((width.len() + cell.len() * self.cells.len() + self.text.len()) as u64)
    }
}
