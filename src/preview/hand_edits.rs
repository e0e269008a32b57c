//! The fields that people have added to a live object. An apply leaves them, so no diff shows them.

use serde_json::Value;

use crate::drift::managed_fields::{self, Field};
use crate::drift::{normalize, stale};
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::object::LAST_APPLIED;

/// The field managers of the tools that people change an object with.
pub const MANAGERS: [&str; 8] = [
    "kubectl-annotate",
    "kubectl-edit",
    "kubectl-label",
    "kubectl-patch",
    "kubectl-replace",
    "kubectl-rollout",
    "kubectl-set",
    "k9s",
];
/// The annotation of `kubectl rollout restart` changes nothing about the pods.
const RESTARTED_AT: [&str; 5] =
    ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

/// A sentence for each such manager that owns fields which `source` lacks and which are still there `after` the run.
pub fn describe(source: &Value, live: &Value, after: &Value) -> Vec<String> {
    let source = normalize::as_stored(source);
    let describe = |entry: &Value| {
        let ManagedFieldsEntry { manager, subresource, .. } = ManagedFieldsEntry::of(entry);
        if !MANAGERS.contains(&manager) || subresource == "status" {
            return None;
        }
        let mut fields = stale::missing_from(&source, &entry["fieldsV1"]);
        fields.retain(|field| {
            field.get(after).is_some()
                && ![Field::of(&RESTARTED_AT), Field::of(&LAST_APPLIED)].contains(field)
        });
        let names = Vec::from_iter(fields.iter().map(Field::to_string)).join(", ");
        (!fields.is_empty()).then(|| format!("{manager} has set {names}, which the source lacks"))
    };
    managed_fields::entries(live).iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn only_what_a_person_has_added_and_the_run_leaves_is_named() {
        let source = yaml("{apiVersion: v1, kind: Secret, stringData: {ours: a}}");
        let live = yaml(
            "{data: {ours: x, added: x, going: x, filled: x}, metadata: {managedFields: [
              {manager: kubectl-edit, fieldsV1: {'f:data': {'f:ours': {}, 'f:added': {}, 'f:going': {}}}},
              {manager: operator, fieldsV1: {'f:data': {'f:filled': {}}}}]}}",
        );
        assert_eq!(
            describe(&source, &live, &yaml("data: {ours: a, added: x, filled: x}")),
            ["kubectl-edit has set data.added, which the source lacks"]
        );
    }
}
