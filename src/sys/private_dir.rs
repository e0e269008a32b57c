//! A temporary directory that only the user can enter.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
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

/// Removes the directory `$1` when our end of the pipe on its stdin closes, however that comes about.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; exec rm -rf "$1""#;

/// A private directory for credentials, which goes even if this process gets SIGKILL.
pub struct SecretDir {
    dir: TempDir,
    janitor: Child,
}

impl SecretDir {
    pub fn create() -> Result<Self> {
        let (dir, mut shell) = (create()?, Command::new("/bin/sh"));
        // In a process group of its own, it also outlives a signal to ours.
        shell.args(["-c", JANITOR, "sh"]).arg(dir.path()).process_group(0);
        let janitor = super::process::exclusively(|| {
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        })?;
        Ok(Self { dir, janitor })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for SecretDir {
    fn drop(&mut self) {
        let _closes_its_stdin = self.janitor.wait();
    }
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
