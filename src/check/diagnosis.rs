//! Finds why a workload is not ready, from its conditions and its events.

use serde_json::Value;

use crate::k8s::fields::Condition;
use crate::k8s::json::Json;

const MAX_EVENTS: usize = 3;

pub fn failing_conditions(object: &Value) -> Vec<String> {
    let is_failing = |condition: &Condition| {
        let is_bad_news = ["Fail", "Stalled", "Degraded"].iter().any(|word| condition.name.contains(word));
        let is_neutral = ["Reconciling", "Suspended"].contains(&condition.name);
        !is_neutral && is_bad_news == condition.is_true()
    };
    object.conditions().filter(is_failing).map(|found| found.to_string()).collect()
}

pub fn time(event: &Value) -> &str {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.into_iter().map(|pointer| event.text(pointer)).max().unwrap_or_default()
}

fn describe_event(event: &Value) -> String {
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
    let mut lines: Vec<_> = found.into_iter().map(describe_event).collect();
    lines.dedup();
    lines.truncate(MAX_EVENTS);
    lines
}
