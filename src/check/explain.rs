//! Tells why a workload is not ready, from its conditions, its events and its pods.

use std::collections::HashSet;

use serde_json::Value;

use super::pods::{Crash, PodDiagnosis, Pods};
use crate::cluster::client::Client;
use crate::k8s::fields::Condition;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::kubectl::LogRange;
use crate::model::text::indented;

/// `reason`, followed by what the object's conditions, pods and events add to it.
pub fn with_causes(client: &Client, reason: String, object: Option<&Value>) -> String {
    let Some(object) = object else { return reason };
    let namespace = Some(object.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
    let pods = Pods::of(client, object);
    let troubles = pods.diagnose(object, client.options);
    let events = client
        .list(&kinds::resource(kinds::EVENT), namespace, &[("fieldSelector", "type=Warning")])
        .unwrap_or_default();
    let mut lines: Vec<_> =
        failing_conditions(object).iter().map(|condition| format!("condition {condition}")).collect();
    lines.extend(troubles.iter().map(PodDiagnosis::to_string));
    lines.extend(
        warning_events(object, &pods.current, &events).iter().map(|warning| format!("event {warning}")),
    );
    lines.retain(|line| !reason.contains(line.trim_start_matches("condition ")));
    lines.insert(0, reason);
    // A failed Job says the same in two conditions and an event.
    let mut said = HashSet::new();
    lines.retain(|line| said.insert(line.rsplit(": ").next().unwrap_or_default().to_owned()));
    lines.extend(troubles.iter().filter_map(|trouble| crash_log(client, namespace, trouble)));
    lines.join("\n")
}

fn crash_log(client: &Client, namespace: &str, diagnosis: &PodDiagnosis) -> Option<String> {
    let Crash { container, is_previous } = diagnosis.crash?;
    let pod = ObjectId::new("", "Pod", namespace, diagnosis.pod);
    let log = client.logs(&pod, container, LogRange::Tail { is_previous }).ok()?;
    (!log.trim().is_empty()).then(|| format!("log of {container}:\n{}", indented(&log)))
}

const MAX_EVENTS: usize = 3;

pub fn failing_conditions(object: &Value) -> Vec<String> {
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
pub fn warning_events(object: &Value, pods: &[Value], events: &[Value]) -> Vec<String> {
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
    found.sort_by_key(|event| std::cmp::Reverse(event_time(event)));
    let mut lines: Vec<_> = found.into_iter().map(describe_event).collect();
    lines.dedup();
    lines.truncate(MAX_EVENTS);
    lines
}
