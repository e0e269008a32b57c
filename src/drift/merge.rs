//! A three-way merge, for the few cases where neither kubectl nor the server can do it for us.

use std::collections::HashSet;

use serde_json::Value;

use super::managed_fields::{item_key, matching_item};
use super::normalize::{self, FieldPath};
use super::{nulls, stale};
use crate::k8s::json::Json;
use crate::k8s::object::last_applied;

/// The merge keys that the server goes by, and kubectl leaves out.
const SECOND_KEYS: [&str; 2] = ["protocol", "whenUnsatisfiable"];

/// The live object with the source's fields, and without those that left the source.
pub fn onto(live: &Value, source: &Value) -> Value {
    let (last, mut live) = (last_applied(live).unwrap_or_default(), live.clone());
    for field in [stale::conflicting_fields(source, &live), stale::dropped_fields(source, &live)].concat() {
        field.remove(&mut live);
        // The server also removes a map that the last of its fields has left.
        let around = field.outermost_missing(source);
        if around.get(&live).is_some_and(is_hollow) {
            around.remove(&mut live);
        }
    }
    let [last, source] = [&last, source].map(|side| nulls::for_client_side(side, &live));
    merge(&normalize::as_stored(&last), &normalize::as_stored(&source), &live, FieldPath::root(&live))
}

fn is_hollow(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.values().all(is_hollow))
}

fn merge(last: &Value, source: &Value, live: &Value, path: FieldPath) -> Value {
    match (source, live) {
        (Value::Object(wanted), Value::Object(found)) => {
            let mut merged = found.clone();
            for (key, earlier) in last.entries("").filter(|(key, _)| !wanted.contains_key(*key)) {
                // Others' labels and annotations stay when the last of ours goes.
                let rest = (path.is_metadata() && earlier.is_object())
                    .then(|| merge(earlier, &Value::Object(Default::default()), &live[key], path.enter(key)));
                match rest.filter(|rest| rest.entries("").next().is_some()) {
                    Some(rest) => merged.insert(key.clone(), rest),
                    None => merged.remove(key),
                };
            }
            for (key, wanted) in wanted {
                match merge(&last[key], wanted, &live[key], path.enter(key)) {
                    Value::Null if !live[key].is_null() => merged.remove(key),
                    Value::Null => None,
                    value => merged.insert(key.clone(), value),
                };
            }
            merged.into()
        }
        (Value::Array(wanted), Value::Array(found))
            if let Some(keys) = path.merge_keys()
                && [wanted, found].iter().all(|list| has_unique_names(list, keys)) =>
        {
            let ours = wanted.iter().map(|item| {
                merge(matching_item(last.list(""), item, keys), item, matching_item(found, item, keys), path)
            });
            let is_foreign = |item: &&Value| {
                [wanted, last.list("")].iter().all(|list| matching_item(list, item, keys).is_null())
            };
            ours.chain(found.iter().filter(is_foreign).cloned()).collect()
        }
        (Value::Array(_), Value::Array(_)) if super::equals(source, live, path) => live.clone(),
        _ if normalize::is_same(source, live, path) => live.clone(),
        _ => source.clone(),
    }
}

/// Whether two items of any list have the same key to kubectl, which would then lose one.
pub fn shares_a_key(value: &Value, path: FieldPath) -> bool {
    let has_twins = |key: &&str| {
        let mut seen = HashSet::new();
        value.list("").iter().filter_map(|item| item.get(key)).any(|key| !seen.insert(key))
    };
    path.merge_keys().unwrap_or_default().iter().filter(|key| !SECOND_KEYS.contains(key)).any(has_twins)
        || value.list("").iter().any(|item| shares_a_key(item, path))
        || value.entries("").any(|(key, field)| shares_a_key(field, path.enter(key)))
}

fn has_unique_names(list: &[Value], keys: &[&str]) -> bool {
    let mut seen = HashSet::new();
    list.iter().all(|item| seen.insert(item_key(item, keys)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::json;
    use crate::k8s::object::LAST_APPLIED;
    use crate::testing::yaml;

    #[test]
    fn ours_changes_and_the_rest_stays() {
        let pod = |containers: &str| {
            yaml(&format!("{{apiVersion: v1, kind: Pod, spec: {{containers: {containers}}}}}"))
        };
        let mut live =
            pod("[{name: a, image: '1', tty: true, imagePullPolicy: Never}, {name: old}, {name: injected}]");
        json::set(
            &mut live,
            &LAST_APPLIED,
            pod("[{name: a, image: '1', tty: true}, {name: old}]").to_string().into(),
        );
        let merged = onto(&live, &pod("[{name: a, image: '2', args: []}]"));
        assert_eq!(
            merged["spec"],
            pod("[{name: a, image: '2', imagePullPolicy: Never}, {name: injected}]")["spec"]
        );
    }

    #[test]
    fn twins_count_only_in_the_lists_that_kubectl_merges() {
        for (spec, has_twins) in [
            ("ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]", true),
            ("ports: [{port: 53, protocol: TCP}, {port: 54, protocol: TCP}]", false),
            ("containers: [{name: a, env: [{name: A}, {name: A}]}]", true),
            ("containers: [{name: a, env: [{name: A}]}, {name: b, env: [{name: A}]}]", false),
            ("egress: [{ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]}]", false),
        ] {
            let object = yaml(&format!("{{apiVersion: v1, spec: {{{spec}}}}}"));
            assert_eq!(shares_a_key(&object, FieldPath::root(&object)), has_twins, "{spec}");
        }
    }

    #[test]
    fn finalizers_add_up_and_a_new_strategy_clears_the_old() {
        let web = |finalizers, strategy| {
            yaml(&format!(
                "{{apiVersion: apps/v1, metadata: {{finalizers: {finalizers}}}, spec: {{strategy: {strategy}}}}}"
            ))
        };
        let live = web("[ours, theirs]", "{type: RollingUpdate, rollingUpdate: {maxSurge: 1}}");
        assert_eq!(
            onto(&live, &web("[ours]", "{type: Recreate}")),
            web("[ours, theirs]", "{type: Recreate}")
        );
    }
}
