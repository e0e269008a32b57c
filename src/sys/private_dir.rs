//! A temporary directory that only the user can enter.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::TempDir;

/// The path of a Unix socket is limited to about 100 bytes, and ours adds 30 to its parent's.
const MAX_PARENT_LENGTH: usize = 64;

pub fn create() -> Result<TempDir> {
    candidates()
        .next()
        .context("cannot make a temporary directory; set TMPDIR to a short path that you may write to")
}

/// Makes one directory after another, as `TMPDIR` may be missing or very long, and a container's `/tmp` read-only.
pub fn candidates() -> impl Iterator<Item = TempDir> {
    let parents = [env::temp_dir(), "/tmp".into(), "/dev/shm".into()].into_iter().chain(env::home_dir());
    let fitting = parents.filter(|dir| dir.is_absolute() && dir.as_os_str().len() <= MAX_PARENT_LENGTH);
    let only_user = || fs::Permissions::from_mode(0o700);
    fitting.flat_map(move |parent| {
        tempfile::Builder::new().prefix("yconverge-").permissions(only_user()).tempdir_in(parent)
    })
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
