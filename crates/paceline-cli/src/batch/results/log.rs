//! A file of our own lines, which only grows and may have been cut at any byte.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// How every line starts.
pub(super) const SIGNATURE: &[u8] = b"{\"paceline\":";

/// How a file ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct End {
    /// The length of its whole lines. Anything further is the start of a line that was being written.
    whole: u64,
    /// The last line is whole but for its newline.
    lacks_newline: bool,
    /// An editor has left blank lines in it.
    pub(super) has_blanks: bool,
}

pub(super) struct LogReader {
    path: PathBuf,
    file: BufReader<File>,
    position: u64,
    line: Vec<u8>,
}

impl LogReader {
    /// `None` if there is no such file.
    pub(super) fn open(path: &Path) -> Result<Option<Self>> {
        match File::open(path) {
            Ok(file) => Ok(Some(Self::over(file, path))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub(super) fn over(file: File, path: &Path) -> Self {
        Self { path: path.into(), file: BufReader::new(file), position: 0, line: Vec::new() }
    }

    /// Hands each whole line, and its offset, to `visit`. Fails if the file is not ours.
    pub(super) fn scan(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<End> {
        let path = self.path.display().to_string();
        self.seek(0)?;
        let mut end = End::default();
        for number in 1_u64.. {
            // A stranger's file may be one endless line, so the rest is read only after the start is known.
            self.line.clear();
            self.position +=
                self.file.by_ref().take(SIGNATURE.len() as u64).read_until(b'\n', &mut self.line)? as u64;
            if self.line == SIGNATURE {
                self.position += self.file.read_until(b'\n', &mut self.line)? as u64;
            } else if self.line.ends_with(b"\n") && self.line.trim_ascii().is_empty() {
                (end.whole, end.has_blanks) = (self.position, true);
                continue;
            } else if SIGNATURE.starts_with(&self.line) || (number > 1 && self.only_zeros_remain()?) {
                break;
            }
            ensure!(
                self.line.starts_with(SIGNATURE),
                "{path} holds something other than Paceline's results (line {number}), so it is left as it is: \
                 name another --output, or move it"
            );
            end.lacks_newline = !self.line.ends_with(b"\n");
            if end.lacks_newline && serde_json::from_slice::<serde::de::IgnoredAny>(&self.line).is_err() {
                end.lacks_newline = false;
                break;
            }
            visit(end.whole, &self.line).with_context(|| format!("cannot use line {number} of {path}"))?;
            end.whole = self.position;
        }
        Ok(end)
    }

    /// A power cut can leave a file's last blocks unwritten.
    fn only_zeros_remain(&mut self) -> io::Result<bool> {
        let mut zeros = self.line.iter().all(|&byte| byte == 0);
        while zeros && let block @ [_, ..] = self.file.fill_buf()? {
            let length = block.len();
            zeros = block.iter().all(|&byte| byte == 0);
            self.file.consume(length);
            self.position += length as u64;
        }
        Ok(zeros)
    }

    /// The line that starts at `offset`, without its ending.
    pub(super) fn line_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        self.seek(offset)?;
        self.line.clear();
        self.position += self.file.read_until(b'\n', &mut self.line)? as u64;
        Ok(self.line.trim_ascii_end())
    }

    fn seek(&mut self, offset: u64) -> io::Result<()> {
        self.file.seek_relative(offset as i64 - self.position as i64)?;
        self.position = offset;
        Ok(())
    }
}

/// Collects lines and writes them in groups.
pub(super) struct LogWriter {
    path: PathBuf,
    file: File,
    written: u64,
    /// Whole lines that are not yet in the file.
    pub(super) pending: Vec<u8>,
}

impl LogWriter {
    /// Goes on from the `end` that a scan found, creating the file if need be.
    pub(super) fn resume(path: &Path, end: End) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| cannot_write(path))?;
        Self::over(file, path, end)
    }

    pub(super) fn over(file: File, path: &Path, end: End) -> Result<Self> {
        let mut writer = Self { path: path.into(), file, written: 0, pending: Vec::new() };
        writer.cut_to(end.whole)?;
        if end.lacks_newline {
            writer.pending.push(b'\n');
            writer.flush()?;
        }
        Ok(writer)
    }

    /// Where the next line will start.
    pub(super) fn offset(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    /// How much of it is in the file.
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn end(&self) -> End {
        End { whole: self.written, ..End::default() }
    }

    pub(super) fn push(&mut self, line: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(line.trim_ascii_end());
        self.pending.push(b'\n');
        self.flush_if_full()
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        if self.pending.len() >= 1 << 16 { self.flush() } else { Ok(()) }
    }

    /// If it fails, as on a full disk, the file keeps the whole lines that fitted and the rest are dropped.
    pub(super) fn flush(&mut self) -> Result<()> {
        if let Err(error) = self.file.write_all(&self.pending) {
            let fitted =
                self.file.stream_position().map_or(0, |end| end.saturating_sub(self.written) as usize);
            let whole = memchr::memrchr(b'\n', &self.pending[..fitted.min(self.pending.len())])
                .map_or(0, |at| at + 1);
            // Failing that, the next run cuts the torn line off.
            let _ = self.cut_to(self.written + whole as u64);
            return Err(error).with_context(|| cannot_write(&self.path));
        }
        self.written = self.offset();
        self.pending.clear();
        Ok(())
    }

    /// Flushes, and waits until the disk has it.
    pub(super) fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.file.sync_data().with_context(|| cannot_write(&self.path))
    }

    pub(super) fn cut_to(&mut self, length: u64) -> Result<()> {
        self.pending.clear();
        self.written = length;
        let mut cut = || {
            // Cutting nothing would still change the file's date.
            if self.file.metadata()?.len() != length {
                self.file.set_len(length)?;
            }
            self.file.seek(io::SeekFrom::Start(length))
        };
        cut().map(drop).with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Has `write` fill `draft`, then puts that in `target`'s place, so that a kill leaves the old or the new.
pub(crate) fn replace<T>(target: &Path, draft: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let attempt = || -> Result<T> {
        let file = File::create(draft)?;
        if let Ok(old) = fs::metadata(target) {
            file.set_permissions(old.permissions())?;
        }
        let value = write(draft)?;
        file.sync_data()?;
        drop(file);
        fs::rename(draft, target)?;
        Ok(value)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(draft))).with_context(|| cannot_write(target))
}
