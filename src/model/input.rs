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
}

impl Input {
    pub fn path(&self) -> &Path {
        let (Input::File(path) | Input::Tree(path) | Input::CuePackage(path)) = self;
        path
    }
}

pub type Inputs = BTreeSet<Input>;
