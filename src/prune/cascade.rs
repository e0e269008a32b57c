//! The one rule for every delete: what would go with the object, and whether that may be.

use std::collections::BTreeSet;
use std::collections::{HashMap, HashSet};
use std::fmt;

use serde_json::Value;

use crate::error::{ApiError, ApiResult};
use crate::inventory::additions;
use crate::k8s::fields::{self, OwnerReference};
use crate::k8s::json::Json;
use crate::k8s::kinds::{self, GroupKind};
use crate::k8s::object::ObjectId;
use crate::plan::references;

/// Deleting an object of one of these kinds destroys data.
pub const DATA_KINDS: [GroupKind; 4] = [kinds::PVC, kinds::PV, kinds::NAMESPACE, kinds::CRD];

/// The namespace is empty for cluster-scoped objects.
pub type OwnerGraphs = HashMap<String, ApiResult<OwnerGraph>>;

/// The live objects that a delete could reach, indexed by what they would go with.
#[derive(Default)]
pub struct OwnerGraph {
    /// The objects of the `DATA_KINDS`, by the uid of each of their direct and indirect owners.
    data_by_owner: HashMap<String, BTreeSet<ObjectId>>,
    /// PVCs, by their Namespace.
    claims_by_namespace: HashMap<ObjectId, Vec<ObjectId>>,
    /// The objects that have to stay, by the uid of each of their direct and indirect owners.
    staying_by_owner: HashMap<String, Vec<Value>>,
    /// The objects that have to stay, by an object that the cluster deletes them with anyway.
    deleted_together: HashMap<ObjectId, Vec<Value>>,
    /// PVCs, by their names without the ordinal of a StatefulSet's pod.
    claims_by_prefix: HashMap<String, Vec<ObjectId>>,
    /// The owners of all these, and their owners in turn, by uid.
    owners: HashMap<String, Value>,
    /// The user may not read the PVCs or one of their owners.
    pub read_error: Option<ApiError>,
}

#[derive(Clone, Debug, Default)]
pub struct Cascade {
    /// Why the object should stay.
    pub loss: Option<Loss>,
    /// The other objects with data that go with it.
    pub data: BTreeSet<ObjectId>,
    /// Objects that have to stay, without the owner references that would take them along. Store these first.
    pub detached: Vec<Value>,
    /// Objects that have to stay, and that the cluster deletes with it, whatever their owners are.
    pub deleted_together: Vec<Value>,
    /// The PVCs that a StatefulSet has made, and leaves behind.
    pub left_claims: Vec<ObjectId>,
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
                f.write_str("its PVCs and their data would be deleted with it (whenDeleted: Delete)")
            }
            Loss::Dependent(id) => {
                write!(f, "it owns {}, whose data would be deleted with it", id.kubectl_name())
            }
            Loss::FieldsOf(manager) => {
                write!(f, "your manifest only added to it, and the rest belongs to {manager}")
            }
        }
    }
}

/// The part of the rule that needs nothing but the object.
pub fn own_loss(live: &Value) -> Option<Loss> {
    if DATA_KINDS.contains(&ObjectId::of(live).group_kind()) {
        Some(Loss::OwnData)
    } else if live.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete" {
        Some(Loss::Claims)
    } else {
        additions::author(live, false).map(|manager| Loss::FieldsOf(manager.into()))
    }
}

impl OwnerGraph {
    /// Builds the graph. `data` has the objects of the `DATA_KINDS`, and `owners` those of both lists by uid.
    pub fn new(data: &[Value], staying: &[Value], owners: HashMap<String, Value>) -> Self {
        let mut new = Self { owners, ..Self::default() };
        for object in data.iter().filter(|object| !is_ephemeral(object)) {
            let id = ObjectId::of(object);
            for owner in new.ancestors(object.owner_references()) {
                new.data_by_owner.entry(owner).or_default().insert(id.clone());
            }
            new.claims_by_namespace.entry(kinds::namespace_id(&id.namespace)).or_default().push(id.clone());
            if let Some((prefix, ordinal)) = object.name().rsplit_once('-')
                && id.group_kind() == kinds::PVC
                && ordinal.parse::<u32>().is_ok()
            {
                new.claims_by_prefix.entry(prefix.into()).or_default().push(id);
            }
        }
        for object in staying {
            let id = ObjectId::of(object);
            for needed in references::of(object, &id.namespace) {
                if references::is_deleted_with(&id, &needed) {
                    new.deleted_together.entry(needed).or_default().push(object.clone());
                }
            }
            for owner in new.ancestors(object.owner_references()) {
                new.staying_by_owner.entry(owner).or_default().push(object.clone());
            }
        }
        new
    }

    /// What deleting `live` would take with it.
    pub fn cascade(&self, live: &Value) -> ApiResult<Cascade> {
        let id = ObjectId::of(live);
        // Operators make PVCs belong to their custom resources. A built-in kind tells by its spec.
        if let Some(error) = &self.read_error
            && !kinds::is_built_in_group(&id.group)
            && !id.namespace.is_empty()
        {
            return Err(error.clone());
        }
        let deleted_together = self.deleted_together.get(&id).cloned().unwrap_or_default();
        let detach = |dependent: &Value| {
            let leads_here = |owner: &&Value| self.ancestors(vec![fields::read(owner)]).contains(live.uid());
            let mut detached = dependent.clone();
            detached["metadata"]["ownerReferences"] = dependent
                .list("/metadata/ownerReferences")
                .iter()
                .filter(|owner| !leads_here(owner))
                .cloned()
                .collect();
            detached
        };
        let dependents = self.staying_by_owner.get(live.uid()).into_iter().flatten();
        let detached = dependents
            .filter(|it| it.uid() != live.uid() && !deleted_together.contains(it))
            .map(detach)
            .collect();
        let mut data = self.data_by_owner.get(live.uid()).cloned().unwrap_or_default();
        let loss = own_loss(live).or_else(|| data.first().cloned().map(Loss::Dependent));
        data.extend(self.claims_by_namespace.get(&id).into_iter().flatten().cloned());
        let templates = if id.group_kind() == kinds::STATEFUL_SET && loss.is_none() {
            live.list("/spec/volumeClaimTemplates")
        } else {
            &[]
        };
        let claims = templates
            .iter()
            .filter_map(|it| self.claims_by_prefix.get(&format!("{}-{}", it.name(), id.name)));
        Ok(Cascade {
            loss,
            data,
            detached,
            deleted_together,
            left_claims: claims.flatten().cloned().collect(),
        })
    }

    /// The uids that these owner references lead to, directly or through other owners.
    fn ancestors<'a>(&'a self, mut open: Vec<OwnerReference<'a>>) -> HashSet<String> {
        let mut found = HashSet::new();
        while let Some(uid) = open.pop().map(|reference| reference.uid) {
            if found.insert(uid.to_owned()) {
                open.extend(self.owners.get(uid).into_iter().flat_map(Json::owner_references));
            }
        }
        found
    }
}

/// The claim of an ephemeral volume is scratch space, which is meant to end with its pod.
pub fn is_ephemeral(data: &Value) -> bool {
    data.owner_references().iter().any(|owner| owner.kind == "Pod" && owner.controller)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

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
        let owners = [
            ("StatefulSet", "set", "Cluster/db"),
            ("Pod", "pod", "StatefulSet/set"),
            ("Loop", "loop", "Loop/loop"),
        ]
        .map(|(kind, name, owner)| (name.to_owned(), object(kind, name, &[owner])));
        let graph = |claim_owner: &str| {
            OwnerGraph::new(
                &[object("PersistentVolumeClaim", "data", &[claim_owner])],
                &[],
                owners.clone().into(),
            )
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
                graph(owner).cascade(&object("Cluster", "db", &[])).unwrap().loss.is_some(),
                is_lost,
                "{owner}"
            );
        }
    }

    #[test]
    fn what_a_source_holds_loses_only_the_owner_that_goes() {
        let held = [
            object("Secret", "login", &["Service/db", "Team/other"]),
            object("Endpoints", "db", &[]),
            object("Endpoints", "web", &[]),
        ];
        let Cascade { loss, detached, deleted_together, .. } =
            OwnerGraph::new(&[], &held, HashMap::new()).cascade(&object("Service", "db", &[])).unwrap();
        assert_eq!(
            (loss, detached, deleted_together),
            (None, vec![object("Secret", "login", &["Team/other"])], vec![object("Endpoints", "db", &[])])
        );
    }
}
