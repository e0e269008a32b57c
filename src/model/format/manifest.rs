//! Reads manifests as kubectl does: a stream of JSON, or YAML with the words and numbers of version 1.1.

use anyhow::Result;
use serde_json::Value;

use super::walker::{self, Dialect};

/// Each document that is not empty, with its first line.
pub fn documents(text: &str) -> Result<Vec<(usize, Value)>> {
    json_documents(text).map_or_else(|| walker::documents(text, Dialect::Kubectl), Ok)
}

fn json_documents(text: &str) -> Option<Vec<(usize, Value)>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        let Some(value) = stream.next() else { return Some(documents) };
        line += text[counted..start].matches('\n').count();
        counted = start;
        documents.push((line, value.ok()?));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_mean_what_they_do_to_kubectl() {
        let long = format!("0b{}", "10".repeat(70));
        let list = format!(
            "[yes, 'yes', Off, !!str on, 0, 0644, 0o17, 089, 0x1F, -1_000, 1e3, 1.50, 1e999, 1.2.3, 2024-01-01, =, {long}]"
        );
        let expected = json!([
            true,
            "yes",
            false,
            "on",
            0,
            420,
            15,
            89,
            31,
            -1000,
            1000,
            1.5,
            "1e999",
            "1.2.3",
            "2024-01-01",
            "=",
            long
        ]);
        assert_eq!(documents(&list).unwrap(), [(1, expected)]);
    }

    #[test]
    fn documents_come_with_their_lines() {
        let yaml =
            "# note\r\n---\r\n--- # empty\r\na: &a {on: 1}\r\nb: {<<: *a, 2: x}\r\n...\r\n---\r\n<<: c\r\n";
        assert_eq!(
            documents(yaml).unwrap(),
            [(4, json!({"a": {"true": 1}, "b": {"true": 1, "2": "x"}})), (8, json!({"<<": "c"}))]
        );
        assert_eq!(
            documents("\n{\"a\":\n\"\\ud83d\\ude00\"}\n{}").unwrap(),
            [(2, json!({"a": "😀"})), (4, json!({}))]
        );
    }
}
