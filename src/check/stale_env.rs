//! A pod reads its environment once, so it misses a change to a ConfigMap or Secret.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::drift;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;
use crate::plan::restarts;
use crate::run_options::RunOptions;
use crate::text;

/// The keys that a run has changed, by ConfigMap or Secret.
pub type ChangedKeys = HashMap<ObjectId, BTreeSet<String>>;

/// The changed keys of each existing ConfigMap or Secret that the step has written.
pub fn changed_keys(objects: &[Outcome]) -> ChangedKeys {
    let written = objects.iter().filter(|outcome| outcome.is_config() && outcome.change().is_write());
    written
        .filter_map(|outcome| Some((outcome.object.id.clone(), restarts::changed_keys(outcome)?)))
        .collect()
}

/// The note for a workload that reads a changed key into its environment, and does not roll.
pub fn note(outcome: &Outcome, changed: &ChangedKeys, options: &RunOptions) -> Option<String> {
    let id = &outcome.object.id;
    if changed.is_empty() || !kinds::ROLLOUT_KINDS.contains(&id.group_kind()) {
        return None;
    }
    let live = outcome.live().value()?;
    let rolls = outcome.deletion().is_some()
        || outcome.change().is_write() && !drift::has_same_template(outcome.source(), &live);
    if rolls || live.at("/spec/replicas") == 0 {
        return None;
    }
    let reads = |entry: &Value| {
        let ways = [
            ("/configMapRef", "ConfigMap"),
            ("/secretRef", "Secret"),
            ("/valueFrom/configMapKeyRef", "ConfigMap"),
            ("/valueFrom/secretKeyRef", "Secret"),
        ];
        ways.into_iter().find_map(|(pointer, kind)| {
            let reference = entry.at(pointer);
            let (source, keys) =
                changed.get_key_value(&ObjectId::new("", kind, &id.namespace, reference.text("/name")))?;
            keys.iter().any(|key| reference.get("key").is_none_or(|read| read == key)).then_some(source)
        })
    };
    let containers = ["containers", "initContainers"]
        .into_iter()
        .flat_map(|list| live.at("/spec/template/spec")[list].list(""));
    let source = containers
        .flat_map(|container| [container.list("/envFrom"), container.list("/env")])
        .flatten()
        .find_map(reads)?;
    let (source, name) = (source.kubectl_name(), id.kubectl_name());
    let restart = text::kubectl(options, &["-n", &id.namespace, "rollout", "restart", &name]);
    Some(format!(
        "the pods of {name} keep the old values of {source} in their environment. The setting \
         restartOnConfigChange would roll them at later edits within their step. For this one, run: {restart}"
    ))
}
