//! Finds the objects that the server's check of fields cannot tell apart, so that one is asked for all.

use std::collections::HashMap;

use serde_json::Value;

use super::state::ObjectState;
use crate::model::k8s::json;

/// Every string below one of these keys is free text to a decoder.
const FREE_TEXT: [&str; 7] =
    ["name", "labels", "annotations", "matchLabels", "selector", "image", "serviceAccountName"];

/// Positions in `objects`. Those of one set differ in free text alone.
pub fn sets(objects: &[&ObjectState]) -> Vec<Vec<usize>> {
    let mut sets: HashMap<Value, Vec<usize>> = HashMap::new();
    for (at, state) in objects.iter().enumerate() {
        let mut shape = state.source().clone();
        blank_free_text(&mut shape);
        sets.entry(shape).or_default().push(at);
    }
    sets.into_values().collect()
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
        .map(|body| ObjectState::from_yaml(&format!("{{apiVersion: v1, kind: Pod, {body}}}"), None));
        let mut sets = sets(&Vec::from_iter(&pods));
        sets.sort();
        assert_eq!(sets, [vec![0, 1], vec![2], vec![3], vec![4]]);
    }
}
