//! Whether an object meets the `for` of a `wait` check.

use serde_json::Value;

use super::readiness::failure;
use crate::k8s::json::condition;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::status::{Readiness, staleness, true_condition};
use crate::model::check::WaitFor;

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

/// How an object that exists and has a fresh status stands. kubectl evaluates a jsonpath, so
/// for one of those this is the answer once kubectl has found it unmet.
pub fn status(object: &Value, wait_for: &WaitFor) -> Readiness {
    let state = match wait_for {
        WaitFor::Created => return met(object),
        WaitFor::Deleted => "it still exists".into(),
        WaitFor::JsonPath(path) => format!("{path} does not hold"),
        WaitFor::Condition { name, status } => match condition(object, name) {
            Some(found) if found.status.eq_ignore_ascii_case(status) => return met(object),
            Some(found) => found.to_string(),
            None => format!("it has no {name} condition"),
        },
    };
    permanent_failure(object, wait_for).map_or(Readiness::Waiting(state), Readiness::Failed)
}

pub fn awaits_success(wait_for: &WaitFor) -> bool {
    let WaitFor::Condition { name, status } = wait_for else { return false };
    status.eq_ignore_ascii_case("True") && !name.eq_ignore_ascii_case("Failed")
}

/// Why a wait that is unmet is going to stay so.
fn permanent_failure(object: &Value, wait_for: &WaitFor) -> Option<String> {
    match wait_for {
        // A path to a failure can lag behind the first sign of one.
        WaitFor::JsonPath(path) if !path.to_lowercase().contains("fail") => failure(object),
        WaitFor::Condition { name, .. } if name.eq_ignore_ascii_case("Failed") => {
            match ObjectId::of(object).group_kind() {
                kinds::JOB => true_condition(object, "Complete").map(|found| found.to_string()),
                _ => None,
            }
        }
        _ if awaits_success(wait_for) => failure(object),
        _ => None,
    }
}
