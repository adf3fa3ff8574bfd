//! Where a response is written. A file is replaced only by a whole one.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

pub(super) enum Output {
    /// Standard output, a pipe or a device.
    Direct(Box<dyn Write>),
    /// Written under another name, which is deleted on drop.
    File { partial: NamedTempFile, path: PathBuf },
}

impl Output {
    pub(super) fn standard() -> Self {
        Self::Direct(Box::new(io::stdout()))
    }

    pub(super) fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        match path.filter(|path| *path != Path::new("-") && *path != Path::new("/dev/stdout")) {
            Some(path) => Self::create(path).with_context(|| format!("cannot write to {}", path.display())),
            None => Ok(Self::standard()),
        }
    }

    fn create(path: &Path) -> io::Result<Self> {
        let (path, permissions) = match fs::metadata(path) {
            Ok(existing) => {
                // Renaming would replace even a file that the user has protected.
                let writable = File::options().append(true).open(path)?;
                if !existing.is_file() {
                    return Ok(Self::Direct(Box::new(writable)));
                }
                (path.canonicalize()?, Some(existing.permissions()))
            }
            Err(_) if path.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            Err(_) => (std::path::absolute(path)?, None),
        };
        // Made by hand, since a temporary file's own permissions ignore the umask.
        let partial = tempfile::Builder::new()
            .prefix("paceline-")
            .suffix(".part")
            .make_in(path.parent().unwrap_or(&path), |name| File::create_new(name))?;
        if let Some(permissions) = permissions {
            partial.as_file().set_permissions(permissions)?;
        }
        Ok(Self::File { partial, path })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        match self {
            Self::Direct(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
            Self::File { partial, .. } => partial.write_all(bytes),
        }
        .context("cannot write the response")
    }

    pub(super) fn can_restart(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    /// Forgets what has been written to a file.
    pub(super) fn restart(&mut self) -> io::Result<()> {
        let Self::File { partial, .. } = self else { return Err(io::ErrorKind::NotSeekable.into()) };
        partial.as_file().set_len(0).and_then(|()| partial.rewind())
    }

    pub(super) fn finish(self) -> anyhow::Result<()> {
        let Self::File { partial, path } = self else { return Ok(()) };
        partial.persist(&path).map(drop).with_context(|| format!("cannot write to {}", path.display()))
    }
}
