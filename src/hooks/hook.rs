//! One hook of a step, and what its run does to the object.

use serde_json::Value;

use super::annotations::{self, HookSpec, Phase};
use crate::drift;
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::status::true_condition;
use crate::k8s::{kinds, marks};
use crate::plan::change::{self, Change, ChangeOptions};
use crate::plan::mode::Mode;
use crate::prune::cascade;

#[derive(Clone, Debug)]
pub struct Hook {
    pub spec: HookSpec,
    /// The phase in which it runs. A hook that is due in two phases stands twice among the step's objects.
    pub due: Option<Phase>,
    /// A diff shows it as a new object, unless it differs from the live one.
    pub is_shown: bool,
}

impl Hook {
    pub fn new(spec: HookSpec) -> Self {
        Self { spec, due: None, is_shown: false }
    }

    pub fn change(&self, object: &Object, live: &Live, options: &ChangeOptions) -> Change {
        match (self.due, live.value()) {
            (None, Some(live)) if change::is_same_source(object, &live) => Change::Unchanged,
            (None, _) => Change::Leave,
            (Some(_), Some(live)) if is_still_running(object, &live) => Change::Unchanged,
            // A Job runs only once, so the old one has to go. The mode `create` keeps one that has not failed.
            (Some(_), Some(live))
                if is_job(&object.id) && (object.mode != Mode::Create || has_failed(&live)) =>
            {
                change::recreation(object, &live, &options.autoscaled)
            }
            (Some(_), _) => change::decide(object, live, options),
        }
    }
}

/// Whether an earlier run has started this very source, and that has yet to end.
pub fn is_still_running(object: &Object, live: &Value) -> bool {
    is_job(&object.id)
        && !has_succeeded(live)
        && !has_failed(live)
        && !live.is_being_deleted()
        && (change::is_same_source(object, live) || drift::is_applied_server_side(&object.value, live))
}

/// Whether a hook of this kind does its work and then ends. Other hooks mostly serve those.
pub fn is_job(id: &ObjectId) -> bool {
    matches!(id.group_kind(), kinds::JOB | kinds::POD | kinds::WORKFLOW)
}

pub fn has_succeeded(job: &Value) -> bool {
    job.phase() == "Succeeded" || true_condition(job, "Complete").is_some()
}

pub fn has_failed(job: &Value) -> bool {
    ["Failed", "Error"].contains(&job.phase())
        || ["Failed", "FailureTarget"].iter().any(|name| true_condition(job, name).is_some())
}

/// Why no delete policy may take the live object, as far as the object alone can tell.
pub fn reason_to_keep(live: &Value) -> Option<String> {
    let marked = || marks::against_prune(live).map(|mark| format!("it has the keep mark {mark}"));
    let foreign = || (!annotations::is_hook(live)).then(|| "the live object has no hook annotation".into());
    cascade::own_loss(live).map(|loss| loss.to_string()).or_else(marked).or_else(foreign)
}
