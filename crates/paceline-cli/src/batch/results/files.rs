//! The files that belong to one `--output`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) output: PathBuf,
    /// The JSON lines that say what is done: the output itself, unless that is a spreadsheet.
    pub(crate) results: PathBuf,
    /// Requests in flight that must not be repeated. It is also the lock.
    pub(super) journal: PathBuf,
    /// Answers that no row asks for at present.
    pub(crate) spare: PathBuf,
    /// A file's next version, while it is being written.
    pub(crate) draft: PathBuf,
}

impl Files {
    pub(crate) fn new(output: &Path, is_spreadsheet: bool) -> Result<Self> {
        ensure!(
            output != "-" && fs::metadata(output).map_or(true, |found| found.is_file()),
            "--output must be an ordinary file, since it records what is done: {} is not",
            output.display()
        );
        // Two names for one file must share one lock, and replacing the file must not replace a link to it.
        let output = if output.is_symlink() { fs::canonicalize(output)? } else { output.to_owned() };
        let beside = |suffix| output.with_added_extension(suffix);
        Ok(Self {
            results: if is_spreadsheet { beside("paceline-results") } else { output.clone() },
            journal: beside("paceline"),
            spare: beside("paceline-spare"),
            draft: beside("paceline-draft"),
            output,
        })
    }
}
