//! Column names: matching them, and finding the row that holds them.

use std::cmp::Reverse;

use anyhow::{Result, anyhow, bail};

use super::Row;

/// A name without its case and padding.
pub(crate) fn fold(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// Finds the column called `name`. Its exact spelling settles a tie between `ID` and `id`.
pub(crate) fn find_column(columns: &[String], name: &str) -> Result<usize> {
    let folded = fold(name);
    let alike: Vec<usize> = (0..columns.len()).filter(|&at| fold(&columns[at]) == folded).collect();
    let exact: Vec<usize> = alike.iter().copied().filter(|&at| columns[at] == name).collect();
    match (&alike[..], &exact[..]) {
        ([only], _) | (_, [only]) => Ok(*only),
        ([], _) => Err(no_such_column(name, columns.iter().map(String::as_str))),
        _ => bail!("{} columns are called {name:?}: rename all but one", alike.len()),
    }
}

fn no_such_column<'a>(name: &str, columns: impl Iterator<Item = &'a str>) -> anyhow::Error {
    // A file with no header has data here, and a URL may hold a key.
    let shown = |column: &str| {
        format!("{:?}", crate::batch::request::mask_url(column).chars().take(60).collect::<String>())
    };
    let columns: Vec<String> = columns.filter(|column| !column.is_empty()).take(50).map(shown).collect();
    let hint = if name == "url" { ". To build URLs from them, give --url" } else { "" };
    anyhow!("there is no column {name:?}; the columns are {}{hint}", columns.join(", "))
}

/// How good a header a row would make. The greatest is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fit {
    /// How many of the wanted names it holds.
    found: usize,
    /// A title, or a note on the export, is narrower than the header below it.
    width: usize,
    place: Reverse<usize>,
}

impl Fit {
    /// The best header among a table's first rows.
    pub(super) fn best(head: &[Row], wanted: &[String]) -> Option<Self> {
        let fit = |(place, row): (usize, &Row)| {
            let names: Vec<String> = row.cells().map(|cell| fold(cell.text)).collect();
            let found = wanted.iter().filter(|name| names.contains(&fold(name))).count();
            // A row of data may be wider than the header, so with no name to go by, two cells are enough.
            let width = if found == 0 { row.filled_width().min(2) } else { row.width() };
            Self { found, width, place: Reverse(place) }
        };
        head.iter().enumerate().filter(|(_, row)| !row.is_blank()).map(fit).max()
    }

    pub(super) fn place(self) -> usize {
        self.place.0
    }

    pub(super) fn holds_any(self) -> bool {
        self.found > 0
    }

    pub(super) fn holds_all(self, wanted: &[String]) -> bool {
        self.found == wanted.len()
    }

    /// Fails, listing the real columns, unless the header holds every wanted name.
    pub(super) fn check(self, head: &[Row], wanted: &[String]) -> Result<()> {
        let names = || head[self.place()].cells().map(|cell| cell.text);
        match wanted.iter().find(|name| !names().any(|column| fold(column) == fold(name))) {
            Some(missing) => Err(no_such_column(missing, names())),
            None => Ok(()),
        }
    }
}
