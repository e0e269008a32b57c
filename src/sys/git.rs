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
    pub fn containing(&self, dir: &Path) -> Result<Checkout, String> {
        let root = dir.ancestors().find(|above| above.is_absolute() && above.join(".git").exists());
        let Some(root) = root else { return Ok(Checkout::default()) };
        let ask = || status(root).map_err(|error| format!("{error:#}"));
        self.0.lock().entry(root.into()).or_insert_with(ask).clone()
    }
}

fn status(root: &Path) -> Result<Checkout> {
    let args = ["--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=normal"];
    let git = Process::new(
        &process::find("git", "install it")?,
        args.map(Into::into).into(),
        Limit::Total(TIMEOUT),
    );
    // A run that has been interrupted still records its commit.
    let finished = git.dir(root).capture("", &Cancel::default())?;
    ensure!(finished.status.is_success(), "git failed ({}): {}", finished.status, finished.stderr.trim());
    let commit = finished.stdout.lines().find_map(|line| line.strip_prefix("# branch.oid "));
    let commit = commit.filter(|commit| *commit != "(initial)").map(String::from);
    let is_dirty = commit.is_some() && finished.stdout.lines().any(|line| !line.starts_with('#'));
    Ok(Checkout { commit, is_dirty })
}
