//! Whether an object meets the `for` of a `wait` check.

use serde_json::Value;

use super::readiness::failure;
use super::status::{Readiness, describe, staleness, true_condition};
use crate::model::check::WaitFor;
use crate::model::k8s::json::{Json, condition};
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;

/// Why the part of the status that a wait reads is out of date, if it is.
pub fn stale_reason(object: &Value, wait_for: &WaitFor) -> Option<String> {
    match wait_for {
        WaitFor::Condition { name, .. } => staleness(object, |found| found.eq_ignore_ascii_case(name)),
        WaitFor::JsonPath(path) => staleness(object, |found| {
            path.contains("conditions") && (!path.contains("type") || path.contains(found))
        }),
        WaitFor::Created | WaitFor::Deleted => None,
    }
}

pub fn met(object: &Value) -> Readiness {
    Readiness::Ready(format!("{} condition met", ObjectId::of(object).kubectl_name()))
}

/// Adds what follows from a Job's having completed. `source` is the step's own for it, if any.
pub fn complete_finished_job(job: &mut Value, source: Option<&Value>, asks_for_count: bool) {
    if true_condition(job, "Complete").is_none() {
        return;
    }
    let completions = source.and_then(|source| match source.at("/spec/completions").as_i64() {
        None if source.number("/spec/parallelism") <= 1 => Some(1),
        completions => completions,
    });
    job["status"]["completionTime"] = "unknown".into();
    match completions {
        Some(count) => job["status"]["succeeded"] = count.into(),
        None if !asks_for_count => job["status"]["succeeded"] = 1.into(),
        None => {}
    }
}

/// `job` is rebuilt from the events of a Job that has deleted itself.
pub fn status_of_finished_job(job: &Value, wait_for: &WaitFor) -> Readiness {
    match status(job, wait_for) {
        Readiness::Waiting(_) => {
            Readiness::Failed(format!("it has deleted itself, and its events cannot tell {wait_for}"))
        }
        known => known,
    }
}

/// How an object that exists and has a fresh status stands. kubectl evaluates a jsonpath, so
/// for one of those this is the answer once kubectl has found it unmet.
pub fn status(object: &Value, wait_for: &WaitFor) -> Readiness {
    let state = match wait_for {
        WaitFor::Created => return met(object),
        WaitFor::Deleted => "it still exists".into(),
        WaitFor::JsonPath(path) => format!("{path} does not hold"),
        WaitFor::Condition { name, status } => match condition(object, name) {
            Some(found) if found.text("/status").eq_ignore_ascii_case(status) => return met(object),
            Some(found) => describe(found),
            None => format!("it has no {name} condition"),
        },
    };
    why_never(object, wait_for).map_or(Readiness::Waiting(state), Readiness::Failed)
}

/// Why a wait that is unmet is going to stay so.
fn why_never(object: &Value, wait_for: &WaitFor) -> Option<String> {
    match wait_for {
        // A path to a failure can lag behind the first sign of one.
        WaitFor::JsonPath(path) if !path.to_lowercase().contains("fail") => failure(object),
        WaitFor::Condition { name, .. } if name.eq_ignore_ascii_case("Failed") => {
            match ObjectId::of(object).group_kind() {
                kinds::JOB => true_condition(object, "Complete").map(describe),
                _ => None,
            }
        }
        WaitFor::Condition { status, .. } if status.eq_ignore_ascii_case("True") => failure(object),
        _ => None,
    }
}
