//! Asks git which commit a directory has checked out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::cancel::Cancel;
use super::process::{self, Limit, Process};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Checkout {
    /// `None` outside a checkout, and before its first commit.
    pub commit: Option<String>,
    /// A file is changed or untracked.
    pub is_dirty: bool,
}

/// Each checkout is asked about once, however many steps it has.
#[derive(Default)]
pub struct Checkouts(Mutex<HashMap<PathBuf, Result<Checkout, String>>>);

impl Checkouts {
    /// The checkout that a directory is in. `is_ignored` picks the untracked files and directories that do not count.
    pub fn containing(&self, dir: &Path, is_ignored: impl FnMut(&Path) -> bool) -> Result<Checkout, String> {
        let root = dir.ancestors().find(|above| above.is_absolute() && above.join(".git").exists());
        let Some(root) = root else { return Ok(Checkout::default()) };
        let ask = || status(root, is_ignored).map_err(|error| format!("{error:#}"));
        self.0.lock().entry(root.into()).or_insert_with(ask).clone()
    }
}

fn status(root: &Path, mut is_ignored: impl FnMut(&Path) -> bool) -> Result<Checkout> {
    let args =
        ["--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "-z"];
    let git = Process::new(
        &process::find("git", "install it")?,
        args.map(Into::into).into(),
        Limit::Total(TIMEOUT),
    );
    // A run that has been interrupted still records its commit.
    let finished = git.dir(root).capture("", &Cancel::default())?;
    ensure!(finished.status.is_success(), "git failed ({}): {}", finished.status, finished.stderr.trim());
    let commit = finished.stdout.split('\0').find_map(|line| line.strip_prefix("# branch.oid "));
    let commit = commit.filter(|commit| *commit != "(initial)").map(String::from);
    let mut changes = finished.stdout.split_terminator('\0').filter(|line| !line.starts_with('#'));
    let is_dirty = commit.is_some()
        && changes.any(|line| line.strip_prefix("? ").is_none_or(|file| !is_ignored(&root.join(file))));
    Ok(Checkout { commit, is_dirty })
}
