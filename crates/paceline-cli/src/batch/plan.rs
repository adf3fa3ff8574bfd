//! The input, the recipe, and what each row asks for.

use std::io;

use anyhow::{Result, bail};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::input::{Row, Table};
use super::request::{Call, Recipe, View};
use super::results::Key;
use super::select::Select;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    /// Only reads, so identical rows share an answer.
    Shared,
    /// Is sent for each row, even for identical ones.
    Own,
    /// Makes no request: a cell is empty, say.
    Invalid,
}

/// All that is kept in memory for a row.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// A hash of the request.
    pub(crate) request: [u64; 2],
    /// A hash of the row's cells, which tells when its line in the results is out of date.
    pub(crate) cells: u32,
    /// A hash of the host.
    pub(crate) host: u64,
    pub(crate) nature: Nature,
}

pub(crate) struct Plan {
    pub(crate) table: Table,
    pub(crate) recipe: Recipe,
    pub(crate) selects: Vec<Select>,
    pub(crate) entries: Vec<Entry>,
    selects_hash: u32,
}

impl Plan {
    /// `manner` says how answers are collected. Those collected in another manner are not reused.
    pub(crate) fn new(
        mut table: Table,
        mut recipe: Recipe,
        selects: Vec<Select>,
        manner: &str,
    ) -> Result<Self> {
        recipe.bind(&table)?;
        let mut entries = Vec::with_capacity(table.len());
        let (mut row, mut call, mut bytes) = (Row::default(), Call::default(), Vec::new());
        let columns_hash = hash_texts(table.columns.iter().map(String::as_str), &mut bytes);
        let mut first_fault = None;
        for index in 0..table.len() {
            table.read(index, &mut row)?;
            let cells = columns_hash ^ hash_texts(row.cells().map(|cell| cell.text), &mut bytes);
            let nature = match recipe.fill(&row, View::Shown, &mut call) {
                Ok(()) => {
                    bytes.clear();
                    recipe.identify(&call, &mut bytes);
                    bytes.extend(manner.as_bytes());
                    if call.only_reads() { Nature::Shared } else { Nature::Own }
                }
                Err(fault) => {
                    bytes.extend(format!("{fault:#}").as_bytes());
                    first_fault.get_or_insert(fault);
                    Nature::Invalid
                }
            };
            let hash = xxh3_128(&bytes);
            let request = [(hash >> 64) as u64, hash as u64];
            entries.push(Entry { request, cells, host: xxh3_64(call.host().as_bytes()), nature });
        }
        if let Some(fault) = first_fault
            && recipe.urls_are_given()
            && entries.iter().all(|entry| entry.nature == Nature::Invalid)
        {
            bail!("no row is a request (row 1: {fault:#}). To build URLs from names, give --url");
        }
        let select_texts = selects.iter().flat_map(|select| [&*select.name, select.pointer.as_str()]);
        let selects_hash = hash_texts(select_texts, &mut bytes);
        Ok(Self { table, recipe, selects, entries, selects_hash })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The key that the row's line in the results has when it is up to date.
    pub(crate) fn key(&self, index: usize) -> Key {
        let Entry { request, cells, .. } = self.entries[index];
        Key { request, cells, selects: self.selects_hash }
    }

    /// Reads a row and makes its request. The inner error is that row's own fault.
    pub(crate) fn call(&mut self, index: usize, view: View, row: &mut Row) -> io::Result<Result<Call>> {
        self.table.read(index, row)?;
        let mut call = Call::default();
        Ok(self.recipe.fill(row, view, &mut call).map(|()| call))
    }
}

fn hash_texts<'a>(texts: impl Iterator<Item = &'a str>, scratch: &mut Vec<u8>) -> u32 {
    scratch.clear();
    for text in texts {
        scratch.extend(text.as_bytes());
        // No text holds this byte.
        scratch.push(0xff);
    }
    xxh3_64(scratch) as u32
}
