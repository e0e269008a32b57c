//! The contents of input files at one moment, to tell later whether any has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::discover::files;
use crate::model::input::{Input, Inputs, WILDCARDS};

/// Bounds the walk of a tree that has a symlink to itself.
const MAX_DEPTH: usize = 16;

/// A digest for each input. Contents count and times do not, so rewriting a file is no change.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(pub BTreeMap<Input, [u8; 32]>);

impl Snapshot {
    pub fn of<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> Self {
        Self(inputs.into_iter().map(|input| (input.clone(), digest(input))).collect())
    }

    /// The same inputs as they are now.
    pub fn again(&self) -> Self {
        Self::of(self.0.keys())
    }

    pub fn is_outdated(&self) -> bool {
        self.again() != *self
    }

    pub fn part(&self, inputs: &Inputs) -> Self {
        Self(inputs.iter().filter_map(|input| Some((input.clone(), *self.0.get(input)?))).collect())
    }
}

fn digest(input: &Input) -> [u8; 32] {
    let mut hasher = Sha256::new();
    match input {
        Input::File(path) => add(path, 0, &mut hasher),
        Input::Tree(dir) => add(dir, MAX_DEPTH, &mut hasher),
        Input::Glob(glob) => {
            for path in files::expand(glob) {
                add(&path, if glob.pattern.contains(WILDCARDS) { 0 } else { MAX_DEPTH }, &mut hasher);
            }
        }
        Input::CuePackage(dir) => {
            let is_cue = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "cue");
            for file in entries(dir).iter().filter(is_cue) {
                add(file, 0, &mut hasher);
            }
        }
    }
    hasher.finalize().into()
}

fn add(path: &Path, depth: usize, hasher: &mut Sha256) {
    // The real path counts too, since a symlink can be pointed elsewhere.
    hasher.update(format!("{:?}", (path, path.canonicalize().ok())));
    if path.is_file() {
        hasher.update(format!("{:?}", std::fs::read(path).ok().map(Sha256::digest)));
    } else if depth > 0 {
        for entry in entries(path) {
            add(&entry, depth - 1, hasher);
        }
    }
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
