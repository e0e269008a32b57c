//! Whether an object may be pruned, and in which order.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::format::text::count;
use crate::model::inventory::Inventory;
use crate::model::k8s::json::{self, Json};
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::apply::groups::{self, Stage};
use crate::plan::apply::waves::{self, Wave};
use crate::plan::references;

/// A workload as the plan has it.
pub struct PlannedWorkload {
    pub workload: Value,
    /// Its step has checks, or `--wait`.
    pub is_awaited: bool,
}

/// Why a render is probably not meant for this inventory.
pub fn mismatch(rendered: &[ObjectId], default_namespace: &str, inventory: &Inventory) -> Option<String> {
    if rendered.is_empty() {
        return Some("renders no objects".into());
    }
    let is_in = |id: &ObjectId, namespace: &str| {
        inventory.contains_key(&ObjectId { namespace: namespace.into(), ..id.clone() })
    };
    let is_listed =
        |id: &ObjectId| is_in(id, if id.namespace.is_empty() { default_namespace } else { &id.namespace });
    if rendered.iter().any(is_listed) {
        return None;
    }
    // With another default namespace, only the cluster-scoped objects would be shared.
    let unplaced: HashSet<_> =
        rendered.iter().filter(|id| id.namespace.is_empty()).map(|id| (&id.kind, &id.name)).collect();
    if let Some(moved) =
        inventory.keys().find(|id| !id.namespace.is_empty() && unplaced.contains(&(&id.kind, &id.name)))
    {
        return Some(format!("would go to the namespace {default_namespace}, but {moved} is listed"));
    }
    let (example, _) = inventory.first_key_value().filter(|_| !rendered.iter().any(|id| is_in(id, "")))?;
    Some(format!("renders none of the {} listed, such as {example}", count(inventory.len(), "object")))
}

pub fn is_exempt(object: &Value) -> bool {
    json::get(object, &["metadata", "annotations", "yconverge/prune"]).is_some_and(|value| value == "false")
}

/// Why an object is never pruned.
pub fn protection(id: &ObjectId, live: &Value) -> Option<&'static str> {
    if kinds::holds_data(id) {
        Some("deleting it could destroy data; delete it by hand")
    } else if is_exempt(live) {
        Some("it has the annotation yconverge/prune: \"false\"")
    } else {
        None
    }
}

/// Objects go in the reverse of the order in which they came.
pub fn rank(id: &ObjectId) -> std::cmp::Reverse<(Stage, Wave, bool)> {
    // A custom resource may need its operator to run its finalizer.
    std::cmp::Reverse((groups::stage_by_kind(id), waves::wave(id), !kinds::is_built_in_group(&id.group)))
}

/// For each object that is in use, one of its users. `going` has the uids of what is being pruned.
pub fn users(workloads: &[Value], going: &HashSet<String>) -> HashMap<ObjectId, ObjectId> {
    let mut going = going.clone();
    // A pod belongs to a ReplicaSet or a Job, which belongs to a Deployment or a CronJob.
    for _ in 0..2 {
        for workload in workloads {
            if workload.owner_references().iter().any(|owner| going.contains(owner.text("/uid"))) {
                going.insert(workload.uid().into());
            }
        }
    }
    let is_active = |workload: &&Value| {
        let is_history = workload["kind"] == "ReplicaSet"
            && workload.at("/spec/replicas") == 0
            && !workload.owner_references().is_empty();
        let is_finished = ["Succeeded", "Failed"].contains(&workload.text("/status/phase"));
        !is_history && !is_finished && !going.contains(workload.uid())
    };
    let uses = |workload: &Value| {
        let user = ObjectId::of(workload);
        references::of(workload, &user.namespace).into_iter().map(move |used| (used, user.clone()))
    };
    workloads.iter().filter(is_active).flat_map(uses).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn a_shared_cluster_role_does_not_vouch_for_another_namespace() {
        let (role, config) = (ObjectId::new(kinds::RBAC, "ClusterRole", "", "r"), |ns, name| {
            ObjectId::new("", "ConfigMap", ns, name)
        });
        let inventory = [role.clone(), config("a", "c")].map(|id| (id, Default::default())).into();
        assert_eq!(mismatch(&[role.clone(), config("", "c")], "a", &inventory), None);
        assert_eq!(mismatch(&[role.clone(), config("", "renamed")], "a", &inventory), None);
        assert!(mismatch(&[role, config("", "c")], "b", &inventory).is_some());
    }

    #[test]
    fn the_pods_of_a_pruned_workload_hold_nothing_back() {
        let spec = "containers: [], volumes: [{configMap: {name: old}}]";
        let workloads = [
            format!("{{kind: Pod, metadata: {{uid: p, name: p, ownerReferences: [{{uid: r}}]}}, spec: {{{spec}}}}}"),
            format!("{{kind: ReplicaSet, metadata: {{uid: r, ownerReferences: [{{uid: d}}]}}, spec: {{replicas: 0, template: {{spec: {{{spec}}}}}}}}}"),
        ]
        .map(|text| yaml(&text));
        let old = ObjectId::new("", "ConfigMap", "", "old");
        assert_eq!(users(&workloads, &HashSet::new())[&old].name, "p");
        assert!(!users(&workloads, &HashSet::from(["d".into()])).contains_key(&old));
    }
}
