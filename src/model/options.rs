//! What a run is asked to do.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::format::duration;
use super::image::ImageOverride;
use super::input::ManifestSource;
use super::inventory::InventoryName;
use super::k8s::selector::Selector;

pub const DEFAULT_JOBS: usize = 16;

/// Whether a run writes, previews or only verifies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Make the cluster match, and run the checks.
    #[default]
    Apply,
    /// Plan, render and route, with no cluster.
    ClientDryRun,
    /// Have the server judge each change, and write nothing.
    ServerDryRun,
    /// A server dry run that also works out each object's patch.
    Diff,
    /// Run the checks, and write nothing.
    ChecksOnly,
}

impl Intent {
    pub(crate) fn is_preview(self) -> bool {
        !matches!(self, Intent::Apply | Intent::ChecksOnly)
    }
}

type EditObjects = dyn Fn(&Path, &mut Vec<Value>) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync;

/// The settings of a run. Each method means what the flag of the same name does.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) targets: Vec<PathBuf>,
    pub(crate) skip_deps: bool,
    pub(crate) delete: bool,
    pub(crate) delete_data: bool,
    /// The intent is then `Diff`.
    pub(crate) status: bool,
    /// `-f`, which stands in for `targets`.
    pub(crate) files: Vec<ManifestSource>,
    pub(crate) images: Vec<ImageOverride>,
    pub(crate) intent: Intent,
    pub(crate) context: Option<String>,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) namespace: Option<String>,
    pub(crate) impersonate: Option<String>,
    pub(crate) selector: Option<Selector>,
    pub(crate) skip_checks: bool,
    pub(crate) wait: bool,
    pub(crate) timeout: Duration,
    pub(crate) jobs: usize,
    pub(crate) validation: Validation,
    pub(crate) warnings_as_errors: bool,
    pub(crate) recreate_immutable: bool,
    pub(crate) force_apply: bool,
    pub(crate) prune: bool,
    pub(crate) inventory: Option<InventoryName>,
    pub(crate) force_inventory: bool,
    pub(crate) enable_helm: bool,
    pub(crate) load_outside_root: bool,
    pub(crate) edit_objects: Option<Arc<EditObjects>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validation {
    #[default]
    Strict,
    Warn,
    Ignore,
}

impl Validation {
    /// As the parameter `fieldValidation` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Strict => "Strict",
            Self::Warn => "Warn",
            Self::Ignore => "Ignore",
        }
    }
}

impl Default for Options {
    /// The options of [`Options::new`], with no directory yet.
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            skip_deps: false,
            delete: false,
            delete_data: false,
            status: false,
            files: Vec::new(),
            images: Vec::new(),
            intent: Intent::Apply,
            context: None,
            kubeconfig: None,
            namespace: None,
            impersonate: None,
            selector: None,
            skip_checks: false,
            wait: false,
            timeout: Duration::from_secs(60),
            jobs: DEFAULT_JOBS,
            validation: Validation::Strict,
            warnings_as_errors: false,
            recreate_immutable: false,
            force_apply: false,
            prune: false,
            inventory: None,
            force_inventory: false,
            enable_helm: false,
            load_outside_root: false,
            edit_objects: None,
        }
    }
}

impl Options {
    /// Converges `dir` and what it depends on, in the current context.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self::default().target(dir)
    }

    /// One more directory to converge in the same plan.
    pub fn target(mut self, dir: impl Into<PathBuf>) -> Self {
        self.targets.push(dir.into());
        self
    }

    /// `--skip-deps`
    pub fn skip_deps(self, skip_deps: bool) -> Self {
        Self { skip_deps, ..self }
    }

    /// `--dry-run`, `--diff` or `--checks-only`.
    pub fn intent(self, intent: Intent) -> Self {
        Self { intent, ..self }
    }

    /// `--context`
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()), ..self }
    }

    /// `--kubeconfig`
    pub fn kubeconfig(self, file: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(file.into()), ..self }
    }

    /// `--namespace`
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..self }
    }

    /// `--timeout`, up to a year.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(duration::MAX), ..self }
    }

    /// `--wait`
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// `--skip-checks`
    pub fn skip_checks(self, skip_checks: bool) -> Self {
        Self { skip_checks, ..self }
    }

    /// `--prune`
    pub fn prune(self, prune: bool) -> Self {
        Self { prune, ..self }
    }

    /// `--enable-helm`
    pub fn enable_helm(self, enable_helm: bool) -> Self {
        Self { enable_helm, ..self }
    }

    /// Lets `edit_objects` add, change or drop a step's rendered objects before they are routed.
    ///
    /// It gets the step's absolute directory, and may be called for several steps at once.
    /// An error from it counts as a failed render.
    pub fn edit_objects(
        self,
        edit_objects: impl Fn(&Path, &mut Vec<Value>) -> Result<(), Box<dyn Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { edit_objects: Some(Arc::new(edit_objects)), ..self }
    }

    /// Whether `-l` takes this object.
    pub(crate) fn selects(&self, object: &Value) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&object["metadata"]["labels"]))
    }

    pub(crate) fn runs_checks(&self) -> bool {
        !self.intent.is_preview() && !self.skip_checks && !self.delete
    }
}
