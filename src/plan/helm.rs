//! What Helm would do with a chart's objects, and a render alone does not.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::Object;

const INSTALL_HOOKS: [&str; 5] =
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];

fn hooks(object: &Value) -> Option<&str> {
    object.annotation("helm.sh/hook")
}

/// The hooks of an object that is only for a delete, a rollback or a test.
pub fn unwanted_hooks(object: &Value) -> Option<&str> {
    hooks(object).filter(|hooks| {
        !hooks.split(',').any(|hook| INSTALL_HOOKS.contains(&hook.trim().to_lowercase().as_str()))
    })
}

/// Helm creates such a Job or Pod anew for each release, so a chart counts on changing its spec.
pub fn is_hook_job(object: &Object) -> bool {
    matches!(object.id.group_kind(), kinds::JOB | kinds::POD) && hooks(&object.value).is_some()
}

/// Gives `source` the live value wherever `again`, a second render, differs from it.
/// Tells which fields those are.
pub fn keep_random_values(source: &mut Value, again: &Value, live: &Value) -> Vec<String> {
    let mut live = live.clone();
    let decoded = live.entries("/data").filter_map(|(key, value)| {
        Some((key.clone(), String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()?))
    });
    if live.kind() == "Secret" {
        live["stringData"] = decoded.collect();
    }
    let mut kept = Vec::new();
    keep(source, again, &live, "", &mut kept);
    kept
}

fn keep(source: &mut Value, again: &Value, live: &Value, path: &str, kept: &mut Vec<String>) {
    match source {
        _ if source == again || again.is_null() || live.is_null() => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                keep(field, &again[key], &live[key], &format!("{path}.{key}"), kept);
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                // Admission may have added items, so one with a name is found by that.
                let namesake = live
                    .list("")
                    .iter()
                    .find(|other| item.get("name").is_some_and(|name| other["name"] == *name));
                let is_new =
                    namesake.is_none() && item.get("name").is_some_and(|name| again[at]["name"] == *name);
                if !is_new {
                    keep(item, &again[at], namesake.unwrap_or(&live[at]), &format!("{path}[{at}]"), kept);
                }
            }
        }
        _ => {
            source.clone_from(live);
            kept.push(path.trim_start_matches('.').into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn only_what_differs_between_two_renders_takes_the_live_value() {
        let secret = |random: &str| {
            yaml(&format!("{{kind: Secret, stringData: {{pass: {random}, user: edited, new: {random}}}}}"))
        };
        let (mut source, live) = (secret("one"), yaml("{kind: Secret, data: {pass: bGl2ZQ==, user: b2xk}}"));
        assert_eq!(keep_random_values(&mut source, &secret("two"), &live), ["stringData.pass"]);
        assert_eq!(source["stringData"], yaml("{pass: live, user: edited, new: one}"));

        let env = |items: &str| yaml(&format!("env: [{items}]"));
        let mut source = env("{name: A, value: one}, {name: B, value: one}");
        keep_random_values(
            &mut source,
            &env("{name: A, value: two}, {name: B, value: two}"),
            &env("{name: X, value: x}, {name: A, value: live}"),
        );
        assert_eq!(source, env("{name: A, value: live}, {name: B, value: one}"));
    }
}
