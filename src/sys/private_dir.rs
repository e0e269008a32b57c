//! A temporary directory that only the user can enter.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;

/// The path of a Unix socket is limited to about 100 bytes, and ours adds 30 to its parent's.
const MAX_PARENT_LENGTH: usize = 64;

/// `TMPDIR` may be missing or very long, and a container's `/tmp` read-only.
pub fn create() -> Result<TempDir> {
    let parents = [env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
    let mut fitting =
        parents.iter().filter(|dir| dir.is_absolute() && dir.as_os_str().len() <= MAX_PARENT_LENGTH);
    let mut builder = tempfile::Builder::new();
    builder.prefix("yconverge-").permissions(fs::Permissions::from_mode(0o700));
    let dir = fitting.find_map(|parent| builder.tempdir_in(parent).ok());
    dir.context("cannot make a temporary directory; set TMPDIR to a short path that you may write to")
}

/// Files for child processes to read, in a directory that is made on first use.
#[derive(Default)]
pub struct PrivateFiles(Mutex<Option<TempDir>>);

impl PrivateFiles {
    /// A file is written once, as a process may be reading it by the next call.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let mut slot = self.0.lock();
        let dir = slot.take().map_or_else(create, Ok)?;
        let path = slot.insert(dir).path().join(name);
        if !path.exists() {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(path)
    }
}
