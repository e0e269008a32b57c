//! The local files that a step is made from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// An input need not exist: creating it is a change too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    File(PathBuf),
    /// Everything below a directory, such as a chart.
    Tree(PathBuf),
    /// The `.cue` files of a directory.
    CuePackage(PathBuf),
    Glob(Glob),
}

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A pattern such as `src/**/*.yaml`, below a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glob {
    /// Goes as far as the pattern has no wildcard.
    pub dir: PathBuf,
    pub pattern: String,
}

impl Glob {
    pub fn new(dir: &Path, pattern: &str) -> Self {
        let wildcard = pattern.find(WILDCARDS).unwrap_or(pattern.len());
        let (fixed, pattern) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        // On its own, `**` matches only directories.
        let pattern = if pattern.ends_with("**") { format!("{pattern}/*") } else { pattern.into() };
        Self { dir: dir.join(fixed).components().collect(), pattern }
    }
}

/// Where plain manifests come from.
#[derive(Clone, Debug)]
pub enum ManifestSource {
    File(PathBuf),
    /// With the settings file that has the patterns, if one does.
    Globs(Vec<Glob>, Option<PathBuf>),
    Stdin(std::sync::Arc<[u8]>),
}

impl Input {
    pub fn path(&self) -> &Path {
        let (Input::File(path)
        | Input::Tree(path)
        | Input::CuePackage(path)
        | Input::Glob(Glob { dir: path, .. })) = self;
        path
    }

    /// Whether it reaches into the directories below its path.
    pub fn is_recursive(&self) -> bool {
        matches!(self, Input::Tree(_)) || matches!(self, Input::Glob(glob) if glob.pattern.contains('/'))
    }
}

pub type Inputs = BTreeSet<Input>;
