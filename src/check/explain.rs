//! Gathers why a workload is not ready. What cannot be read is left out.

use std::collections::HashSet;

use serde_json::Value;

use super::diagnosis;
use super::pods::{Crash, PodDiagnosis, Pods};
use crate::cluster::client::Client;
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
    let mut lines: Vec<_> = diagnosis::failing_conditions(object)
        .iter()
        .map(|condition| format!("condition {condition}"))
        .collect();
    lines.extend(troubles.iter().map(PodDiagnosis::to_string));
    lines.extend(
        diagnosis::warnings(object, &pods.current, &events).iter().map(|warning| format!("event {warning}")),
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
