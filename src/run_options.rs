//! All that a run is asked for, by the command line or by the library. The doc comments become `--help`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use clap::{Parser, ValueEnum};
use serde_json::Value;

use crate::inventory::format::{InventoryName, is_dns_label};
use crate::k8s::selector::Selector;
use crate::render::images::ImageOverride;
use crate::steps::input::ManifestSource;
use crate::text::duration;

pub const DEFAULT_JOBS: usize = 16;

type EditObjects = dyn Fn(&Path, &mut Vec<Value>) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync;

const EXAMPLES: &str = "\
Examples:
  kubectl yconverge -k app                      Converge app and all that it depends on
  kubectl yconverge -k app --watch              Converge again on each save
  kubectl yconverge -k prod --diff              See what a run would change
  kubectl yconverge -k prod --dry-run=server    Have the server judge it, with nothing written
  kubectl yconverge -k prod --wait --prune      Wait for readiness, then delete what left the source

Exit status: 0 on success, 1 on failure, 2 on bad usage.
With --diff or --status: 0 for no difference, 1 for differences, 2 for an error.";

/// Make a cluster match a kustomization: dependencies first, each object by its
/// yolean.se/converge-mode label, and then the checks.
#[derive(Clone, Parser)]
#[command(name = "kubectl-yconverge", bin_name = "kubectl yconverge", version, after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 100)]
pub struct RunOptions {
    /// The directories to converge, in one plan
    #[arg(value_name = "DIR")]
    pub targets: Vec<PathBuf>,
    /// The directory to converge
    #[arg(short, long, value_name = "DIR")]
    pub kustomize_dir: Vec<PathBuf>,
    /// Converge a file of plain manifests, a directory of them, or - for stdin. Repeatable
    #[arg(short, long, value_name = "FILE")]
    pub filename: Vec<PathBuf>,
    /// Converge the targets without their dependencies
    #[arg(long)]
    pub skip_deps: bool,
    /// Converge only the objects that match this label selector, in every step
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
    /// Converge again whenever an input changes
    #[arg(long)]
    pub watch: bool,
    /// Print a report in this format, and nothing else, on stdout
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Output>,
    /// Print only what changes. With --diff, print one line for each object
    #[arg(short, long)]
    pub quiet: bool,
    /// Show every command that is run, on stderr
    #[arg(short, long)]
    pub verbose: bool,

    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = "Cluster")]
    pub context: Option<String>,
    /// The kubeconfig file
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// The namespace of objects and checks that have none
    #[arg(short, long, value_name = "NAME", value_parser = namespace, help_heading = "Cluster")]
    pub namespace: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = "Cluster")]
    pub impersonate: Option<String>,

    /// Write nothing: lint with no cluster, or have the server judge each change
    #[arg(
        long,
        value_name = "WHERE",
        default_value = "none",
        hide_default_value = true,
        help_heading = "Previews"
    )]
    pub dry_run: DryRun,
    /// Write nothing, and show what would change
    #[arg(long, help_heading = "Previews")]
    pub diff: bool,
    /// Write nothing, and show for each step what differs, is not ready or is left over
    #[arg(long)]
    #[arg(help_heading = "Previews")]
    pub status: bool,
    /// Print the objects as they would be applied, with Secret values masked
    #[arg(long, help_heading = "Previews")]
    pub print_objects: bool,
    /// Print the last runs that changed each step with an inventory, or failed in it
    #[arg(long, help_heading = "Previews")]
    pub history: bool,
    /// Print the steps in order, or draw their graph
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "list", help_heading = "Previews")]
    pub print_deps: Option<Graph>,
    /// Print the schema of the settings files
    #[arg(long, value_name = "FORMAT", help_heading = "Previews")]
    pub schema: Option<Schema>,

    /// Wait until every object of a step is ready, before its checks
    #[arg(long, help_heading = "Checks")]
    pub wait: bool,
    /// Run the checks, and apply nothing
    #[arg(long, help_heading = "Checks")]
    pub checks_only: bool,
    /// Apply, and run no declared checks
    #[arg(long, help_heading = "Checks")]
    pub skip_checks: bool,
    /// How long --wait, a hook and each retry loop may take. A check has its own timeout [default: the step's, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, help_heading = "Checks")]
    pub timeout: Option<Duration>,

    /// Show the diff, ask once on the terminal, and then make those changes and no others
    #[arg(long, help_heading = "Applying")]
    pub confirm: bool,
    /// Go on only if the changes have this digest, which --diff prints. An empty one allows no change
    #[arg(long = "expect", value_name = "DIGEST", help_heading = "Applying")]
    pub expected_digest: Option<String>,
    /// What to do about unknown fields, as in kubectl
    #[arg(long = "validate", value_name = "LEVEL", default_value = "strict", help_heading = "Applying")]
    pub validation: Validation,
    /// Fail a step before it writes if the server has warnings
    #[arg(long, help_heading = "Applying")]
    pub warnings_as_errors: bool,
    /// Delete and recreate an object whose immutable field has changed
    #[arg(long, help_heading = "Applying")]
    pub recreate_immutable: bool,
    /// Send every object, even if it is known to be unchanged
    #[arg(long, help_heading = "Applying")]
    pub force_apply: bool,
    /// How many steps, and how many kubectl processes, run at once
    #[arg(long, value_name = "N", default_value_t = DEFAULT_JOBS)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=u16::MAX.into()), help_heading = "Applying")]
    pub jobs: usize,
    /// Set an image in the containers of every step. Repeatable
    #[arg(long = "image", value_name = "NAME=REF", help_heading = "Applying")]
    pub images: Vec<ImageOverride>,
    /// Let kustomize render helmCharts
    #[arg(long, help_heading = "Applying")]
    pub enable_helm: bool,
    /// Whether kustomize may read files outside a kustomization's directory
    #[arg(long, value_name = "RULE", help_heading = "Applying")]
    pub load_restrictor: Option<LoadRestrictor>,

    /// Delete what an inventory lists and its step no longer renders
    #[arg(long, help_heading = "Pruning")]
    pub prune: bool,
    /// Delete the objects of the targets, and their inventories
    #[arg(long, help_heading = "Pruning")]
    pub delete: bool,
    /// Let --delete, the mode replace or a change to a CRD destroy data
    #[arg(long, help_heading = "Pruning")]
    pub delete_data: bool,
    /// The inventory of the target. With --delete, it needs no directory
    #[arg(long, value_name = "[NAMESPACE/]NAME", help_heading = "Pruning")]
    pub inventory: Option<InventoryName>,
    /// Accept a render that is empty or shares little with its inventory, and change what another inventory lists
    #[arg(long, help_heading = "Pruning")]
    pub force_inventory: bool,

    /// `--wait=false`, which overrules the settings of the steps.
    #[arg(skip)]
    pub never_waits: bool,
    /// What `-f` names, with stdin read. It stands in for `targets`.
    #[arg(skip)]
    pub files: Vec<ManifestSource>,
    #[arg(skip)]
    pub edit_objects: Option<Arc<EditObjects>>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Validation {
    #[default]
    #[value(alias = "true")]
    Strict,
    Warn,
    #[value(alias = "false")]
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LoadRestrictor {
    #[value(name = "LoadRestrictionsRootOnly")]
    RootOnly,
    #[value(name = "LoadRestrictionsNone")]
    None,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Json,
    Yaml,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Graph {
    List,
    Tree,
    Dot,
    Mermaid,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Schema {
    Json,
    Cue,
}

fn namespace(name: &str) -> Result<String, &'static str> {
    is_dns_label(name).then(|| name.into()).ok_or("a namespace has only lower-case letters, digits and '-'")
}

impl Default for RunOptions {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

impl RunOptions {
    /// The timeout of what belongs to no step, and of a step that has none of its own.
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(60))
    }

    /// Whether the run names no source. `--delete` and `--history` can go by an inventory alone, for a step whose
    /// directory is gone.
    pub fn has_only_an_inventory(&self) -> bool {
        self.inventory.is_some() && self.targets.is_empty() && self.files.is_empty()
    }

    /// The selector of `-l`, unless it selects everything.
    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref().filter(|selector| !selector.is_empty())
    }

    pub fn may_load_outside_root(&self) -> bool {
        self.load_restrictor == Some(LoadRestrictor::None)
    }

    /// Whether `-l` takes this object.
    pub fn selects(&self, object: &Value) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&object["metadata"]["labels"]))
    }
}
