//! JSON lines: an object a line, whose keys are the columns.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};

use super::lines::{LineSource, Lines};
use super::table::TableBuilder;
use super::{Kind, MAX_COLUMNS, Row, Shape, Table};
use crate::batch::json::{self, Members};

/// As deep as `serde_json` reads. Results repeat their input, and other programs must be able to parse them.
const MAX_DEPTH: usize = 127;

pub(super) fn read(mut lines: Lines) -> Result<Table> {
    let (mut table, mut row) = (TableBuilder::new()?, Row::default());
    let mut columns: Vec<String> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    while let Some((number, line)) = lines.next_line()? {
        if line.trim().is_empty() {
            continue;
        }
        let Members(members) =
            serde_json::from_str(line.trim()).map_err(|error| not_an_object(number, &error))?;
        let mut cells = Vec::with_capacity(members.len());
        for (name, value) in members {
            if !places.contains_key(&*name) {
                ensure!(
                    columns.len() < MAX_COLUMNS,
                    "line {number} brings the keys to more than {MAX_COLUMNS}"
                );
                places.insert(name.to_string(), columns.len());
                columns.push(name.to_string());
            }
            cells.push((places[&*name], value.get()));
        }
        cells.sort_by_key(|&(place, _)| place);
        row.clear();
        for (place, value) in cells {
            ensure!(place >= row.width(), "line {number} has the key {:?} twice", columns[place]);
            (row.width()..place).for_each(|_| row.push(Kind::Text, ""));
            match value.as_bytes() {
                b"null" => row.push(Kind::Text, ""),
                [b'"', ..] => {
                    row.push(
                        Kind::Text,
                        &json::string(value).map_err(|error| not_an_object(number, &error))?,
                    );
                }
                [b'[' | b'{', ..] if value.len() >= 2 * MAX_DEPTH && json::depth(value) >= MAX_DEPTH => {
                    bail!("line {number} is nested more than {MAX_DEPTH} deep");
                }
                _ => row.push(Kind::Json, &json::compact(value)),
            }
        }
        table.push(&row)?;
    }
    table.finish(Shape::Objects, columns)
}

/// The parser's own message may quote the line, and the line may hold a key.
fn not_an_object(number: u64, error: &serde_json::Error) -> anyhow::Error {
    let fault = match error.classify() {
        serde_json::error::Category::Data => "is not a JSON object".to_owned(),
        serde_json::error::Category::Eof => "ends in the middle of its JSON".to_owned(),
        _ => format!("is not valid JSON at column {}", error.column()),
    };
    anyhow!("line {number} {fault}: write one whole object on each line")
}
