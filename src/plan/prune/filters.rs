//! Whether an object may be pruned, and in which order.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::apply::groups::{self, Stage};
use crate::plan::apply::waves::{self, Wave};
use crate::plan::planned::{PendingWrite, PlannedObject};
use crate::plan::references;

/// An annotation or label, and the entry of its value that asks for the object to be kept.
const KEEP_MARKS: [(&str, &str); 4] = [
    ("yconverge/prune", "false"),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
];

/// The mark that keeps an object, as `key: "value"`.
pub fn keep_mark(object: &Value) -> Option<String> {
    let has = |(key, word): &(&str, &str)| {
        let values = object.annotation(key).into_iter().chain(object.label(key));
        values.flat_map(|value| value.split(',')).any(|entry| entry.trim().eq_ignore_ascii_case(word))
    };
    KEEP_MARKS.into_iter().find(has).map(|(key, word)| format!("{key}: {word:?}"))
}

/// Objects go in the reverse of the order in which they came.
pub fn rank(id: &ObjectId) -> std::cmp::Reverse<(Stage, Wave, bool)> {
    // A custom resource may need its operator to run its finalizer.
    std::cmp::Reverse((groups::stage_by_kind(id), waves::wave(id), !kinds::is_built_in_group(&id.group)))
}

/// For each object that is in use, one of its users. `going` has the live objects that a prune
/// means to delete. One that is in use stays, and so is a user itself.
pub fn users(live: &[Value], planned: &[PlannedObject], going: &[&Value]) -> HashMap<ObjectId, ObjectId> {
    let pending: HashMap<_, _> =
        planned.iter().filter_map(|object| Some((&object.id, object.pending_write?))).collect();
    let pending_write = |object: &Value| pending.get(&ObjectId::of(object)).copied();
    let renewed = live.iter().filter(|object| pending_write(object) == Some(PendingWrite::Awaited));
    let mut going = going.to_vec();
    loop {
        let gone =
            with_dependents(going.iter().copied().chain(renewed.clone()).map(Json::uid).collect(), live);
        let mut users = HashMap::new();
        for object in planned {
            users.extend(object.needs.iter().map(|needed| (needed.clone(), object.id.clone())));
        }
        for object in live.iter().filter(|object| {
            is_active(object) && !gone.contains(object.uid()) && pending_write(object).is_none()
        }) {
            let user = ObjectId::of(object);
            users.extend(
                references::of(object, &user.namespace).into_iter().map(|needed| (needed, user.clone())),
            );
        }
        if going.extract_if(.., |object| users.contains_key(&ObjectId::of(object))).count() == 0 {
            return users;
        }
    }
}

fn with_dependents<'a>(mut uids: HashSet<&'a str>, live: &'a [Value]) -> HashSet<&'a str> {
    // A pod belongs to a ReplicaSet or a Job, which belongs to a Deployment or a CronJob.
    for _ in 0..2 {
        for object in live {
            if object.owner_references().iter().any(|owner| uids.contains(owner.text("/uid"))) {
                uids.insert(object.uid());
            }
        }
    }
    uids
}

fn is_active(object: &Value) -> bool {
    let is_history = object.kind() == "ReplicaSet"
        && object.at("/spec/replicas") == 0
        && !object.owner_references().is_empty();
    !is_history && !["Succeeded", "Failed"].contains(&object.phase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn the_marks_of_other_tools_count() {
        let table = [
            ("annotations: {helm.sh/resource-policy: Keep}", true),
            ("labels: {kustomize.toolkit.fluxcd.io/prune: disabled}", true),
            ("annotations: {argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'}", true),
            ("annotations: {argocd.argoproj.io/sync-options: PruneLast=true}", false),
            ("annotations: {yconverge/prune: 'true'}", false),
        ];
        for (metadata, is_kept) in table {
            assert_eq!(
                keep_mark(&yaml(&format!("metadata: {{{metadata}}}"))).is_some(),
                is_kept,
                "{metadata}"
            );
        }
    }

    #[test]
    fn a_pruned_workload_holds_nothing_back_and_what_is_kept_does() {
        let spec = "containers: [], serviceAccountName: ci";
        let live = [
            format!("{{kind: Pod, metadata: {{uid: p, name: p, ownerReferences: [{{uid: r}}]}}, spec: {{{spec}}}}}"),
            format!("{{kind: ReplicaSet, metadata: {{uid: r, ownerReferences: [{{uid: d}}]}}, spec: {{replicas: 0, template: {{spec: {{{spec}}}}}}}}}"),
            "{kind: ServiceAccount, metadata: {uid: s, name: ci}, imagePullSecrets: [{name: pull}]}".into(),
        ]
        .map(|text| yaml(&text));
        let (deployment, pull) = (yaml("metadata: {uid: d}"), ObjectId::new("", "Secret", "", "pull"));
        assert_eq!(users(&live, &[], &[&live[2]])[&pull].name, "ci");
        assert!(!users(&live, &[], &[&live[2], &deployment]).contains_key(&pull));
    }
}
