//! The one rule for every delete: what would go with the object, and whether that may be.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde_json::Value;

use super::drift::managed_fields;
use super::references;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, GroupKind};
use crate::model::k8s::object::ObjectId;

/// Deleting an object of one of these kinds destroys data.
pub const DATA_KINDS: [GroupKind; 4] = [kinds::PVC, ("", "PersistentVolume"), kinds::NAMESPACE, kinds::CRD];

/// The live objects that a delete could reach.
#[derive(Default)]
pub struct Neighbours {
    /// Those of the `DATA_KINDS`.
    pub data: Vec<Value>,
    /// Those that a source of the plan holds.
    pub held: Vec<Value>,
    /// The owners of both, and their owners in turn, by uid.
    pub owners: HashMap<String, Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Cascade {
    /// Why the object should stay.
    pub loss: Option<Loss>,
    /// Held objects, without the owner references that would take them along. Store these first.
    pub detached: Vec<Value>,
    /// Held objects that the cluster deletes with it, whatever their owners are.
    pub tied: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    OwnData,
    /// The retention policy of a StatefulSet deletes its claims.
    Claims,
    Dependent(ObjectId),
    /// This manager made the object, and the source only added to it.
    FieldsOf(String),
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Loss::OwnData => f.write_str("deleting it could destroy data"),
            Loss::Claims => {
                f.write_str("its claims and their data would be deleted with it (whenDeleted: Delete)")
            }
            Loss::Dependent(id) => {
                write!(f, "it owns {}, whose data would be deleted with it", id.kubectl_name())
            }
            Loss::FieldsOf(manager) => {
                write!(f, "the source only added to it, and the rest belongs to {manager}")
            }
        }
    }
}

/// What deleting `live` would take with it. `is_adopted` tells that it is known to have been there
/// before our first write.
pub fn cascade(live: &Value, is_adopted: bool, neighbours: &Neighbours) -> Cascade {
    let id = ObjectId::of(live);
    let leads_here = |owner: &Value| neighbours.leads_to(owner, live.uid(), &mut HashSet::new());
    let mut cascade = Cascade::default();
    for held in neighbours.held.iter().filter(|held| ObjectId::of(held) != id) {
        let user = ObjectId::of(held);
        if references::is_deleted_with(&user, &id) && references::of(held, &user.namespace).contains(&id) {
            cascade.tied.push(held.clone());
        } else if held.owner_references().iter().any(leads_here) {
            let mut detached = held.clone();
            detached["metadata"]["ownerReferences"] =
                held.owner_references().iter().filter(|owner| !leads_here(owner)).cloned().collect();
            cascade.detached.push(detached);
        }
    }
    let dependent = neighbours
        .data
        .iter()
        .find(|data| !is_ephemeral(data) && data.owner_references().iter().any(leads_here));
    cascade.loss = if DATA_KINDS.contains(&id.group_kind()) {
        Some(Loss::OwnData)
    } else if live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete" {
        Some(Loss::Claims)
    } else if let Some(dependent) = dependent {
        Some(Loss::Dependent(ObjectId::of(dependent)))
    } else {
        other_author(live, is_adopted).map(|manager| Loss::FieldsOf(manager.into()))
    };
    cascade
}

/// The part of the rule that needs nothing but the object.
pub fn own_loss(live: &Value) -> Option<Loss> {
    cascade(live, false, &Neighbours::default()).loss
}

impl Neighbours {
    /// Whether an owner reference leads to `uid`, directly or through other owners.
    fn leads_to<'a>(&'a self, reference: &'a Value, uid: &str, seen: &mut HashSet<&'a str>) -> bool {
        let owner = reference.text("/uid");
        let above = self.owners.get(owner).map_or(&[][..], Json::owner_references);
        owner == uid || seen.insert(owner) && above.iter().any(|next| self.leads_to(next, uid, seen))
    }
}

/// The claim of an ephemeral volume is scratch space, which is meant to end with its pod.
pub fn is_ephemeral(data: &Value) -> bool {
    data.owner_references().iter().any(|owner| owner.kind() == "Pod" && owner["controller"] == true)
}

/// A manager that made the object, and owns content that our server-side apply does not.
fn other_author(live: &Value, is_adopted: bool) -> Option<&str> {
    let ours = &managed_fields::our_apply(live)?["fieldsV1"];
    // A source that has the selector is the whole workload or Service, and has taken it over.
    if !managed_fields::was_server_side(live) || ours.pointer("/f:spec/f:selector").is_some() {
        return None;
    }
    let is_author = |entry: &&Value| {
        let content = || {
            entry.entries("/fieldsV1").filter(|(key, _)| !["f:metadata", "f:status"].contains(&key.as_str()))
        };
        // An update records "." for a map that it has brought into being.
        let has_made_it = is_adopted || content().any(|(_, fields)| fields.get(".").is_some());
        has_made_it
            && entry.get("subresource").is_none()
            && content().any(|(key, fields)| !is_within(fields, &ours[key]))
    };
    managed_fields::entries(live).iter().find(is_author).map(|entry| entry.text("/manager"))
}

fn is_within(fields: &Value, ours: &Value) -> bool {
    !ours.is_null() && fields.entries("").all(|(key, below)| key == "." || is_within(below, &ours[key]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    /// An object whose uid is its name. Each owner is given as `KIND/UID`.
    fn object(kind: &str, name: &str, owners: &[&str]) -> Value {
        let owners = owners.iter().filter_map(|owner| owner.split_once('/'));
        let owners: Vec<_> =
            owners.map(|(kind, uid)| format!("{{kind: {kind}, uid: {uid}, controller: true}}")).collect();
        yaml(&format!(
            "{{kind: {kind}, metadata: {{name: {name}, uid: {name}, ownerReferences: [{}]}}}}",
            owners.join(", ")
        ))
    }

    #[test]
    fn a_claim_is_found_through_any_chain_of_owners() {
        let neighbours = |claim_owner: &str| Neighbours {
            data: vec![object("PersistentVolumeClaim", "data", &[claim_owner])],
            owners: [
                ("StatefulSet", "set", "Cluster/db"),
                ("Pod", "pod", "StatefulSet/set"),
                ("Loop", "loop", "Loop/loop"),
            ]
            .map(|(kind, name, owner)| (name.into(), object(kind, name, &[owner])))
            .into(),
            ..Neighbours::default()
        };
        let table = [
            ("Cluster/db", true),
            ("StatefulSet/set", true),
            ("Pod/pod", false),
            ("Loop/loop", false),
            ("Cluster/other", false),
        ];
        for (owner, is_lost) in table {
            assert_eq!(
                cascade(&object("Cluster", "db", &[]), false, &neighbours(owner)).loss.is_some(),
                is_lost,
                "{owner}"
            );
        }
    }

    #[test]
    fn what_a_source_holds_loses_only_the_owner_that_goes() {
        let held = vec![
            object("Secret", "login", &["Service/db", "Team/other"]),
            object("Endpoints", "db", &[]),
            object("Endpoints", "web", &[]),
        ];
        let Cascade { loss, detached, tied } =
            cascade(&object("Service", "db", &[]), false, &Neighbours { held, ..Neighbours::default() });
        assert_eq!(
            (loss, detached, tied),
            (None, vec![object("Secret", "login", &["Team/other"])], vec![object("Endpoints", "db", &[])])
        );
    }

    #[test]
    fn an_object_is_someone_elses_if_they_made_it_and_own_more_than_we_do() {
        let table = [
            ("{f:data: {.: {}, f:theirs: {}}}", false, true),
            ("{f:data: {f:theirs: {}}}", true, true),
            ("{f:data: {f:theirs: {}}}", false, false),
            ("{f:data: {.: {}, f:ours: {}}}", true, false),
            ("{f:metadata: {f:labels: {.: {}, f:team: {}}}}", true, false),
        ];
        for (theirs, is_adopted, is_theirs) in table {
            let live = yaml(&format!(
                "{{kind: ConfigMap, metadata: {{managedFields: [
                   {{manager: y-cluster, operation: Apply, fieldsV1: {{f:data: {{f:ours: {{}}}}}}}},
                   {{manager: kubeadm, operation: Update, fieldsV1: {theirs}}}]}}}}"
            ));
            let expected = is_theirs.then(|| Loss::FieldsOf("kubeadm".into()));
            assert_eq!(cascade(&live, is_adopted, &Neighbours::default()).loss, expected, "{theirs}");
        }
    }
}
