//! Words the explanation of a failure, and adds an object's conditions and events to it.

use serde_json::Value;

use crate::k8s::fields::Condition;
use crate::k8s::json::Json;

/// Lists `reason`, the failing conditions, the `causes` in the pods, and the warning events.
pub fn describe(
    reason: String,
    object: &Value,
    causes: Vec<String>,
    pods: &[Value],
    events: &[Value],
) -> String {
    // A failed Job says the same in two conditions and an event, and a cause may quote an event.
    let add_new = |lines: &mut Vec<String>, word: &str, texts: Vec<String>| {
        for text in texts {
            let message = text.split_once(": ").map_or(&*text, |(_, message)| message);
            if !lines.iter().any(|line| line.contains(message)) {
                lines.push(format!("{word} {text}"));
            }
        }
    };
    let mut lines = vec![reason];
    // The conditions of a pod only repeat that its containers are not ready.
    if object.kind() != "Pod" || causes.is_empty() {
        add_new(&mut lines, "condition", failing_conditions(object));
    }
    lines.extend(causes);
    add_new(&mut lines, "event", warning_events(object, pods, events));
    lines.join("\n")
}

const MAX_EVENTS: usize = 3;

fn failing_conditions(object: &Value) -> Vec<String> {
    let is_failing = |condition: &Condition| {
        let is_bad_news = ["Fail", "Stalled", "Degraded"].iter().any(|word| condition.name.contains(word));
        let is_neutral = ["Reconciling", "Suspended"].contains(&condition.name);
        !is_neutral && is_bad_news == condition.is_true()
    };
    object.conditions().filter(is_failing).map(|found| found.to_string()).collect()
}

pub fn event_time(event: &Value) -> &str {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.into_iter().map(|pointer| event.text(pointer)).max().unwrap_or_default()
}

fn describe_event(event: &Value) -> String {
    format!("{}: {}", event.text("/reason"), event.text("/message").trim())
}

/// The newest warnings about an object, its pods and its ReplicaSets.
fn warning_events(object: &Value, pods: &[Value], events: &[Value]) -> Vec<String> {
    let replica_set = format!("{}-", object.name());
    let is_about_it = |event: &&Value| {
        let involved = &event["involvedObject"];
        let is_hash = |hash: &str| !hash.contains('-');
        pods.iter().chain([object]).any(|known| known.at("/metadata/uid") == &involved["uid"])
            || involved["kind"] == "ReplicaSet"
                && involved.text("/name").strip_prefix(&replica_set).is_some_and(is_hash)
    };
    // The state of the container says this already.
    let is_back_off = |event: &&Value| event.text("/message").starts_with("Back-off restarting");
    let mut found: Vec<_> =
        events.iter().filter(|event| event["type"] == "Warning").filter(is_about_it).collect();
    found.retain(|event| !is_back_off(event));
    found.sort_by_key(|event| std::cmp::Reverse(event_time(event)));
    let mut lines: Vec<_> = found.into_iter().map(describe_event).collect();
    lines.dedup();
    lines.truncate(MAX_EVENTS);
    lines
}
