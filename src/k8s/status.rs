//! What every kind of wait has in common: its three answers, conditions and stale status.

use serde_json::Value;

use super::fields::Condition;
use super::json::{Json, condition};
use crate::error::ApiError;

/// How an object stands. Each variant has a line that says so to the user.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready(String),
    Waiting(String),
    /// Waiting longer would not help.
    Failed(String),
}

/// An error in reading an object is waited out if it may pass.
impl From<ApiError> for Readiness {
    fn from(error: ApiError) -> Self {
        if error.is_pending() { Self::Waiting(error.text) } else { Self::Failed(error.text) }
    }
}

pub fn true_condition<'a>(object: &'a Value, name: &str) -> Option<Condition<'a>> {
    condition(object, name).filter(Condition::is_true)
}

pub fn false_condition<'a>(object: &'a Value, name: &str) -> Option<Condition<'a>> {
    condition(object, name).filter(|condition| condition.status == "False")
}

/// Why the status is from before the last change, if it is. `counts` picks conditions by type.
pub fn staleness(object: &Value, counts: impl Fn(&str) -> bool) -> Option<String> {
    let generation = object.number("/metadata/generation");
    let number = |observed: &Value| observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    // A condition's own generation outranks that of the status, for that condition.
    let of_status = number(object.at("/status/observedGeneration"));
    let conditions = object.conditions().filter(|condition| counts(condition.name));
    let of_conditions =
        conditions.filter_map(|condition| number(&condition.observed_generation).or(of_status));
    let oldest = of_conditions.min().or(of_status).filter(|oldest| *oldest < generation)?;
    Some(format!("its status is for generation {oldest}, but the object is at generation {generation}"))
}
