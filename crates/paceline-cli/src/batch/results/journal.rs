//! What a run must remember besides its results, and the lock that keeps two runs apart.
//!
//! Just before a POST is written to the wire, the line that it should have if the run dies goes in here.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use same_file::Handle;
use serde::{Deserialize, Serialize};

use super::Files;
use super::line::{Head, VERSION};
use super::log::{End, LogReader, LogWriter};

#[derive(Default, Serialize, Deserialize)]
struct Note {
    paceline: u32,
    /// This is a line of results, for a request that is being sent.
    #[serde(skip_serializing)]
    row: Option<usize>,
    /// The server turned this row's request away without carrying it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<usize>,
    /// The hash of a spreadsheet that we wrote, and may therefore replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    sheet: Option<u64>,
}

/// What a journal holds.
#[derive(Default)]
struct Notes {
    sheets: Vec<u64>,
    sheets_end: u64,
    /// By row, the offset of each request's line.
    in_flight: BTreeMap<usize, u64>,
    end: End,
}

impl Notes {
    fn read(reader: &mut LogReader) -> Result<Self> {
        let mut notes = Self::default();
        notes.end = reader.scan(|offset, line| {
            let note: Note = serde_json::from_slice(line)?;
            anyhow::ensure!(note.paceline == VERSION, "another version of Paceline wrote it");
            if let Some(sheet) = note.sheet {
                notes.sheets.push(sheet);
                notes.sheets_end = offset + line.trim_ascii_end().len() as u64 + 1;
            }
            notes.in_flight.extend(note.row.map(|row| (row, offset)));
            note.refused.and_then(|row| notes.in_flight.remove(&row));
            Ok(())
        })?;
        Ok(notes)
    }
}

/// By row, the requests that were noted as being sent. It takes no lock and writes nothing.
pub(super) fn noted_requests(files: &Files) -> Result<BTreeMap<usize, Head>> {
    let Some(mut reader) = LogReader::open(&files.journal)? else { return Ok(BTreeMap::new()) };
    let in_flight = Notes::read(&mut reader)?.in_flight;
    in_flight.into_iter().map(|(row, offset)| Ok((row, Head::parse(reader.line_at(offset)?)?))).collect()
}

pub(crate) struct Journal {
    path: PathBuf,
    log: LogWriter,
    sheets: Vec<u64>,
    /// The notes on sheets come first, and end here.
    sheets_end: u64,
    _lock: File,
}

impl Journal {
    /// Takes the lock, and adds to the results any request that the last run left in flight.
    pub(crate) fn open(files: &Files) -> Result<Self> {
        let (path, lock) = (files.journal.clone(), lock(files)?);
        let mut reader = LogReader::over(lock.try_clone()?, &path);
        let Notes { sheets, sheets_end, mut in_flight, end } = Notes::read(&mut reader)?;
        // With no results, the user has deleted them to start afresh.
        if !in_flight.is_empty()
            && let Some(mut results) = LogReader::open(&files.results)?
        {
            let end =
                results.scan(|_, line| Head::parse(line).map(|head| _ = in_flight.remove(&head.row)))?;
            let mut results = LogWriter::resume(&files.results, end)?;
            for offset in in_flight.into_values() {
                results.push(reader.line_at(offset)?)?;
            }
            results.sync()?;
        }
        let log = LogWriter::over(lock.try_clone()?, &path, end)?;
        let mut journal = Self { path, log, sheets, sheets_end, _lock: lock };
        journal.settle()?;
        Ok(journal)
    }

    /// `line` is what the results should say of the request if nothing more is heard of it.
    pub(crate) fn sending(&mut self, line: &[u8]) -> Result<()> {
        self.log.push(line)?;
        self.log.flush()
    }

    /// The request for the row at `index` was not carried out, so a later run may send it.
    pub(crate) fn refused(&mut self, index: usize) -> Result<()> {
        self.note(Note { refused: Some(index + 1), ..Note::default() })
    }

    /// Forgets the requests, each of which is now in the results or was refused.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.log.cut_to(self.sheets_end)
    }

    pub(crate) fn wrote_sheet(&self, hash: u64) -> bool {
        self.sheets.contains(&hash)
    }

    /// Only after [`Self::settle`].
    pub(crate) fn add_sheet(&mut self, hash: u64) -> Result<()> {
        if !self.wrote_sheet(hash) {
            self.note(Note { sheet: Some(hash), ..Note::default() })?;
            self.sheets.push(hash);
            self.sheets_end = self.log.offset();
        }
        Ok(())
    }

    fn note(&mut self, note: Note) -> Result<()> {
        self.sending(&serde_json::to_vec(&Note { paceline: VERSION, ..note })?)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if self.log.offset() == 0 {
            // An empty one that stays behind does no harm.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn lock(files: &Files) -> Result<File> {
    let cannot = || format!("cannot write {}", files.output.display());
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&files.journal);
        let file = file.with_context(cannot)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another run is writing {}: wait for it to end, or name another --output",
                files.output.display()
            ),
            locked => locked.with_context(cannot)?,
        }
        // The run that held the lock may have removed the file after we opened it.
        if Handle::from_path(&files.journal).ok() == Some(Handle::from_file(file.try_clone()?)?) {
            return Ok(file);
        }
    }
}
