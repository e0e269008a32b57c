//! What can be known of a Job that has deleted itself. It leaves only events, and those of earlier Jobs of
//! its name look the same.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::context::CheckContext;
use super::definition::{Check, CheckKind, WaitFor};
use super::explain;
use super::wait::{self, JsonPathCondition};
use crate::cluster::client::Client;
use crate::error::{ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::status::{Readiness, true_condition};
use crate::k8s::{kinds, selector, type_name};
use crate::plan::outcome::Outcome;

/// Finds, before the apply, the uids of the Jobs whose events must not count.
pub fn earlier_jobs<'a>(client: &Client, objects: impl Iterator<Item = &'a Outcome>) -> Result<Vec<String>> {
    let may_go = |outcome: &&Outcome| {
        outcome.object.id.group_kind() == kinds::JOB
            && outcome.hook.is_none()
            && !outcome.object.value.at("/spec/ttlSecondsAfterFinished").is_null()
    };
    let mut uids = Vec::new();
    for outcome in objects.filter(may_go) {
        let id = &outcome.object.id;
        let is_replaced = outcome.is_replacement() || client.options.recreate_immutable;
        let events = match events(client, id) {
            // Then the check cannot read them either.
            Err(error) if error.cause == Cause::Forbidden => Vec::new(),
            events => events.with_context(|| format!("cannot read the events of {id}"))?,
        };
        let seen = events.into_iter().map(|event| event.text("/involvedObject/uid").to_owned());
        uids.extend(seen.filter(|uid| is_replaced || Some(uid.as_str()) != outcome.live().uid()));
    }
    Ok(uids)
}

/// A Job that is gone, as its events describe it.
pub fn finished(shared: &CheckContext, client: &Client, id: &ObjectId) -> ApiResult<Option<Value>> {
    Ok(from_events(&id.name, &events(client, id)?, shared.earlier_jobs))
}

/// As `finished`, for the Job that had this uid.
pub fn finished_as(client: &Client, id: &ObjectId, uid: &str) -> ApiResult<Option<Value>> {
    let mut events = events(client, id)?;
    events.retain(|event| event.text("/involvedObject/uid") == uid);
    Ok(from_events(&id.name, &events, &[]))
}

fn events(client: &Client, id: &ObjectId) -> ApiResult<Vec<Value>> {
    let selector = format!("involvedObject.kind=Job,{}", selector::field("involvedObject.name", &id.name));
    client.list(&kinds::resource(kinds::EVENT), &id.namespace, &[("fieldSelector", &selector)])
}

/// The reason of an event, and the condition that the Job got with it.
const OUTCOMES: [(&str, &str); 6] = [
    ("Completed", "Complete"),
    ("BackoffLimitExceeded", "Failed"),
    ("DeadlineExceeded", "Failed"),
    ("FailedIndexes", "Failed"),
    ("MaxFailedIndexesExceeded", "Failed"),
    ("PodFailurePolicy", "Failed"),
];

/// The Job with its last condition, rebuilt from the events of its newest uid. `earlier` are the uids of
/// Jobs that had the name before this run.
pub fn from_events(name: &str, events: &[Value], earlier: &[String]) -> Option<Value> {
    let uid = |event: &Value| event.text("/involvedObject/uid").to_owned();
    let events: Vec<_> = events.iter().filter(|event| !earlier.contains(&uid(event))).collect();
    let newest = events.iter().max_by_key(|event| (explain::event_time(event), event.name()))?;
    let condition = events.iter().filter(|event| uid(event) == uid(newest)).find_map(|event| {
        let (reason, outcome) = OUTCOMES.iter().find(|(reason, _)| event["reason"] == *reason)?;
        Some(json!({"type": outcome, "status": "True", "reason": reason, "message": event["message"]}))
    })?;
    Some(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "status": {"conditions": [condition]},
    }))
}

/// Whether the check may come to `add_implied_status`, which needs the step's render.
pub fn may_need_source(check: &Check) -> bool {
    let CheckKind::Wait { target, wait_for: WaitFor::JsonPath(_) } = &check.kind else { return false };
    type_name::built_in(&target.kind) == Some(kinds::resource(kinds::JOB))
}

/// Adds what follows from its having completed, for a jsonpath to find. `source` is the step's own for it.
pub fn add_implied_status(job: &mut Value, source: Option<&Value>, wait_for: &WaitFor) {
    let (WaitFor::JsonPath(path), Some(_)) = (wait_for, true_condition(job, "Complete")) else { return };
    let asks_for_count = JsonPathCondition::parse(path).is_ok_and(|path| path.expected.is_some());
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

/// As `wait::status`, but there is nothing more to wait for.
pub fn status(job: &Value, wait_for: &WaitFor) -> Readiness {
    match wait::status(job, wait_for) {
        Readiness::Waiting(_) => {
            Readiness::Failed(format!("it has deleted itself, and its events cannot tell {wait_for}"))
        }
        known => known,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn an_earlier_jobs_success_does_not_count() {
        let event = |uid, reason, second| {
            yaml(&format!("{{involvedObject: {{uid: {uid}}}, reason: {reason}, lastTimestamp: '{second}'}}"))
        };
        let events = [
            event("old", "Completed", 1),
            event("new", "SuccessfulCreate", 2),
            event("new", "BackoffLimitExceeded", 3),
        ];
        assert_eq!(from_events("j", &events[..1], &["old".into()]), None);
        assert_eq!(from_events("j", &events[..2], &[]), None);
        assert_eq!(from_events("j", &events, &[]).unwrap().text("/status/conditions/0/type"), "Failed");
    }
}
