//! A plain list: one value a line.

use anyhow::Result;

use super::lines::{LineSource, Lines};
use super::table::TableBuilder;
use super::{Kind, Row, Shape, Table};

/// What a list's only column is called, unless a template calls it something else.
pub(super) const COLUMN: &str = "line";

pub(super) fn read(mut lines: Lines, wanted: &[String]) -> Result<Table> {
    let column = match wanted {
        [only] => only,
        _ => COLUMN,
    };
    // A name may begin with `#`, but a URL cannot.
    let has_comments = column == "url";
    let (mut table, mut row) = (TableBuilder::new()?, Row::default());
    while let Some((_, line)) = lines.next_line()? {
        let value = line.trim();
        if !(has_comments && value.starts_with('#')) {
            row.clear();
            row.push(Kind::Untyped, value);
            table.push(&row)?;
        }
    }
    table.finish(Shape::List, vec![column.to_owned()])
}
