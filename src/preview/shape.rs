//! An object's shape is all that the server's check of fields can see of it. One answer holds for a shape.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::k8s::object::ObjectId;
use crate::k8s::{json, kinds};
use crate::plan::outcome::Outcome;

/// Every string below one of these keys is free text to a decoder.
const FREE_TEXT: [&str; 7] =
    ["name", "labels", "annotations", "matchLabels", "selector", "image", "serviceAccountName"];

type ShapeDigest = [u8; 32];

/// The shapes that the server has accepted in this run, in any step.
#[derive(Default)]
pub struct ValidShapes(Mutex<HashSet<ShapeDigest>>);

impl ValidShapes {
    pub fn contains(&self, outcome: &Outcome) -> bool {
        let shape = digest(outcome);
        self.0.lock().contains(&shape)
    }

    /// A custom resource is left out, as a later step may change its CRD.
    pub fn insert(&self, outcome: &Outcome) {
        let shape = kinds::is_built_in_group(&outcome.object.id.group).then(|| digest(outcome));
        self.0.lock().extend(shape);
    }
}

/// Positions in `objects`. Those of one set differ in free text alone.
pub fn group_by_shape(objects: &[&Outcome]) -> Vec<Vec<usize>> {
    let mut sets: HashMap<ShapeDigest, Vec<usize>> = HashMap::new();
    for (at, outcome) in objects.iter().enumerate() {
        sets.entry(digest(outcome)).or_default().push(at);
    }
    sets.into_values().collect()
}

fn digest(outcome: &Outcome) -> ShapeDigest {
    Sha256::digest(shape(outcome.source().clone()).to_string()).into()
}

/// Whether the live object has the source's shape, which proves that the server accepts it. A custom
/// resource proves nothing, as the step may have changed its CRD since the read.
pub fn is_stored(outcome: &Outcome) -> bool {
    kinds::is_built_in_group(&outcome.object.id.group)
        && outcome
            .live()
            .value()
            .is_some_and(|live| is_part_of(&shape(outcome.source().clone()), &shape(live)))
}

fn is_part_of(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(key, field)| whole.get(key).is_some_and(|found| is_part_of(field, found)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() <= whole.len() && part.iter().zip(whole).all(|(item, found)| is_part_of(item, found))
        }
        _ => part == whole,
    }
}

fn shape(mut object: Value) -> Value {
    if ObjectId::of(&object).group_kind() == kinds::CONFIG_MAP
        && let Some(data) = object.get_mut("data")
    {
        json::edit_strings(data, &String::clear);
    }
    blank_free_text(&mut object);
    object
}

fn blank_free_text(value: &mut Value) {
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        if FREE_TEXT.contains(&key.as_str()) {
            json::edit_strings(field, &String::clear);
        } else {
            blank_free_text(field);
        }
    }
    for item in value.as_array_mut().into_iter().flatten() {
        blank_free_text(item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_free_text_may_differ_within_a_set() {
        let pods = [
            "name: a, image: one, resources: {limits: {cpu: '1'}}",
            "name: b, image: two, resources: {limits: {cpu: '1'}}",
            "name: c, image: 3, resources: {limits: {cpu: '1'}}",
            "name: d, imge: one, resources: {limits: {cpu: '1'}}",
            "name: e, image: one, resources: {limits: {cpu: one}}",
        ]
        .map(|container| format!("metadata: {{name: p}}, spec: {{containers: [{{{container}}}]}}"))
        .map(|body| Outcome::from_yaml(&format!("{{apiVersion: v1, kind: Pod, {body}}}"), None));
        let mut sets = group_by_shape(&Vec::from_iter(&pods));
        sets.sort();
        assert_eq!(sets, [vec![0, 1], vec![2], vec![3], vec![4]]);
    }

    #[test]
    fn the_live_object_vouches_only_for_the_fields_and_types_that_it_has() {
        let live = "data: {a: eA==}, spec: {containers: [{image: one, tty: true}]}";
        for (kind, source, expected) in [
            ("Pod", "spec: {containers: [{image: two}]}", true),
            ("Pod", "spec: {containers: [{image: 2}]}", false),
            ("Pod", "spec: {containers: [{image: two, typo: null}]}", false),
            ("Pod", "spec: {containers: [{image: one}, {typo: x}]}", false),
            ("ConfigMap", "data: {a: edited}", true),
            ("ConfigMap", "data: {a: 1}", false),
            ("Secret", "data: {a: no base64}", false),
        ] {
            let object = |body| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}, {body}}}");
            let outcome = Outcome::from_yaml(&object(source), Some(&object(live)));
            assert_eq!(is_stored(&outcome), expected, "{kind} {source}");
        }
        let custom = "{apiVersion: x.test/v1, kind: Thing, metadata: {name: a}}";
        assert!(!is_stored(&Outcome::from_yaml(custom, Some(custom))));
    }
}
