//! Which fields of stored objects the server would drop under a CRD's new schema.

use serde_json::Value;

use super::managed_fields;
use crate::k8s::json::Json;

/// A schema under which the server keeps whatever it is given.
const ANYTHING: &Value = &Value::Null;
const TYPE_AND_METADATA: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The versions in which a live CRD's objects are stored, each with a schema of `new` that keeps less of them.
pub fn narrowed_versions<'a>(live: &'a Value, new: &'a Value) -> Vec<(&'a str, &'a Value)> {
    let schema = |version: &'a Value| version.at("/schema/openAPIV3Schema");
    // With no webhook, an object reaches a new storage version with its fields as they are.
    let is_converted = new.text("/spec/conversion/strategy") == "Webhook";
    let mut narrowed = Vec::new();
    for old in live
        .list("/spec/versions")
        .iter()
        .filter(|it| live.list("/status/storedVersions").contains(&it["name"]))
    {
        let applies = |it: &&Value| it["name"] == old["name"] || it["storage"] == true && !is_converted;
        let schemas = new.list("/spec/versions").iter().filter(applies).map(schema);
        narrowed
            .extend(schemas.filter(|new| is_narrower(new, schema(old))).map(|new| (old.text("/name"), new)));
    }
    narrowed
}

fn is_narrower(new: &Value, old: &Value) -> bool {
    if new == ANYTHING || new == old {
        return false;
    }
    // The empty key stands for all the keys that neither schema names.
    let named = new.entries("/properties").chain(old.entries("/properties")).map(|(key, _)| key.as_str());
    let loses =
        |key| member(old, key).is_some_and(|old| member(new, key).is_none_or(|new| is_narrower(new, old)));
    named.chain([""]).any(loses) || is_narrower(item(new), item(old))
}

/// The schema of a map's member, or `None` if the server drops that member.
fn member<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let is_embedded = schema["x-kubernetes-embedded-resource"] == true && TYPE_AND_METADATA.contains(&key);
    let others = Some(&schema["additionalProperties"]).filter(|others| others.is_object());
    let is_open = keeps_unknown_fields(schema) || schema["additionalProperties"] == true;
    if is_embedded {
        Some(ANYTHING)
    } else {
        schema["properties"].get(key).or(others).or(is_open.then_some(ANYTHING))
    }
}

fn item(schema: &Value) -> &Value {
    if keeps_unknown_fields(schema) { ANYTHING } else { &schema["items"] }
}

fn keeps_unknown_fields(schema: &Value) -> bool {
    schema == ANYTHING || schema["x-kubernetes-preserve-unknown-fields"] == true
}

/// The path of a field of `object`, outside its status, that a field manager of `live` has set and `schema` lacks.
pub fn dropped_field(schema: &Value, object: &Value, live: &Value) -> Option<String> {
    let owners: Vec<_> = managed_fields::entries(live).iter().map(|entry| &entry["fieldsV1"]).collect();
    let mut content = object.as_object()?.clone();
    content.retain(|key, _| key != "status" && !TYPE_AND_METADATA.contains(&key.as_str()));
    // Without managedFields, a default cannot be told from what someone has set.
    let owners = if owners.is_empty() { vec![ANYTHING] } else { owners };
    find_dropped(schema, &content.into(), &owners).map(|path| path[1..].into())
}

/// Finds a field that the schema would drop. `owners` has the field sets of those who have set `value` or a part of
/// it.
fn find_dropped(schema: &Value, value: &Value, owners: &[&Value]) -> Option<String> {
    let in_map = value.entries("").find_map(|(key, field)| {
        let owners = managed_fields::owners_of(owners, |member| member.strip_prefix("f:") == Some(key));
        let rest = match member(schema, key) {
            _ if owners.is_empty() => return None,
            Some(schema) => find_dropped(schema, field, &owners)?,
            None => String::new(),
        };
        Some(format!(".{key}{rest}"))
    });
    in_map.or_else(|| {
        value.list("").iter().enumerate().find_map(|(at, value)| {
            let owners = managed_fields::owners_of(owners, |member| managed_fields::is_member(member, value));
            Some(format!("[{at}]{}", find_dropped(item(schema), value, &owners)?))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    const OPEN: &str = "{x-kubernetes-preserve-unknown-fields: true}";

    #[test]
    fn a_schema_is_narrower_if_it_drops_something_that_the_old_one_kept() {
        for (old, new, expected) in [
            ("{properties: {a: {}, b: {}}}", "{properties: {a: {}}}", true),
            ("{properties: {a: {}}}", "{properties: {a: {description: x}, b: {}}}", false),
            ("{items: {properties: {a: {}}}}", "{items: {}}", true),
            ("{additionalProperties: {type: string}}", "{properties: {a: {}}}", true),
            (OPEN, "{properties: {a: {}}}", true),
            ("{properties: {a: {properties: {b: {}}}}}", OPEN, false),
        ] {
            assert_eq!(is_narrower(&yaml(new), &yaml(old)), expected, "{old} to {new}");
        }
    }

    #[test]
    fn only_a_field_outside_the_status_that_someone_has_set_counts() {
        let schema = yaml("properties: {spec: {properties: {list: {items: {properties: {name: {}}}}}}}");
        for (content, owned, expected) in [
            ("spec: {zone: a}", "{f:spec: {f:zone: {}}}", Some("spec.zone")),
            ("spec: {zone: a}", "{f:spec: {.: {}, f:list: {}}}", None),
            ("status: {zone: a}", "{f:status: {f:zone: {}}}", None),
            ("spec: {list: [{name: a, zone: b}]}", "{f:spec: {f:list: {}}}", Some("spec.list[0].zone")),
            (
                "spec: {list: [{name: a, zone: b}]}",
                r#"{f:spec: {f:list: {'k:{"name":"a"}': {f:name: {}}}}}"#,
                None,
            ),
        ] {
            let live = yaml(&format!("{{{content}, metadata: {{managedFields: [{{fieldsV1: {owned}}}]}}}}"));
            assert_eq!(dropped_field(&schema, &live, &live).as_deref(), expected, "{content} {owned}");
        }
    }
}
