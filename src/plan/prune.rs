//! Whose an object is, and whether it may be pruned.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::order::{self, Tier, Wave};
use super::{corrections, owners, pods};
use crate::model::inventory::{Claim, Inventory};
use crate::model::json::{self, Json};
use crate::model::kinds;
use crate::model::object::{Object, ObjectId, last_applied, mode_label};

/// Recognises what an apply of `object` leaves behind, before its uid is known.
pub fn intent(object: &Object) -> String {
    digest(&serde_json::from_str(&corrections::last_applied_text(object)).unwrap_or_default())
}

fn digest(last_applied: &Value) -> String {
    Sha256::digest(last_applied.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `live` is the object that we applied, and not someone else's under the same name.
pub fn is_ours(claim: &Claim, live: &Value) -> bool {
    claim.uid.as_deref() == Some(live.text("/metadata/uid"))
        || claim.intent.as_ref().is_some_and(|intent| match last_applied(live) {
            Some(last) => digest(&last) == *intent,
            None => owners::our_apply(live).is_some() || mode_label(live).is_some(),
        })
}

/// Why a render is probably not meant for this inventory.
pub fn mismatch(rendered: &[ObjectId], default_namespace: &str, inventory: &Inventory) -> Option<String> {
    let is_listed = |id: &ObjectId| {
        let namespaces = ["", if id.namespace.is_empty() { default_namespace } else { &id.namespace }];
        namespaces.iter().any(|namespace| {
            inventory.contains_key(&ObjectId { namespace: (*namespace).into(), ..id.clone() })
        })
    };
    if rendered.is_empty() {
        return Some("renders no objects".into());
    }
    let (example, _) = inventory.first_key_value().filter(|_| !rendered.iter().any(is_listed))?;
    Some(format!("renders none of the {} objects that are listed, such as {example}", inventory.len()))
}

/// Why an object is never pruned.
pub fn protection(id: &ObjectId, live: &Value) -> Option<&'static str> {
    if kinds::holds_data(id) {
        Some("deleting it could destroy data; delete it by hand")
    } else if json::get(live, &["metadata", "annotations", "yconverge/prune"])
        .is_some_and(|value| value == "false")
    {
        Some("it has the annotation yconverge/prune: \"false\"")
    } else {
        None
    }
}

/// Objects go in the reverse of the order in which they came.
pub fn rank(id: &ObjectId) -> std::cmp::Reverse<(Tier, Wave, bool)> {
    // A custom resource may need its operator to run its finalizer.
    std::cmp::Reverse((order::tier_by_kind(id), order::wave(id), !kinds::is_built_in_group(&id.group)))
}

/// For each object that is in use, one of its users. `going` has the uids of what is being pruned.
pub fn users(workloads: &[Value], going: &HashSet<String>) -> HashMap<ObjectId, ObjectId> {
    let mut going = going.clone();
    // A pod belongs to a ReplicaSet or a Job, which belongs to a Deployment or a CronJob.
    for _ in 0..2 {
        for workload in workloads {
            if workload
                .list("/metadata/ownerReferences")
                .iter()
                .any(|owner| going.contains(owner.text("/uid")))
            {
                going.insert(workload.text("/metadata/uid").into());
            }
        }
    }
    let is_active = |workload: &&Value| {
        let is_history = workload["kind"] == "ReplicaSet"
            && workload.at("/spec/replicas") == 0
            && !workload.list("/metadata/ownerReferences").is_empty();
        let is_finished = ["Succeeded", "Failed"].contains(&workload.text("/status/phase"));
        !is_history && !is_finished && !going.contains(workload.text("/metadata/uid"))
    };
    let uses = |workload: &Value| {
        let user = ObjectId::of(workload);
        pods::references(workload, &user.namespace).into_iter().map(move |used| (used, user.clone()))
    };
    workloads.iter().filter(is_active).flat_map(uses).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::object::LAST_APPLIED;
    use crate::plan::yaml;

    #[test]
    fn an_interrupted_write_is_recognised_by_its_source() {
        let object =
            Object::from_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: n}}");
        let claim = Claim { uid: None, intent: Some(intent(&object)) };
        let mut live = yaml("metadata: {uid: u}");
        assert!(!is_ours(&claim, &live));
        assert!(is_ours(&claim, &corrections::with_last_applied(live.clone(), &object)));
        json::set(&mut live, &LAST_APPLIED, r#"{"someone":"else"}"#.into());
        assert!(!is_ours(&claim, &live));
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
