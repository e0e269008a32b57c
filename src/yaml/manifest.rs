//! Reads manifests as kubectl does: a stream of JSON, or YAML with the words and numbers of version 1.1.

use anyhow::Result;
use serde_json::{Map, Value};

use super::walker::{Dialect, Refusal, Walker};
use crate::yaml;

/// Each document that is not empty, with its first line. A broken one does not hide those after it.
pub fn documents(text: &str) -> Vec<Result<(usize, Value)>> {
    if let (documents, true) = leading_json(text, 1) {
        return documents;
    }
    let (mut walker, mut documents) = (Walker::new(text, Dialect::Kubectl), Vec::new());
    for (line, piece) in yaml::numbered_documents(text) {
        match walker.read(piece, line) {
            Ok(read) => documents.extend(read.into_iter().map(Ok)),
            // Not all JSON is YAML 1.1: an emoji may be escaped in two halves, and objects may follow each other.
            Err(error) => {
                let (read, is_all) = leading_json(piece, line);
                documents.extend(read);
                documents.extend(
                    (!is_all || matches!(error.downcast_ref(), Some(Refusal::DuplicateKey(_))))
                        .then_some(Err(error)),
                );
            }
        }
    }
    documents
}

/// The JSON objects at the start of `text`, and whether they are all of it.
fn leading_json(text: &str, mut line: usize) -> (Vec<Result<(usize, Value)>>, bool) {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Map<_, _>>();
    let (mut documents, mut counted) = (Vec::new(), 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        let Some(Ok(object)) = stream.next() else { return (documents, start == text.len()) };
        line += text[counted..start].matches('\n').count();
        counted = start;
        documents.push(Ok((line, object.into())));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn documents(text: &str) -> Result<Vec<(usize, Value)>> {
        super::documents(text).into_iter().collect()
    }

    #[test]
    fn documents_come_with_their_lines() {
        let yaml =
            "# note\r\n---\r\n--- # empty\r\na: &a {on: 1}\r\nb: {<<: *a, 2: x}\r\n...\r\n---\r\n'<<': c\r\n";
        assert_eq!(
            documents(yaml).unwrap(),
            [(4, json!({"a": {"true": 1}, "b": {"true": 1, "2": "x"}})), (8, json!({"<<": "c"}))]
        );
        assert_eq!(
            documents("--- # JSON\n{\"a\":\n\"\\ud83d\\ude00\"}\n{}").unwrap(),
            [(2, json!({"a": "😀"})), (4, json!({}))]
        );
    }
}
