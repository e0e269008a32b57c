//! A step of the plan: one directory, with everything that it inherits from its bases.

use std::collections::HashSet;
use std::path::PathBuf;

use super::check::{Action, Check};
use super::format::text;
use super::input::Inputs;
use super::inventory::InventoryName;

#[derive(Debug, Default)]
pub struct Step {
    /// Absolute, with symlinks resolved.
    pub dir: PathBuf,
    /// Positions of earlier steps in the plan.
    pub depends_on: Vec<usize>,
    /// A step may have only actions or checks.
    pub has_kustomization: bool,
    pub has_remote_resource: bool,
    pub actions: Vec<DeclaredAction>,
    pub checks: Vec<DeclaredCheck>,
    pub inventory: Option<InventoryName>,
    pub inputs: Inputs,
}

impl Step {
    pub fn inventory_namespace(&self) -> Option<&str> {
        self.inventory.as_ref().map(|inventory| inventory.namespace.as_str())
    }

    pub fn name(&self) -> String {
        text::shown(&self.dir)
    }
}

#[derive(Clone, Debug)]
pub struct DeclaredCheck {
    pub check: Check,
    pub file: PathBuf,
    pub placement: Placement,
}

#[derive(Clone, Debug)]
pub struct DeclaredAction {
    pub action: Action,
    pub file: PathBuf,
    pub placement: Placement,
}

/// What a step's kustomizations do to the objects of one of its directories.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The directory's own kustomization.
    pub own: Transform,
    /// All the kustomizations around it.
    pub outer: Transform,
}

impl Placement {
    pub fn namespace(&self) -> Option<&str> {
        self.outer.namespace.as_deref().or(self.own.namespace.as_deref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transform {
    pub prefix: String,
    pub suffix: String,
    pub namespace: Option<String>,
}

impl Transform {
    pub fn rename(&self, name: &str) -> String {
        format!("{}{name}{}", self.prefix, self.suffix)
    }

    /// Adds a transform that runs after this one.
    pub fn wrap(&mut self, outer: &Transform) {
        self.prefix.insert_str(0, &outer.prefix);
        self.suffix.push_str(&outer.suffix);
        self.namespace = outer.namespace.clone().or(self.namespace.take());
    }
}

/// A directory that may become a step, before the order is known.
#[derive(Debug)]
pub struct Node {
    pub dir: PathBuf,
    /// The other directories of its kustomization tree.
    pub bases: HashSet<PathBuf>,
    /// As declared, the bases' first.
    pub depends_on: Vec<PathBuf>,
}
