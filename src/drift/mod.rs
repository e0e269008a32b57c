//! How a live object differs from its source. In any doubt, applying it counts as a change.

pub mod corrections;
pub mod diff;
pub mod managed_fields;
pub mod merge;
mod merge_keys;
pub mod normalize;
pub mod nulls;
pub mod preparation;
pub mod schema;
pub mod stale;

use serde_json::{Map, Value};

use self::normalize::FieldPath;
use crate::k8s::json::{self, Json};
use crate::k8s::object::{LAST_APPLIED, last_applied};

/// Whether the last client-side apply sent this source, and its fields still have their values.
pub fn is_applied(source: &Value, live: &Value) -> bool {
    is_last_applied(source, live) && matches_live(&nulls::for_client_side(source, live), live)
}

/// As `is_applied`, but a list that another manager shares may have more than the source, as the server's defaults do.
pub fn may_be_applied(source: &Value, live: &Value) -> bool {
    let wanted = nulls::for_client_side(source, live);
    is_last_applied(source, live) && is_within(&normalize::as_stored(&wanted), live, FieldPath::root(live))
}

pub fn is_last_applied(source: &Value, live: &Value) -> bool {
    let comparable = |side: &Value| comparable(nulls::for_client_side(side, live).into_owned());
    last_applied(live).is_some_and(|last| comparable(&last) == comparable(source))
}

/// The source without what kubectl adds to the annotation or takes from it.
fn comparable(mut source: Value) -> Value {
    json::remove(&mut source, &["metadata", "namespace"]);
    json::remove(&mut source, &LAST_APPLIED);
    if source.entries("/metadata/annotations").next().is_none() {
        json::remove(&mut source, &["metadata", "annotations"]);
    }
    source
}

/// Whether each field that the source sets has that value in the live object.
pub fn matches_live(source: &Value, live: &Value) -> bool {
    let entries = managed_fields::entries(live);
    let others = entries.iter().filter(|entry| !managed_fields::is_ours(entry));
    let others: Vec<_> = others.map(|entry| entry.at("/fieldsV1")).collect();
    let source = normalize::as_stored(source);
    // Without managedFields, a default cannot be told from someone's edit.
    !entries.is_empty() && contains(&source, live, &others, FieldPath::root(live))
}

/// As `matches_live`, but the live lists may have more items, as admission adds to those of a Pod.
pub fn matches_live_with_extra_items(source: &Value, live: &Value) -> bool {
    fn is_among(source: &Value, live: &Value, path: FieldPath) -> bool {
        match source {
            Value::Array(items) => {
                items.iter().all(|item| live.list("").iter().any(|found| is_among(item, found, path)))
            }
            Value::Object(fields) => {
                fields.iter().all(|(key, field)| is_among(field, &live[key], path.enter(key)))
            }
            _ => source.is_null() || normalize::is_same(source, live, path),
        }
    }
    is_among(&normalize::as_stored(source), live, FieldPath::root(live))
}

/// Whether applying a workload leaves its pod template as it is, as far as can be told.
pub fn has_same_template(source: &Value, live: &Value) -> bool {
    let template = |object: &Value| object.at("/spec/template").clone();
    is_within(&template(source), &template(live), FieldPath::root(live))
        && last_applied(live).is_none_or(|last| template(&last) == template(source))
}

pub fn differing_spec_fields(source: &Value, live: &Value) -> Vec<String> {
    let spec = FieldPath::root(live).enter("spec");
    let differing = source
        .entries("/spec")
        .filter(|(key, wanted)| !is_within(wanted, &live["spec"][key], spec.enter(key)));
    differing.map(|(key, _)| format!("spec.{key}")).collect()
}

pub(super) fn is_within(source: &Value, live: &Value, path: FieldPath) -> bool {
    contains(source, live, &[], path)
}

/// The server adds defaults, so the live value may have more than the source. But an apply would
/// take away what others added to a list or an atomic map, so there the two must be equal.
fn contains(source: &Value, live: &Value, others: &[&Value], path: FieldPath) -> bool {
    match (source, live) {
        (Value::Array(_), _) if !others.is_empty() => equals(source, live, path),
        (Value::Object(wanted), _)
            if others.iter().any(|members| is_empty(members) || path.is_union() && !wanted.is_empty()) =>
        {
            equals(source, live, path)
        }
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(w, f)| is_within(w, f, path))
        }
        (Value::Object(wanted), Value::Object(found)) => wanted.iter().all(|(key, wanted)| {
            let others: Vec<_> = others.iter().filter_map(|fields| fields.get(format!("f:{key}"))).collect();
            contains(wanted, found.get(key).unwrap_or(&Value::Null), &others, path.enter(key))
        }),
        _ => normalize::is_same(source, live, path),
    }
}

/// Whether the values are equal, but for the server's spelling and its well-known defaults.
pub(super) fn equals(source: &Value, live: &Value, path: FieldPath) -> bool {
    match (source, live) {
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(w, f)| equals(w, f, path))
        }
        (Value::Object(wanted), Value::Object(found)) => {
            wanted.iter().all(|(key, w)| equals(w, found.get(key).unwrap_or(&Value::Null), path.enter(key)))
                && found.iter().all(|(key, f)| {
                    wanted.contains_key(key) || normalize::is_default(f, found, path.enter(key))
                })
        }
        _ => normalize::is_same(source, live, path),
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_object().is_some_and(Map::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
}

/// The source gives all of the live value, or leaves it to the server.
fn matches_exactly(source: &Value, live: &Value, path: FieldPath) -> bool {
    equals(source, live, path) || is_empty(source) && path.is_filled_by_others()
}

/// Whether the values match, and our server-side manager owns exactly the source's fields.
pub fn is_applied_server_side(source: &Value, live: &Value) -> bool {
    let Some(entry) = managed_fields::our_apply(live) else { return false };
    let path = FieldPath::root(live);
    // With the annotation there, kubectl still has client-side fields to take over.
    last_applied(live).is_none()
        && entry.api_version() == source.api_version()
        && is_within(&normalize::as_stored(source), live, path)
        && owns(entry.at("/fieldsV1"), &normalize::ownable_fields(source), live, path)
}

fn owns(fields: &Value, source: &Value, live: &Value, path: FieldPath) -> bool {
    let members: Vec<_> = fields.entries("").filter(|(name, _)| *name != ".").collect();
    match source {
        // Owned as a whole, so a key that was dropped from the source shows only in the value.
        Value::Object(_) | Value::Array(_) if members.is_empty() => matches_exactly(source, live, path),
        Value::Object(wanted) => {
            members
                .iter()
                .all(|(name, _)| name.strip_prefix("f:").is_some_and(|key| wanted.contains_key(key)))
                && wanted.iter().all(|(key, wanted)| match fields.get(format!("f:{key}")) {
                    Some(fields) => owns(fields, wanted, &live[key], path.enter(key)),
                    // Nobody need own an empty value, but someone may have filled it.
                    None if path.enter(key).is_left_to_server(wanted) => true,
                    None => is_empty(wanted) && matches_exactly(wanted, &live[key], path.enter(key)),
                })
        }
        Value::Array(wanted) => {
            members.len() == wanted.len()
                && members.iter().all(|(name, fields)| {
                    let position =
                        live.list("").iter().position(|item| managed_fields::is_member(name, item));
                    position.is_some_and(|at| at < wanted.len() && owns(fields, &wanted[at], &live[at], path))
                })
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A source, and what a real server stored for it in each kind of apply.
    fn fixture(name: &str) -> [Value; 3] {
        let path = format!("{}/testdata/live/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let file: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        ["source", "clientSide", "serverSide"].map(|part| file[part].clone())
    }

    #[test]
    fn what_the_server_normalised_is_unchanged() {
        for name in ["deployment", "service", "secret", "role-binding"] {
            let [source, client_side, server_side] = fixture(name);
            assert!(is_applied(&source, &client_side), "{name}");
            assert!(is_applied_server_side(&source, &server_side), "{name}");
        }
    }

    #[test]
    fn drift_is_a_change() {
        let pod = "/spec/template/spec";
        for (name, pointer, drifted) in [
            ("deployment", format!("{pod}/containers/0/resources/requests/cpu"), json!("501m")),
            ("deployment", format!("{pod}/automountServiceAccountToken"), Value::Null),
            ("deployment", format!("{pod}/volumes/0/emptyDir"), Value::Null),
            ("deployment", format!("{pod}/containers/0/env/0/value"), json!("1Gi")),
            ("deployment", "/metadata/labels/value".into(), Value::Null),
            ("secret", "/data/phrase".into(), json!("eA==")),
        ] {
            let [source, mut client_side, mut server_side] = fixture(name);
            for live in [&mut client_side, &mut server_side] {
                *live.pointer_mut(&pointer).unwrap() = drifted.clone();
            }
            assert!(!is_applied(&source, &client_side), "{pointer}");
            assert!(!is_applied_server_side(&source, &server_side), "{pointer}");
        }
    }

    #[test]
    fn a_field_dropped_from_the_source_is_a_change() {
        for (name, path) in
            [("service", ["spec", "selector", "tier"]), ("deployment", ["metadata", "labels", "value"])]
        {
            let [mut source, client_side, server_side] = fixture(name);
            json::remove(&mut source, &path).unwrap();
            assert!(!is_applied(&source, &client_side), "{name}");
            assert!(!is_applied_server_side(&source, &server_side), "{name}");
        }
    }

    #[test]
    fn an_empty_value_that_means_something_counts() {
        let [source, _, live] = fixture("deployment");
        let mut selective = source.clone();
        selective["spec"]["template"]["spec"]["selector"] = json!({});
        assert!(!is_applied_server_side(&selective, &live));

        let (mut source, mut filled) = (source, live);
        source["spec"]["podSelector"] = json!({});
        filled["spec"]["podSelector"] = json!({"matchLabels": {"a": "b"}});
        assert!(!is_applied_server_side(&source, &filled));
    }

    #[test]
    fn what_another_manager_added_inside_a_list_is_a_change() {
        let [source, mut live, _] = fixture("role-binding");
        live["subjects"][0]["namespace"] = "other".into();
        let edit = json!({"manager": "kubectl-edit", "fieldsV1": {"f:subjects": {}}});
        live["metadata"]["managedFields"].as_array_mut().unwrap().push(edit);
        assert!(!is_applied(&source, &live));
    }
}
