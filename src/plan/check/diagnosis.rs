//! Finds why a workload is not ready, from its conditions and its events.

use serde_json::Value;

use super::status::describe;
use crate::model::k8s::json::Json;

const MAX_EVENTS: usize = 3;

pub fn failing_conditions(object: &Value) -> Vec<String> {
    let is_failing = |condition: &&Value| {
        let is_bad_news =
            ["Fail", "Stalled", "Degraded"].iter().any(|word| condition.text("/type").contains(word));
        let is_neutral = ["Reconciling", "Suspended"].contains(&condition.text("/type"));
        !is_neutral && is_bad_news == (condition.text("/status") == "True")
    };
    object.conditions().iter().filter(is_failing).map(describe).collect()
}

pub fn time(event: &Value) -> &str {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.into_iter().map(|pointer| event.text(pointer)).max().unwrap_or_default()
}

fn says(event: &Value) -> String {
    format!("{}: {}", event.text("/reason"), event.text("/message").trim())
}

/// The newest warnings about an object, its pods and its ReplicaSets.
pub fn warnings(object: &Value, pods: &[Value], events: &[Value]) -> Vec<String> {
    let replica_set = format!("{}-", object.name());
    let is_about_it = |event: &&Value| {
        let involved = &event["involvedObject"];
        let is_hash = |hash: &str| !hash.contains('-');
        pods.iter().chain([object]).any(|known| known.at("/metadata/uid") == &involved["uid"])
            || involved["kind"] == "ReplicaSet"
                && involved.text("/name").strip_prefix(&replica_set).is_some_and(is_hash)
    };
    let mut found: Vec<_> =
        events.iter().filter(|event| event["type"] == "Warning").filter(is_about_it).collect();
    found.sort_by_key(|event| std::cmp::Reverse(time(event)));
    let mut lines: Vec<_> = found.into_iter().map(says).collect();
    lines.dedup();
    lines.truncate(MAX_EVENTS);
    lines
}
