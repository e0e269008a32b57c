//! Reading YAML into JSON values.

pub mod binary;
mod libyaml;
pub mod manifest;
pub mod walker;

use anyhow::{Result, bail};
use serde_json::Value;

use self::walker::{Dialect, Walker};

/// Cuts a stream at its `---` and `...` lines. The pieces keep their bytes; blank ones are dropped.
pub fn documents(stream: &str) -> Vec<&str> {
    numbered_documents(stream).into_iter().map(|(_, piece)| piece).collect()
}

/// Each of the [`documents`] with its first line.
pub fn numbered_documents(stream: &str) -> Vec<(usize, &str)> {
    let mut pieces = Vec::new();
    let (mut first_line, mut start, mut offset, mut previous) = (1, 0, 0, "");
    for (line, number) in stream.split_inclusive('\n').zip(1..) {
        // A directive such as `%YAML 1.1` belongs to the document after it.
        if let Some(rest) = line.strip_prefix("---").or(line.strip_prefix("..."))
            && (rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n', '#']))
            && !previous.starts_with('%')
        {
            pieces.push((first_line, &stream[start..offset]));
            let has_content = rest.trim_start().starts_with(|c| c != '#') || rest.trim_end().contains('\r');
            (first_line, start) =
                if has_content { (number, offset + 3) } else { (number + 1, offset + line.len()) };
        }
        (offset, previous) = (offset + line.len(), line);
    }
    pieces.push((first_line, &stream[start..]));
    pieces.retain(|(_, piece)| !piece.trim().is_empty());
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

/// One document as kubectl reads it: a kustomization, or a piece of kustomize's output.
pub fn parse_like_kubectl(document: &str) -> Result<Value> {
    only(parse_all_as(document, Dialect::Kubectl)?)
}

/// One document of a chart. Of a key that stands twice, the last one counts.
pub fn parse_like_helm(document: &str) -> Result<Value> {
    let mut walker = Walker::new(document, Dialect::Kubectl);
    walker.allows_duplicates = true;
    only(walker.read(document, 1)?.into_iter().map(|(_, value)| value).collect())
}

/// The non-empty documents of a file that a person wrote. A duplicate key is an error.
pub fn parse_all(text: &str) -> Result<Vec<Value>> {
    parse_all_as(text, Dialect::Core)
}

pub fn parse_all_as(text: &str, dialect: Dialect) -> Result<Vec<Value>> {
    Ok(Walker::new(text, dialect).read(text, 1)?.into_iter().map(|(_, value)| value).collect())
}

/// A file that holds one document, or none.
pub fn parse_one(text: &str) -> Result<Value> {
    only(parse_all(text)?)
}

fn only(mut values: Vec<Value>) -> Result<Value> {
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
        let parsed = parse_like_kubectl(&format!("a: =\nb: <<\nc: 1e999\nd: {wide}\n")).unwrap();
        assert_eq!(parsed, json!({"a": "=", "b": "<<", "c": "1e999", "d": wide}));
    }

    #[test]
    fn merge_keys_apply_and_duplicates_fail() {
        let merged = parse_one("---\na: &a {x: 1}\nb: {<<: *a, y: 2}\n---\n").unwrap();
        assert_eq!(merged["b"], json!({"x": 1, "y": 2}));
        assert!(parse_one("a: 1\na: 2").unwrap_err().root_cause().to_string().contains("duplicate"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn splitting_undoes_joining(texts in prop::collection::vec("(---|\n|#| |a|é){0,9}", 0..5)) {
            let written: Vec<_> =
                texts.iter().map(|text| serde_yaml::to_string(&json!({"k": text})).unwrap()).collect();
            let stream = written.join("---\n");
            prop_assert_eq!(documents(&stream), written);
        }
    }
}
