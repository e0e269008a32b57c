//! The contents of input files at one moment, to tell later whether any has changed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::files;
use crate::model::input::{Input, Inputs, WILDCARDS};

/// A digest for each input. Contents count and times do not, so rewriting a file is no change.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub BTreeMap<Input, [u8; 32]>);

impl Snapshot {
    pub fn of<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Self {
        Self(inputs.into_iter().map(|input| (input.clone(), digest(input))).collect())
    }

    /// The same inputs as they are now.
    pub fn refreshed(&self) -> Self {
        Self::of(self.0.keys())
    }

    pub fn is_outdated(&self) -> bool {
        self.refreshed() != *self
    }

    pub fn part(&self, inputs: &Inputs) -> Self {
        Self(inputs.iter().filter_map(|input| Some((input.clone(), *self.0.get(input)?))).collect())
    }
}

fn digest(input: &Input) -> [u8; 32] {
    let is_cue = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "cue");
    let (mut pending, enters_dirs) = match input {
        Input::File(path) => (vec![path.clone()], false),
        Input::Tree(dir) => (vec![dir.clone()], true),
        Input::Glob(glob) => (Vec::from_iter(files::expand(glob)), !glob.pattern.contains(WILDCARDS)),
        Input::CuePackage(dir) => (entries(dir).into_iter().filter(is_cue).collect(), false),
    };
    let (mut hasher, mut entered) = (Sha256::new(), HashSet::new());
    while let Some(path) = pending.pop() {
        // The real path counts too, since a symlink can be pointed elsewhere.
        let real = path.canonicalize().ok();
        hasher.update(format!("{:?}", (&path, &real)));
        if path.is_file() {
            hasher.update(format!("{:?}", std::fs::read(path).ok().map(Sha256::digest)));
        } else if enters_dirs && entered.insert(real) {
            pending.extend(entries(&path));
        }
    }
    hasher.finalize().into()
}

/// Without the swap and backup files of editors.
fn entries(dir: &Path) -> Vec<PathBuf> {
    let is_scratch =
        |name: &str| name.ends_with('~') || name.starts_with(['.', '#']) && name != ".helmignore";
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.filter(|e| !is_scratch(&e.file_name().to_string_lossy())).map(|e| e.path()).collect();
    paths.sort();
    paths
}
