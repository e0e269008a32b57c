//! Makes another context the current one for a command, with no change to the user's kubeconfig.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::model::format::yaml;
use crate::model::k8s::json::{self, Json};
use crate::tool::private_dir;

/// A kubeconfig that has only `current-context`, to stand first in `KUBECONFIG`.
pub struct Overlay {
    dir: TempDir,
    /// Where a tool would have stored new credentials, had the overlay not been first.
    users_file: PathBuf,
}

fn read(path: &Path) -> Result<Value> {
    yaml::parse_one(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))
}

impl Overlay {
    /// `None` if `context` is the current one of `files` already.
    pub fn new(context: &str, files: &[PathBuf]) -> Result<Option<Self>> {
        let mut currents =
            files.iter().flat_map(|file| read(file)).map(|config| config.text("/current-context").to_owned());
        let is_current = currents.find(|name| !name.is_empty()).is_some_and(|name| name == context);
        let (false, Some(users_file)) = (is_current, files.iter().find(|file| file.is_file())) else {
            return Ok(None);
        };
        let overlay = Self { dir: private_dir::create()?, users_file: users_file.clone() };
        fs::write(
            overlay.path(),
            json!({"apiVersion": "v1", "kind": "Config", "current-context": context}).to_string(),
        )?;
        Ok(Some(overlay))
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// Tools such as kind write to the first file. What a command has added there is the user's to keep.
    pub fn hand_over_new_entries(&self) -> Result<()> {
        const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
        let added = read(&self.path()).unwrap_or_default();
        if LISTS.iter().all(|list| added[list].list("").is_empty()) {
            return Ok(());
        }
        let hand_over = || -> Result<()> {
            let mut config = read(&self.users_file)?;
            for list in LISTS {
                let new = added[list].list("");
                let kept = config[list]
                    .list("")
                    .iter()
                    .filter(|old| new.iter().all(|entry| entry["name"] != old["name"]));
                let entries = kept.chain(new).cloned().collect();
                json::set(&mut config, &[list], entries);
            }
            Ok(fs::write(&self.users_file, format!("{config:#}\n"))?)
        };
        hand_over().with_context(|| {
            format!("cannot store the command's new kubeconfig entries in {}", self.users_file.display())
        })
    }
}
