//! A private copy of the kubeconfig for a user's command: one file, whose current context is the run's.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempPath};

use super::Kubectl;
use crate::k8s::json::Json;
use crate::sys::cancel::TICK;
use crate::sys::files;
use crate::sys::private_dir::SecretDir;
use crate::yaml;

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const STALE_LOCK: Duration = Duration::from_secs(2);
const CURRENT: &str = "current-context";
/// The fields of an entry that may be relative to its file. So may a `command` that has a slash.
const PATHS: [&str; 4] =
    ["/cluster/certificate-authority", "/user/client-certificate", "/user/client-key", "/user/tokenFile"];

/// A private copy of the user's files, merged as kubectl merges them.
pub struct Overlay<'a> {
    kubectl: &'a Kubectl,
    dir: SecretDir,
    /// The user's files, each with what it held.
    sources: Vec<(PathBuf, Value)>,
    copy: Value,
    /// Whether the copy has another current context than the user's files.
    is_switched: bool,
}

impl<'a> Overlay<'a> {
    /// A command that `may_write` gets no copy of a single file that will do as it is.
    pub fn new(
        kubectl: &'a Kubectl,
        context: Option<&str>,
        files: &[PathBuf],
        may_write: bool,
    ) -> Result<Option<Self>> {
        let read = |file: PathBuf| {
            let text =
                if file.exists() { files::read(&file, files::MAX_SOURCE_BYTES)? } else { String::new() };
            Ok((file.clone(), files::parse(&file, &text, yaml::parse_like_kubectl)?))
        };
        let mut sources: Vec<_> = files.iter().flat_map(path::absolute).map(read).collect::<Result<_>>()?;
        let current =
            sources.iter().map(|(_, config)| config.text("/current-context")).find(|name| !name.is_empty());
        let is_switched = context.is_some_and(|name| current != Some(name));
        if files.is_empty() || files.len() == 1 && !is_switched && may_write {
            return Ok(None);
        }
        let mut copy = json!({"apiVersion": "v1", "kind": "Config", CURRENT: context.or(current)});
        for (file, config) in &sources {
            for list in LISTS {
                let new = config[list].list("").iter().filter(|entry| !has_name(&copy[list], entry));
                let new = new.map(|entry| with_absolute_paths(entry.clone(), file));
                copy[list] = copy[list].list("").iter().cloned().chain(new).collect();
            }
        }
        // As for kubectl, what is new goes to the first file that exists.
        sources.sort_by_key(|(file, _)| !file.exists());
        let overlay = Self { kubectl, dir: SecretDir::create()?, sources, copy, is_switched };
        // An `unless` may ask whether there is a kubeconfig yet.
        if may_write || files.iter().any(|file| file.exists()) {
            fs::write(overlay.path(), overlay.copy.to_string())?;
        }
        Ok(Some(overlay))
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// What a command such as kind has added or changed in the copy is the user's to keep.
    pub fn hand_over_changes(&self) -> Result<()> {
        let text = fs::read_to_string(self.path()).unwrap_or_default();
        if serde_json::from_str(&text).is_ok_and(|config: Value| config == self.copy) {
            return Ok(());
        }
        // kubectl spells both files alike, so that only what the command has changed differs.
        let view = |file: &Path| {
            anyhow::Ok(serde_json::from_str::<Value>(&self.kubectl.view_config(&[file], "json")?)?)
        };
        let unedited = self.dir.path().join("unedited");
        fs::write(&unedited, self.copy.to_string())?;
        let (copy, edited) = (view(&unedited)?, view(&self.path())?);
        let mut changes = vec![json!({}); self.sources.len()];
        for list in LISTS {
            for entry in edited[list].list("").iter().filter(|entry| !copy[list].list("").contains(entry)) {
                let home = self.sources.iter().position(|(_, config)| has_name(&config[list], entry));
                let entries = &mut changes[home.unwrap_or(0)][list];
                *entries = entries.list("").iter().chain([entry]).cloned().collect();
            }
        }
        if !self.is_switched && edited[CURRENT] != copy[CURRENT] && edited[CURRENT] != "" {
            changes[0][CURRENT] = edited[CURRENT].clone();
        }
        for ((file, _), change) in self.sources.iter().zip(changes).filter(|(_, change)| *change != json!({}))
        {
            self.merge_into(file, &change).with_context(|| {
                format!("cannot store the command's kubeconfig entries in {}", file.display())
            })?;
        }
        Ok(())
    }

    /// Stores the changes in a kubeconfig. kubectl merges and formats the file, under the lock that its own writes
    /// take. `kubectl config set` would show credentials in the list of processes.
    fn merge_into(&self, file: &Path, change: &Value) -> Result<()> {
        let _removed_at_the_end = lock(file)?;
        let change_file = self.dir.path().join("change");
        fs::write(&change_file, change.to_string())?;
        let merged = self.kubectl.view_config(&[&change_file, file], "yaml")?;
        let target = file.canonicalize().unwrap_or_else(|_| file.into());
        let mut new = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        new.write_all(merged.as_bytes())?;
        if let Ok(old) = target.metadata() {
            new.as_file().set_permissions(old.permissions())?;
        }
        Ok(new.persist(target).map(drop)?)
    }
}

/// Takes kubectl's lock on a kubeconfig. kubectl holds the lock for a moment. One that lasts was left by a crash, and
/// is no reason to lose the only copy of new credentials, so there is then none to remove.
fn lock(file: &Path) -> Result<Option<TempPath>> {
    let (lock, began) = (file.with_added_extension("lock"), Instant::now());
    while began.elapsed() < STALE_LOCK {
        match File::create_new(&lock) {
            Ok(_) => return Ok(Some(TempPath::try_from_path(lock)?)),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => std::thread::sleep(TICK),
            Err(error) => return Err(error).with_context(|| format!("cannot create {}", lock.display())),
        }
    }
    Ok(None)
}

fn has_name(list: &Value, entry: &Value) -> bool {
    list.list("").iter().any(|other| other["name"] == entry["name"])
}

fn with_absolute_paths(mut entry: Value, file: &Path) -> Value {
    let command = Some("/user/exec/command").filter(|pointer| entry.text(pointer).contains('/'));
    for pointer in PATHS.into_iter().chain(command) {
        if let Some(Value::String(path)) = entry.pointer_mut(pointer) {
            *path = file.parent().unwrap_or(file).join(&path).display().to_string();
        }
    }
    entry
}
