//! What a null in a source means. To kubectl it always means "remove this field", which fails on a
//! field that the cluster has filled in for good, such as a PVC's `storageClassName`.

use std::borrow::Cow;

use serde_json::Value;

use super::managed_fields;
use super::normalize::FieldPath;
use crate::k8s::fields::ManagedFieldsEntry;
use crate::k8s::json::Json;
use crate::k8s::object::last_applied;
use crate::plan::mode::{CLIENT_SIDE_MANAGER, SERVER_SIDE_MANAGER};

/// A default counts as the field of whoever wrote the object, and what admission adds is nobody's.
const DEFAULTING_MANAGERS: [&str; 5] =
    [CLIENT_SIDE_MANAGER, SERVER_SIDE_MANAGER, "kube-controller-manager", "kube-scheduler", "k3s"];

/// Whether the object has a null that a create may store, where an apply would drop it. In a field that a built-in kind
/// defines, the server reads a null as no field.
pub fn create_would_store_one(object: &Value) -> bool {
    has_null(object, FieldPath::root(object), |_, field| !field.is_struct_field())
}

/// `counts` gets the path of the map that has the null, and that of the null.
fn has_null(value: &Value, path: FieldPath, counts: fn(FieldPath, FieldPath) -> bool) -> bool {
    let in_field = |(key, field): (&String, &Value)| {
        field.is_null() && counts(path, path.enter(key)) || has_null(field, path.enter(key), counts)
    };
    value.entries("").any(in_field) || value.list("").iter().any(|item| has_null(item, path, counts))
}

/// The source without the nulls that are no opinion. Those that remove what someone has set stay.
pub fn for_client_side<'a>(source: &'a Value, live: &Value) -> Cow<'a, Value> {
    // An empty string is what a create makes of a null in a map.
    without(source, live, |last, live, _| last.is_null() && !live.is_null() && live != "")
}

/// A server-side apply comes to own a field by its null, and the next one then removes its value.
pub fn for_server_side<'a>(source: &'a Value, live: &Value) -> Cow<'a, Value> {
    without(source, live, |_, _, path| path.is_struct_field())
}

/// Judges a null by the field's last applied value, its live value and its path.
type IsNoOpinion = fn(&Value, &Value, FieldPath) -> bool;

fn without<'a>(source: &'a Value, live: &Value, is_no_opinion: IsNoOpinion) -> Cow<'a, Value> {
    let (mut source, path) = (Cow::Borrowed(source), FieldPath::root(source));
    if has_null(&source, path, |map, _| !map.is_metadata() || !map.is_built_in()) {
        let entries = managed_fields::entries(live).iter();
        let owners =
            entries.filter(|entry| !DEFAULTING_MANAGERS.contains(&ManagedFieldsEntry::of(entry).manager));
        let owners: Vec<_> = owners.map(|entry| &entry["fieldsV1"]).collect();
        remove(
            source.to_mut(),
            [&last_applied(live).unwrap_or_default(), live],
            &owners,
            path,
            is_no_opinion,
        );
    }
    source
}

/// `owners` has the field sets of those who have set something at `path`.
fn remove(
    source: &mut Value,
    [last, live]: [&Value; 2],
    owners: &[&Value],
    path: FieldPath,
    rule: IsNoOpinion,
) {
    let owners_of = |is_it: &dyn Fn(&str) -> bool| managed_fields::owners_of(owners, is_it);
    match (source, path.merge_keys()) {
        (Value::Object(fields), _) => fields.retain(|key, value| {
            let owners = owners_of(&|member| member.strip_prefix("f:") == Some(key));
            remove(value, [&last[key], &live[key]], &owners, path.enter(key), rule);
            // The server ignores the timestamp, which generated manifests are full of.
            let is_candidate = value.is_null() && owners.is_empty() && key != "creationTimestamp";
            !(is_candidate && rule(&last[key], &live[key], path.enter(key)))
        }),
        // Any other list is replaced whole, so a null in it is as good as no field.
        (Value::Array(items), Some(keys)) => {
            for item in items {
                let twins = [last, live].map(|list| managed_fields::matching_item(list.list(""), item, keys));
                remove(
                    item,
                    twins,
                    &owners_of(&|member| managed_fields::is_member(member, twins[1])),
                    path,
                    rule,
                );
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_create_stores_a_null_wherever_the_kind_defines_no_field() {
        for (api_version, fields, is_stored) in [
            ("apps/v1", json!({"spec": {"strategy": null}}), false),
            ("apps/v1", json!({"metadata": {"labels": {"track": null}}}), true),
            ("apps/v1", json!({"data": {"raw": {"key": null}}}), true),
            ("example.test/v1", json!({"spec": {"strategy": null}}), true),
        ] {
            let mut object = fields;
            object["apiVersion"] = api_version.into();
            assert_eq!(create_would_store_one(&object), is_stored, "{object}");
        }
    }
}
