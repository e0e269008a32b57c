//! Finds labels and annotations that were meant for the plugin, and that it would ignore.

use serde_json::Value;

use crate::k8s::json::{self, Json};
use crate::model::mode::MODE_LABEL;

const PREFIXES: [&str; 3] = ["yconverge", "yconverge.io", "yolean.se"];

/// The keys that users write, and the fields of `metadata` in which each one counts.
const KEYS: [(&str, &[&str]); 4] = [
    (MODE_LABEL, &["labels"]),
    ("yconverge/hook", &["annotations"]),
    ("yconverge/wave", &["annotations"]),
    ("yconverge/prune", &["annotations", "labels"]),
];

/// Each text goes after the name of the object.
pub fn ignored_keys(object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for field in ["labels", "annotations"] {
        for (written, _) in object["metadata"][field].entries("") {
            let Some((key, fields)) = KEYS.iter().find(|(key, _)| is_meant_as(written, key)) else {
                continue;
            };
            if fields.iter().any(|field| json::get(object, &["metadata", field, key]).is_some()) {
                continue;
            }
            let (actual, wanted) = (with_article(field), with_article(fields[0]));
            found.push(if written == key {
                format!("has {key} as {actual}, which is ignored; make it {wanted}")
            } else {
                format!("has {actual} {written}, which is ignored; did you mean {wanted} {key}?")
            });
        }
    }
    found
}

/// Allows for another of the prefixes, and for other case, punctuation or a plural in the name.
fn is_meant_as(written: &str, key: &str) -> bool {
    let letters = |key: &str| {
        let (_, name) = key.split_once('/').filter(|(prefix, _)| PREFIXES.contains(prefix))?;
        Some(name.to_lowercase().replace(['-', '_', '.'], "").trim_end_matches('s').to_owned())
    };
    letters(written) == letters(key)
}

fn with_article(field: &str) -> &'static str {
    if field == "labels" { "a label" } else { "an annotation" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn a_key_in_the_wrong_place_or_spelling_is_named() {
        for (metadata, expected) in [
            ("labels: {yconverge/hook: pre}", "as a label, which is ignored; make it an annotation"),
            ("annotations: {yconverge/hooks: pre}", "did you mean an annotation yconverge/hook?"),
            ("labels: {yolean.se/wave: '1'}", "did you mean an annotation yconverge/wave?"),
            ("labels: {yolean.se/convergeMode: create}", "did you mean a label yolean.se/converge-mode?"),
            ("labels: {yconverge/prune: 'false', yolean.se/module: a, example.test/hook: b, wave: c}", ""),
            ("labels: {yconverge/hook: pre}, annotations: {yconverge/hook: pre}", ""),
        ] {
            let found = ignored_keys(&yaml(&format!("metadata: {{{metadata}}}"))).concat();
            assert!(
                found.ends_with(expected) && found.is_empty() == expected.is_empty(),
                "{metadata}: {found}"
            );
        }
    }
}
