//! The plugin's table of merge keys, against what the server publishes.

#[path = "../../src/drift/merge_keys.rs"]
mod table;

use std::collections::BTreeSet;

use lab::Value;

use crate::support::lab;

/// A list's parent and name, with its merge key if an apply merges it. A list of strings has an empty key.
type List = (String, String, Option<String>);

fn collect(schema: &Value, name: &str, definitions: &Value, lists: &mut BTreeSet<List>) {
    let schema = schema.get("items").unwrap_or(schema);
    let reference = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next());
    let schema = reference.map_or(schema, |name| &definitions[name]);
    // A source sets no status, and a CRD's schema is stored as it is given.
    let is_relevant = |(key, _): &(&String, &Value)| !["status", "openAPIV3Schema"].contains(&key.as_str());
    for (key, field) in schema["properties"].as_object().into_iter().flatten().filter(is_relevant) {
        if field["type"] == "array" {
            let is_merged =
                field["x-kubernetes-patch-strategy"].as_str().is_some_and(|it| it.contains("merge"));
            let merge_key = field["x-kubernetes-patch-merge-key"].as_str().unwrap_or_default();
            lists.insert((name.into(), key.clone(), is_merged.then(|| merge_key.into())));
        }
        collect(field, key, definitions, lists);
    }
}

#[test]
fn the_table_of_merge_keys_agrees_with_the_servers_openapi_document() {
    let document: Value = serde_json::from_str(&lab().kubectl("get --raw /openapi/v2")).unwrap();
    let (definitions, mut lists) = (&document["definitions"], BTreeSet::new());
    for (name, schema) in definitions.as_object().unwrap() {
        let is_object =
            schema["properties"]["metadata"]["$ref"].as_str().is_some_and(|it| it.ends_with(".ObjectMeta"));
        if name.starts_with("io.k8s.") && is_object && !name.ends_with(".ComponentStatus") {
            collect(schema, "", definitions, &mut lists);
        }
    }
    assert!(lists.contains(&("spec".into(), "containers".into(), Some("name".into()))));

    lists.retain(|(parent, list, key)| match (table::of(parent, list), key) {
        (Some([]), Some(key)) => !key.is_empty(),
        (Some(ours), Some(key)) => !ours.contains(&key.as_str()),
        (ours, key) => ours.is_some() || key.is_some(),
    });
    assert!(lists.is_empty(), "the table is wrong about {lists:?}");
}
