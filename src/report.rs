//! What a run tells as it goes, and its result. Serialised, these types are the JSON format that
//! docs/reference.md describes.

use serde::Serialize;
use serde_json::Value;

use crate::inventory::format::HistoryEntry;
use crate::k8s::json::Json;
use crate::k8s::object::{ObjectId, split_api_version};
use crate::plan::mode::Mode;

/// The result of a run. It serialises to the document that `-o json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The version of the format.
    pub version: u32,
    /// Whether the run had no error.
    pub ok: bool,
    /// The kubeconfig context, or empty if the run never needed one.
    pub context: String,
    /// Whether this was a preview.
    pub dry_run: bool,
    /// The steps that started, in plan order.
    pub steps: Vec<StepReport>,
    /// Every error of the run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// In a diff that had no error, what `--expect` takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The flags do not fit the repository.
    #[serde(skip)]
    pub(crate) is_usage_error: bool,
    /// The differences that belong to no object, action or dependency.
    #[serde(skip)]
    pub(crate) other_differences: usize,
    /// The `digest` is of something that a run would do.
    #[serde(skip)]
    pub(crate) has_changes: bool,
}

impl Report {
    pub(crate) fn new(dry_run: bool) -> Self {
        Self {
            version: 1,
            ok: true,
            context: String::new(),
            dry_run,
            steps: Vec::new(),
            errors: Vec::new(),
            digest: None,
            other_differences: 0,
            has_changes: false,
            is_usage_error: false,
        }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &ObjectReport> {
        self.steps.iter().flat_map(|step| &step.objects)
    }

    pub(crate) fn differences(&self) -> usize {
        let due = self.steps.iter().flat_map(|step| &step.actions).filter(|action| action.is_difference);
        let others =
            self.steps.iter().flat_map(|step| &step.status).map(|status| status.not_ready + status.left_over);
        let departed = self.steps.iter().filter(|step| step.status.is_none()).flat_map(|step| &step.departed);
        self.objects().filter(|object| object.patch.is_some()).count()
            + departed.count()
            + due.count()
            + self.other_differences
            + others.sum::<usize>()
    }
}

/// What one step did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its directory, relative to the working directory.
    pub dir: String,
    /// Its `before` actions.
    pub actions: Vec<ActionReport>,
    /// Its objects, as far as the step got.
    pub objects: Vec<ObjectReport>,
    /// Its checks, as far as the step got.
    pub checks: Vec<CheckReport>,
    /// With `--status` or `--diff --prune`: the inventory of each dependency that has left the plan and still exists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<String>,
    /// With `--status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<StepStatus>,
    /// With `--history`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<HistoryEntry>>,
}

/// What became of an object, or what would in a preview.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectReport {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its converge mode.
    pub mode: Mode,
    /// What was done.
    pub action: ObjectAction,
    /// The phase in which a hook runs: `pre`, `sync` or `post`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<&'static str>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// In a diff, the RFC 6902 patch from the live object to the new one, if they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Value>,
    /// The directory of its step and whether that is a target, if it comes after the lines of later steps.
    #[serde(skip)]
    pub(crate) step: Option<(String, bool)>,
    /// The line for stdout.
    #[serde(skip)]
    pub(crate) line: Option<String>,
    /// The two sides of `patch`, with null for an object that does not exist.
    #[serde(skip)]
    pub(crate) sides: Option<Box<[Value; 2]>>,
}

impl ObjectReport {
    pub(crate) fn id(&self) -> ObjectId {
        ObjectId::new(split_api_version(&self.api_version).0, &self.kind, &self.namespace, &self.name)
    }

    pub(crate) fn new(id: &ObjectId, api_version: &str, mode: Mode, action: ObjectAction) -> Self {
        Self {
            api_version: api_version.into(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            mode,
            action,
            hook: None,
            error: None,
            patch: None,
            step: None,
            line: None,
            sides: None,
        }
    }
}

/// What a run did to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ObjectAction {
    /// It did not exist.
    Created,
    /// It was changed in place.
    Configured,
    /// It already matched.
    Unchanged,
    /// It was deleted and created again.
    Replaced,
    /// It exists and has the `create` mode, or the run had no cluster.
    Skipped,
    /// It left the source and was deleted.
    Pruned,
    /// See the error.
    Failed,
    /// `--delete` removed it.
    Deleted,
}

impl ObjectAction {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
            Self::Replaced => "replaced",
            Self::Skipped => "skipped",
            Self::Pruned => "pruned",
            Self::Failed => "failed",
            Self::Deleted => "deleted",
        }
    }
}

/// How a check ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// `wait`, `rollout`, `exec` or `gateway`.
    pub kind: String,
    /// Its description, or else what it looks at.
    pub description: String,
    /// Whether it passed.
    pub ok: bool,
    /// How long it took.
    pub seconds: f64,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How a `before` action ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ActionReport {
    /// Its description.
    pub description: String,
    /// Which command ran: `command`, `preview`, or none.
    pub ran: Option<String>,
    /// In a diff, its `unless` has said that there is work to do.
    #[serde(skip)]
    pub(crate) is_difference: bool,
    /// Whether it succeeded or was skipped.
    pub ok: bool,
    /// How long it took.
    pub seconds: f64,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

const MAX_PATHS_SHOWN: usize = 3;

/// What `--status` has found in a step.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepStatus {
    /// How many objects the step has.
    pub objects: usize,
    /// How many of them a run would change.
    pub differ: usize,
    /// How many of them are not ready.
    pub not_ready: usize,
    /// How many objects have left the source, and still exist.
    pub left_over: usize,
    /// The step had an error, so its counts may be too low.
    pub failed: bool,
    /// Each object that is counted or was edited by hand, with the reason.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong with one object.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its API group, which is empty for the core group.
    pub group: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What is wrong.
    pub problem: Problem,
    /// The details, for people.
    pub reason: String,
}

/// What can be wrong with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Problem {
    /// A run would change it.
    Differs,
    /// `--wait` would not pass.
    NotReady,
    /// `--prune` would delete it, or it is the inventory of a dependency that has left the plan.
    LeftOver,
    /// It is only named, and counts as no difference.
    EditedByHand,
}

impl Finding {
    pub(crate) fn new(id: &ObjectId, problem: Problem, reason: &str) -> Self {
        let ObjectId { group, kind, namespace, name } = id.clone();
        Self { group, kind, namespace, name, problem, reason: reason.into() }
    }

    pub(crate) fn id(&self) -> ObjectId {
        ObjectId::new(&self.group, &self.kind, &self.namespace, &self.name)
    }

    pub(crate) fn of_patch(id: &ObjectId, patch: &Value) -> Self {
        let paths: Vec<_> = patch.list("").iter().map(|operation| operation.text("/path")).collect();
        let reason = match paths.split_at(paths.len().min(MAX_PATHS_SHOWN)) {
            ([""], _) => "it does not exist".into(),
            (shown, []) => format!("at {}", shown.join(", ")),
            (shown, more) => format!("at {} and {} more", shown.join(", "), more.len()),
        };
        Self::new(id, Problem::Differs, &reason)
    }
}

impl StepStatus {
    pub(crate) fn new(objects: usize, findings: Vec<Finding>, failed: bool) -> Self {
        let [differ, not_ready, left_over] = [Problem::Differs, Problem::NotReady, Problem::LeftOver]
            .map(|problem| findings.iter().filter(|finding| finding.problem == problem).count());
        Self { objects, differ, not_ready, left_over, failed, findings }
    }
}

/// One thing that happened. Events arrive in plan order, however the steps overlap, except for
/// those marked as immediate. Secret values are already masked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A step begins. The events up to the next one belong to it, but for pruned objects,
    /// which come after all the steps.
    #[non_exhaustive]
    Step {
        /// Its directory, relative to the working directory.
        dir: String,
        /// Its place in the plan, from 1. The last is a target.
        number: usize,
        /// How many steps the plan has.
        total: usize,
        /// It was asked for, and is not only a dependency.
        is_target: bool,
    },
    /// A `before` action begins.
    #[non_exhaustive]
    ActionStarted {
        /// Its place in the step, from 1.
        number: usize,
        /// How many actions the step has.
        total: usize,
        /// Its description.
        description: String,
    },
    /// A `before` action has ended.
    Action(ActionReport),
    /// The objects that follow have this mode.
    Group(Mode),
    /// What became of an object.
    Object(ObjectReport),
    /// A check begins.
    #[non_exhaustive]
    CheckStarted {
        /// Its place in the step, from 1.
        number: usize,
        /// How many checks the step has.
        total: usize,
        /// `wait`, `rollout`, `exec` or `gateway`.
        kind: String,
    },
    /// A check has ended.
    Check(CheckReport),
    /// A line from kubectl or from an action.
    Output(String),
    /// Something that the user may want to know. Immediate.
    Note(String),
    /// A line that says how far a rollout is, in the words of `kubectl rollout status`. Immediate.
    Rollout(String),
    /// A warning, most often the server's. Immediate.
    Warning(String),
    /// Why the run fails. There can be several.
    Error(String),
    /// What a running step is doing. Immediate.
    #[non_exhaustive]
    Progress {
        /// The step's directory.
        dir: String,
        /// A few words for people, or `None` once there is nothing to show.
        activity: Option<String>,
    },
}
