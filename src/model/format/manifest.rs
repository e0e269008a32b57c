//! Reads manifests as kubectl does: a stream of JSON, or YAML with the words and numbers of version 1.1.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use libyaml_safer::{EventData, Parser, ScalarStyle};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 128;
const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"];
const FALSE: [&str; 11] = ["n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"];

/// Each document that is not empty, with its first line. The aliases must be known to be bounded.
pub fn documents(text: &str) -> Result<Vec<(usize, Value)>> {
    if let Some(documents) = json_documents(text) {
        return Ok(documents);
    }
    let mut builder = Builder { parser: Parser::new(), anchors: HashMap::new() };
    builder.parser.set_input(text.as_bytes());
    let mut documents = Vec::new();
    loop {
        let event = builder.parser.parse()?;
        match event.data {
            EventData::StreamEnd => return Ok(documents),
            EventData::StreamStart { .. }
            | EventData::DocumentStart { .. }
            | EventData::DocumentEnd { .. } => {}
            node => match builder.node(node, 0)? {
                None | Some(Value::Null) => {}
                Some(value) => documents.push((event.start_mark.line as usize + 1, value)),
            },
        }
    }
}

pub fn json_documents(text: &str) -> Option<Vec<(usize, Value)>> {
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

struct Builder<'a> {
    parser: Parser<&'a [u8]>,
    anchors: HashMap<String, Value>,
}

impl Builder<'_> {
    fn next(&mut self, depth: usize) -> Result<Option<Value>> {
        let event = self.parser.parse()?;
        self.node(event.data, depth + 1)
    }

    /// The node that starts with `event`, or `None` at the end of a list or a map.
    fn node(&mut self, event: EventData, depth: usize) -> Result<Option<Value>> {
        if depth > MAX_DEPTH {
            bail!("it is nested deeper than the limit of {MAX_DEPTH} levels");
        }
        let (anchor, value) = match event {
            EventData::Alias { anchor } => {
                (None, self.anchors.get(&anchor).with_context(|| format!("unknown anchor {anchor}"))?.clone())
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    [":int", ":float", ":bool", ":null"].iter().any(|end| tag.ends_with(end))
                });
                (anchor, if is_typed { resolve(value) } else { value.into() })
            }
            EventData::SequenceStart { anchor, .. } => {
                (anchor, std::iter::from_fn(|| self.next(depth).transpose()).collect::<Result<_>>()?)
            }
            EventData::MappingStart { anchor, .. } => (anchor, self.fields(depth)?.into()),
            _ => return Ok(None),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn fields(&mut self, depth: usize) -> Result<Map<String, Value>> {
        let mut fields = Map::new();
        while let Some(key) = self.next(depth)? {
            match (key, self.next(depth)?.unwrap_or_default()) {
                (key, Value::Object(merged)) if key == "<<" => fields.extend(merged),
                (key, Value::Array(merged)) if key == "<<" => {
                    fields.extend(merged.iter().rev().filter_map(Value::as_object).flat_map(Map::clone))
                }
                (Value::String(key), value) => _ = fields.insert(key, value),
                (key, value) => _ = fields.insert(key.to_string(), value),
            }
        }
        Ok(fields)
    }
}

/// What a scalar without quotes means.
fn resolve(text: String) -> Value {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        word if TRUE.contains(&word) => true.into(),
        word if FALSE.contains(&word) => false.into(),
        word if word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(&word.replace('_', "")).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    }
}

/// A number that is too large for 64 bits, and is no decimal one, stays a string.
fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    match u64::from_str_radix(digits, radix) {
        Ok(_) if digits.starts_with('+') => None,
        Ok(whole) if !text.starts_with('-') => Some(whole.into()),
        Ok(whole) => 0i64.checked_sub_unsigned(whole).map(Value::from),
        Err(_) => {
            let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
            Some(if float.fract() == 0.0 && float.abs() < 1e15 {
                (float as i64).into()
            } else {
                float.into()
            })
        }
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
