//! Reading YAML into JSON values.

use anyhow::{Result, bail};
use serde_json::Value;

use super::manifest;
use super::walker::{self, Dialect};

/// Cuts a stream at its `---` lines. The pieces keep their bytes; blank ones are dropped.
pub fn documents(stream: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let (mut start, mut offset) = (0, 0);
    for line in stream.split_inclusive('\n') {
        if line.trim_end() == "---" {
            pieces.push(&stream[start..offset]);
            start = offset + line.len();
        }
        offset += line.len();
    }
    pieces.push(&stream[start..]);
    pieces.retain(|piece| !piece.trim().is_empty());
    pieces
}

/// JSON that means the same to every YAML parser, and so can stand in a stream of rendered documents.
pub fn as_document(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            // JSON takes these as they are, while YAML 1.1 refuses them or reads a line break.
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text + "\n"
}

/// One document of kustomize's output.
pub fn parse_rendered(document: &str) -> Result<Value> {
    Ok(manifest::documents(document)?.pop().unwrap_or_default().1)
}

/// The non-empty documents of a file that a person wrote. A duplicate key is an error.
pub fn parse_all(text: &str) -> Result<Vec<Value>> {
    Ok(walker::documents(text, Dialect::Core)?.into_iter().map(|(_, value)| value).collect())
}

/// A file that holds one document, or none.
pub fn parse_one(text: &str) -> Result<Value> {
    let mut values = parse_all(text)?;
    if values.len() > 1 {
        bail!("holds {} YAML documents, but only one would count", values.len());
    }
    Ok(values.pop().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_kustomize_leaves_unquoted_stays_a_string() {
        let wide = "0xABCDEF0123456789abcdef";
        let parsed = parse_rendered(&format!("a: =\nb: <<\nc: 1e999\nd: {wide}\n<<: x\n")).unwrap();
        assert_eq!(parsed, json!({"a": "=", "b": "<<", "c": "1e999", "d": wide, "<<": "x"}));
    }

    #[test]
    fn merge_keys_apply_and_duplicates_fail() {
        let merged = parse_one("---\na: &a {x: 1}\nb: {<<: *a, y: 2}\n---\n").unwrap();
        assert_eq!(merged["b"], json!({"x": 1, "y": 2}));
        assert!(walker::has_cause(&parse_one("a: 1\na: 2").unwrap_err(), walker::DUPLICATE_KEY));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn splitting_undoes_joining(texts in prop::collection::vec("(---|\n|#| |a|é){0,9}", 0..5)) {
            let written: Vec<_> =
                texts.iter().map(|text| serde_yaml::to_string(&json!({"k": text})).unwrap()).collect();
            let stream = written.join("---\n");
            prop_assert_eq!(documents(&stream), written);
        }
    }
}
