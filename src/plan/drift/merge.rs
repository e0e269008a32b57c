//! A three-way merge, for the few cases where neither kubectl nor the server can do it for us.

use std::collections::HashSet;

use serde_json::Value;

use super::normalize::{self, FieldPath};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::last_applied;

/// The live object with the source's fields, and without those that left the source.
pub fn onto(live: &Value, source: &Value) -> Value {
    let last = last_applied(live).unwrap_or_default();
    merge(&normalize::as_stored(&last), &normalize::as_stored(source), live, FieldPath::root(live))
}

fn merge(last: &Value, source: &Value, live: &Value, path: FieldPath) -> Value {
    match (source, live) {
        _ if path.is_union() && source.get("type").is_some_and(|wanted| *wanted != live["type"]) => {
            source.clone()
        }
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
            if [wanted, found].iter().all(|list| has_unique_names(list)) =>
        {
            let named =
                |list: &[Value], item: &Value| list.iter().find(|other| name(other) == name(item)).cloned();
            let ours = wanted.iter().map(|item| {
                let [last, live] = [last.list(""), found].map(|list| named(list, item).unwrap_or_default());
                merge(&last, item, &live, path)
            });
            let is_foreign =
                |item: &&Value| named(wanted, item).is_none() && named(last.list(""), item).is_none();
            let others = found.iter().filter(|item| path.keeps_foreign_items() && is_foreign(item));
            ours.chain(others.cloned()).collect()
        }
        (Value::Array(_), Value::Array(_))
            if source == last && super::compare::is_within(source, live, path) =>
        {
            live.clone()
        }
        _ if normalize::is_same(source, live, path) => live.clone(),
        _ => source.clone(),
    }
}

/// What tells a list item from the others. A string, such as a finalizer, is its own name.
fn name(item: &Value) -> Option<String> {
    match item.get("port").or(item.get("containerPort")) {
        Some(port) => Some(format!("{port}/{}", item["protocol"].as_str().unwrap_or("TCP"))),
        None => item.get("name").unwrap_or(item).as_str().map(Into::into),
    }
}

fn has_unique_names(list: &[Value]) -> bool {
    let mut seen = HashSet::new();
    list.iter().all(|item| name(item).is_some_and(|name| seen.insert(name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::k8s::json;
    use crate::model::k8s::object::LAST_APPLIED;
    use crate::plan::yaml;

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
