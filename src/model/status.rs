//! What `--status` says about a step. Serialised, these types are part of the JSON report.

use serde::Serialize;
use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;

const MAX_PATHS_SHOWN: usize = 3;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepStatus {
    pub objects: usize,
    pub differ: usize,
    pub not_ready: usize,
    pub left_over: usize,
    /// The step had an error, so its counts may be too low.
    pub failed: bool,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub id: ObjectId,
    pub problem: Problem,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Problem {
    Differs,
    NotReady,
    LeftOver,
}

impl Finding {
    pub fn new(id: &ObjectId, problem: Problem, reason: &str) -> Self {
        Self { id: id.clone(), problem, reason: reason.into() }
    }

    pub fn of_patch(id: &ObjectId, patch: &Value) -> Self {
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
    pub fn new(objects: usize, findings: Vec<Finding>, failed: bool) -> Self {
        let [differ, not_ready, left_over] = [Problem::Differs, Problem::NotReady, Problem::LeftOver]
            .map(|problem| findings.iter().filter(|finding| finding.problem == problem).count());
        Self { objects, differ, not_ready, left_over, failed, findings }
    }
}
