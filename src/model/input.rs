//! The local files that a step is made from.

use std::collections::BTreeSet;
use std::path::PathBuf;

/// An input need not exist: creating it is a change too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    File(PathBuf),
    /// Everything below a directory, such as a chart.
    Tree(PathBuf),
    /// The `.cue` files of a directory.
    CuePackage(PathBuf),
}

pub type Inputs = BTreeSet<Input>;
