//! Tells a render that is probably not meant for an inventory.

use std::collections::HashSet;

use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId};
use crate::model::inventory::Inventory;
use crate::model::text::count;

/// Why the render does not fit the inventory, if it does not.
pub fn mismatch(rendered: &[&SourceId], default_namespace: &str, inventory: &Inventory) -> Option<String> {
    if rendered.is_empty() {
        return Some("renders no objects".into());
    }
    // The inventory knows which of its custom objects are cluster-scoped.
    let resolve = |id: &SourceId| {
        let listed =
            Some(id.resolve(false, "")).filter(|cluster_scoped| inventory.contains_key(cluster_scoped));
        listed.unwrap_or_else(|| kinds::guess_id(id, default_namespace))
    };
    let resolved: HashSet<_> = rendered.iter().map(|id| resolve(id)).collect();
    let (example, _) = inventory.first_key_value()?;
    let moved = moving_to_another_namespace(&resolved, inventory);
    // One small object may move among cluster-scoped ones, if the source itself says where to.
    let is_harmless = matches!(moved[..], [only] if !kinds::WORKLOADS.contains(&only.group_kind()))
        && inventory.len() > 2
        && rendered.iter().all(|id| id.namespace.is_some() || resolve(id).namespace.is_empty());
    if resolved.iter().any(|id| inventory.contains_key(id)) {
        let in_namespaces = inventory.keys().filter(|id| !id.namespace.is_empty()).count();
        let is_most = 2 * moved.len() > in_namespaces && !is_harmless;
        is_most
            .then(|| format!("would move most of what is listed, such as {}, to another namespace", moved[0]))
    } else {
        Some(format!("renders none of the {} listed, such as {example}", count(inventory.len(), "object")))
    }
}

/// The listed objects that would end up in another namespace.
fn moving_to_another_namespace<'a>(
    resolved: &HashSet<ObjectId>,
    inventory: &'a Inventory,
) -> Vec<&'a ObjectId> {
    let new: Vec<_> =
        resolved.iter().filter(|id| !id.namespace.is_empty() && !inventory.contains_key(id)).collect();
    let new_names: HashSet<_> = new.iter().map(|id| (&id.kind, &id.name)).collect();
    let namespaces: HashSet<_> = resolved.iter().map(|id| &id.namespace).collect();
    // An overlay may rename its objects too, so a namespace that is left altogether counts.
    let has_moved = |id: &&ObjectId| {
        !resolved.contains(id)
            && (new_names.contains(&(&id.kind, &id.name))
                || !new.is_empty() && !namespaces.contains(&id.namespace))
    };
    inventory.keys().filter(|id| !id.namespace.is_empty()).filter(has_moved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `ROLE` is a ClusterRole, and any other word a ConfigMap as `[NAMESPACE/]NAME`.
    fn ids(words: &str) -> Vec<ObjectId> {
        let id = |word: &str| match word.split_once('/') {
            _ if word == "ROLE" => ObjectId::new(kinds::RBAC, "ClusterRole", "", "r"),
            Some((namespace, name)) => ObjectId::new("", "ConfigMap", namespace, name),
            None => ObjectId::new("", "ConfigMap", "", word),
        };
        words.split(' ').map(id).collect()
    }

    #[test]
    fn one_shared_object_does_not_vouch_for_a_move() {
        let table = [
            ("ROLE a/c", "ROLE c", "a", true),
            ("ROLE a/c", "ROLE renamed", "a", true),
            ("ROLE a/c", "ROLE", "b", true),
            ("ROLE a/c", "ROLE c", "b", false),
            ("ROLE a/c a/d", "ROLE b/x-c b/x-d", "a", false),
            ("a/c a/d own/e", "c d own/e", "b", false),
            ("a/c a/d a/e", "c d a/e", "b", false),
            ("a/c a/d a/e", "a/c a/d b/e", "a", true),
            ("a/c a/d b/c b/d", "b/c b/d", "a", true),
            ("a/c", "a/d", "a", false),
        ];
        for (listed, rendered, default, fits) in table {
            let inventory = ids(listed).into_iter().map(|id| (id, Default::default())).collect();
            let as_written = |ObjectId { group, kind, namespace, name }| SourceId {
                group,
                kind,
                namespace: Some(namespace).filter(|it| !it.is_empty()),
                name,
            };
            let sources: Vec<_> = ids(rendered).into_iter().map(as_written).collect();
            let found = mismatch(&Vec::from_iter(&sources), default, &inventory);
            assert_eq!(found.is_none(), fits, "{rendered} in {default} for {listed}: {found:?}");
        }
    }
}
