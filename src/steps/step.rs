//! A step of the plan: one directory, with everything that it inherits from its bases.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::input::{Input, Inputs, ManifestSource};
use crate::check::definition::{Action, Check};
use crate::inventory::format::InventoryName;
use crate::text;

#[derive(Debug, Default)]
pub struct Step {
    /// Its position in the plan.
    pub index: usize,
    /// Absolute, with symlinks resolved.
    pub dir: PathBuf,
    /// It was asked for, and is not only a dependency.
    pub is_target: bool,
    pub contexts: Vec<ContextList>,
    /// Positions of earlier steps in the plan.
    pub depends_on: Vec<usize>,
    pub has_kustomization: bool,
    /// In place of a kustomization. A step may have neither.
    pub manifests: Vec<ManifestSource>,
    /// The names under `variables`, base first.
    pub variables: Vec<Declared<String>>,
    /// The `render` commands, base first.
    pub commands: Vec<Declared<String>>,
    /// What its own kustomization does to its objects.
    pub placement: Placement,
    /// In the order in which kustomize is likely to render them.
    pub charts: Vec<Chart>,
    pub enables_helm: bool,
    pub has_remote_resource: bool,
    pub remotes: Vec<Remote>,
    pub actions: Vec<Declared<Action>>,
    pub checks: Vec<Declared<Check>>,
    pub inventory: Option<InventoryName>,
    pub restarts_on_config_change: bool,
    /// Its setting `wait`.
    pub waits: bool,
    /// `--timeout`, or its setting if that flag is not given.
    pub timeout: Duration,
    pub inputs: Inputs,
}

impl Step {
    pub fn add_manifests(&mut self, source: ManifestSource) {
        match &source {
            ManifestSource::File(path) => _ = self.inputs.insert(Input::File(path.clone())),
            ManifestSource::Globs(globs, _) => self.inputs.extend(globs.iter().cloned().map(Input::Glob)),
            ManifestSource::Stdin(_) => {}
        }
        self.manifests.push(source);
    }

    pub fn may_have_charts(&self) -> bool {
        self.enables_helm && (!self.charts.is_empty() || self.has_remote_resource)
    }

    pub fn has_source(&self) -> bool {
        self.has_kustomization || !self.manifests.is_empty() || !self.commands.is_empty()
    }

    pub fn inventory_namespace(&self) -> Option<&str> {
        self.inventory.as_ref().map(|inventory| inventory.namespace.as_str())
    }

    /// Its name in messages, in which `.` would look like a slip.
    pub fn name(&self) -> String {
        match (text::shown(&self.dir), self.dir.file_name()) {
            (path, Some(name)) if path == "." => name.display().to_string(),
            (path, _) => path,
        }
    }
}

/// A check, an action, a variable or a `render` command, with where in the step's tree it stands.
#[derive(Clone, Debug)]
pub struct Declared<T> {
    pub item: T,
    pub file: PathBuf,
    pub placement: Placement,
}

/// The `contexts` of one settings file.
#[derive(Clone, Debug)]
pub struct ContextList {
    pub patterns: Vec<glob::Pattern>,
    pub file: PathBuf,
}

impl ContextList {
    pub fn allows(&self, context: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(context))
    }
}

/// An entry of `helmCharts`.
#[derive(Clone, Debug, Default)]
pub struct Chart {
    pub name: String,
    /// The directory below which kustomize finds or stores the chart.
    pub home: PathBuf,
    pub has_repository: bool,
    /// Its `valuesFile`, and `-` for `inline_values`, with the one that wins last. `None` leaves the merge to kustomize.
    pub values_files: Option<Vec<String>>,
    pub inline_values: serde_json::Value,
    pub includes_crds: Option<bool>,
    pub release: Option<String>,
    pub namespace: Option<String>,
    /// Those of the kustomizations that its objects pass, the innermost first.
    pub transforms: Vec<Transform>,
}

impl Chart {
    pub fn rename(&self, name: &str) -> String {
        self.transforms.iter().fold(name.into(), |name, transform| transform.rename(&name))
    }
}

/// A base or a component that kustomize clones.
#[derive(Clone, Debug)]
pub struct Remote {
    pub url: String,
    /// Those of the local kustomizations that its objects pass, the innermost first.
    pub transforms: Vec<Transform>,
}

/// What a step's kustomizations do to the objects of one of its directories.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The directory's own kustomization.
    pub own: Transform,
    /// All the kustomizations around it.
    pub outer: Transform,
    /// The namespace that its components, or its one base, set.
    pub inner_namespace: Option<String>,
}

impl Placement {
    pub fn rename(&self, name: &str) -> String {
        self.outer.rename(&self.own.rename(name))
    }

    /// The namespace of its checks and commands.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace_of_objects().or(self.inner_namespace.as_deref())
    }

    /// The one that the directory's own objects are given.
    pub fn namespace_of_objects(&self) -> Option<&str> {
        self.outer.namespace.as_deref().or(self.own.namespace.as_deref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transform {
    pub prefix: String,
    pub suffix: String,
    pub namespace: Option<String>,
    /// The namespace for objects that name none, from a NamespaceTransformer with `unsetOnly`.
    pub default_namespace: Option<String>,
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
pub struct StepNode {
    pub dir: PathBuf,
    pub is_target: bool,
    /// The other directories of its kustomization tree.
    pub bases: HashSet<PathBuf>,
    /// As declared, the bases' first.
    pub depends_on: Vec<PathBuf>,
}
