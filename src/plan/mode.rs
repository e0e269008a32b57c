//! The five converge modes, and the kubectl calls behind them, as data.

use serde::Serialize;

pub const MODE_LABEL: &str = "yolean.se/converge-mode";
pub const SERVER_SIDE_MANAGER: &str = "y-cluster";
pub const CLIENT_SIDE_MANAGER: &str = "kubectl-client-side-apply";
pub const CREATE_MANAGER: &str = "kubectl-create";

/// How an object is brought into the cluster. Groups run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// Created once, then left alone.
    Create,
    /// Deleted and created again on every run.
    Replace,
    /// Applied server-side, taking fields that others own.
    ServersideForce,
    /// Applied server-side. A conflict fails.
    Serverside,
    /// No label: applied as `kubectl apply` does.
    Apply,
}

/// What a mode does about an object that exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Leave,
    Replace,
    Update,
}

pub struct ModeSpec {
    pub label: Option<&'static str>,
    pub existing: Existing,
    pub command: &'static KubectlCommand,
    /// For an object that does not fit in the last-applied annotation.
    pub oversize_command: &'static KubectlCommand,
}

impl Mode {
    pub(crate) const LABELLED: [Mode; 4] =
        [Mode::Create, Mode::Replace, Mode::ServersideForce, Mode::Serverside];

    pub(crate) fn spec(self) -> ModeSpec {
        use Existing::{Leave, Replace, Update};
        let (label, existing, command, oversize_command) = match self {
            Mode::Create => (Some("create"), Leave, &CREATE_ONCE, &CREATE_ONCE_BARE),
            Mode::Replace => (Some("replace"), Replace, &CREATE, &CREATE_BARE),
            Mode::ServersideForce => (Some("serverside-force"), Update, &FORCE, &FORCE),
            Mode::Serverside => (Some("serverside"), Update, &SERVER_SIDE, &SERVER_SIDE),
            Mode::Apply => (None, Update, &APPLY, &FORCE),
        };
        ModeSpec { label, existing, command, oversize_command }
    }

    pub(crate) fn from_label(value: &str) -> Option<Mode> {
        Mode::LABELLED.into_iter().find(|mode| mode.spec().label == Some(value))
    }
}

/// A kubectl command that takes objects, with the filters for what it prints.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubectlCommand {
    pub args: &'static [&'static str],
    /// Errors that are no failure. Each is tried on the start of one error at a time.
    pub tolerated: &'static [&'static str],
    /// Lines of stdout that are not passed on.
    pub suppressed: &'static [&'static str],
}

const NO_OBJECTS: &str = "error: no objects passed to";

const fn command(args: &'static [&'static str]) -> KubectlCommand {
    KubectlCommand { args, tolerated: &[NO_OBJECTS], suppressed: &["No resources found"] }
}

const fn once(command: KubectlCommand) -> KubectlCommand {
    KubectlCommand { tolerated: &[NO_OBJECTS, "Error from server (AlreadyExists)"], ..command }
}

pub const CREATE: KubectlCommand = command(&["create", "--save-config"]);
pub const CREATE_BARE: KubectlCommand = command(&["create"]);
pub const CREATE_ONCE: KubectlCommand = once(CREATE);
pub const CREATE_ONCE_BARE: KubectlCommand = once(CREATE_BARE);
pub const SERVER_SIDE: KubectlCommand = command(&["apply", "--server-side", "--field-manager=y-cluster"]);
pub const FORCE: KubectlCommand =
    command(&["apply", "--server-side", "--force-conflicts", "--field-manager=y-cluster"]);
/// Without the flag, kubectl parses an OpenAPI document for each object.
pub const APPLY: KubectlCommand = command(&["apply", "--openapi-patch=false"]);
/// For a field that is newer than this kubectl.
pub const APPLY_WITH_SCHEMA: KubectlCommand = command(&["apply"]);
/// Stores what `APPLY` would for a new object, in one round trip instead of three.
pub const APPLY_NEW: KubectlCommand =
    command(&["create", "--save-config", "--field-manager=kubectl-client-side-apply"]);
pub const DELETE: KubectlCommand = command(&["delete", "--ignore-not-found", "--wait=false"]);
/// Keeps a Job until its pods are gone, so that two runs of it never overlap.
pub const DELETE_PODS_FIRST: KubectlCommand =
    command(&["delete", "--ignore-not-found", "--wait=false", "--cascade=foreground"]);

impl KubectlCommand {
    pub fn is_server_side(&self) -> bool {
        self.args.contains(&"--server-side")
    }

    pub fn is_delete(&self) -> bool {
        self.args.contains(&"delete")
    }
}
