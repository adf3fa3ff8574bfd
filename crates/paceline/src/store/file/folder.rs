//! The folder that holds a machine's budgets: private to the user, and on a local disk.

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Path, PathBuf};

use crate::store::StoreError;

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    /// Others can write beside the parent, so it could be theirs.
    in_public: bool,
}

impl Folder {
    /// The folder inside `state_dir`, or the first usable default.
    pub(super) fn find(state_dir: Option<&Path>) -> Result<Self, StoreError> {
        match state_dir {
            Some(chosen) => Self::first_usable([std::path::absolute(chosen).unwrap_or(chosen.into())], false),
            None => Self::first_usable(defaults(), true),
        }
    }

    pub(super) fn first_usable(
        parents: impl IntoIterator<Item = PathBuf>,
        in_public: bool,
    ) -> Result<Self, StoreError> {
        let mut faults = String::new();
        for parent in parents {
            let folder = Self { path: parent.join("budgets"), in_public };
            match folder.secure().and_then(|()| check_local(&folder.path)) {
                Ok(()) => return Ok(folder),
                Err(error) => faults += &format!(" in {} ({error})", parent.display()),
            }
        }
        Err(StoreError::Unusable(format!(
            "cannot keep shared budgets{faults}; set PACELINE_STATE_DIR to a private folder on a local disk, \
             or share to \"process\""
        )))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder if it is missing, and fails unless it is the user's own. A temporary folder can be
    /// cleaned out and its name taken at any time, so this comes before each file is opened.
    pub(super) fn secure(&self) -> io::Result<()> {
        let parent = self.path.parent().filter(|_| self.in_public);
        parent.into_iter().chain([&*self.path]).try_for_each(|path| {
            let found = fs::symlink_metadata(path).or_else(|_| {
                let mut builder = DirBuilder::new();
                #[cfg(unix)]
                std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
                builder.recursive(true).create(path)?;
                fs::symlink_metadata(path)
            })?;
            if !found.is_dir() {
                return Err(io::Error::other(format!("{} is a link or a file", path.display())));
            }
            #[cfg(unix)]
            check_private(path, &found)?;
            Ok(())
        })
    }
}

/// None depends on the environment, so a login shell and cron agree. The first outlives a reboot; the
/// others are for containers with a read-only root.
#[cfg(unix)]
fn defaults() -> impl Iterator<Item = PathBuf> {
    let name = format!("paceline-{}", rustix::process::geteuid().as_raw());
    let places = ["/var/tmp", "/tmp", "/dev/shm"].into_iter().map(Path::new);
    places.filter(|place| place.is_dir()).map(move |place| place.join(&name))
}

#[cfg(not(unix))]
fn defaults() -> [PathBuf; 1] {
    [std::env::var_os("LOCALAPPDATA").map_or_else(std::env::temp_dir, PathBuf::from).join("paceline")]
}

#[cfg(unix)]
fn check_private(path: &Path, found: &fs::Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    if found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} belongs to another user", path.display())));
    }
    // Kubernetes opens a volume's folders to the group each time that it mounts it.
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Two machines that map one file do not see each other's locks.
fn check_local(path: &Path) -> io::Result<()> {
    if is_remote(path)? { Err(io::Error::other("it is on a network file system")) } else { Ok(()) }
}

#[cfg(target_os = "linux")]
fn is_remote(path: &Path) -> io::Result<bool> {
    // NFS, SMB, CIFS, SMB2, two kinds of AFS, Ceph, Coda, Lustre, GPFS and BeeGFS.
    const NETWORKED: [u32; 11] = [
        0x6969, 0x517b, 0xff534d42, 0xfe534d42, 0x5346414f, 0x6b414653, 0x00c36400, 0x73757245, 0x0bd00bd0,
        0x47504653, 0x19830326,
    ];
    Ok(NETWORKED.contains(&(rustix::fs::statfs(path)?.f_type as u32)))
}

#[cfg(target_os = "macos")]
fn is_remote(path: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(path)?.f_flags & libc::MNT_LOCAL as u32 == 0)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn is_remote(path: &Path) -> io::Result<bool> {
    Ok(fs::canonicalize(path)?.to_string_lossy().starts_with(r"\\?\UNC\"))
}
