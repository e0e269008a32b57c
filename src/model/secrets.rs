//! Keeps the values of Secrets out of text that is shown.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use super::json::Json;

pub const MASK: &str = "***";
/// A shorter value, such as `1`, stands in almost any message, and masking it would give it away.
const SHORTEST: usize = 4;
/// A shorter value is masked only as a whole word, so that `prod` leaves `product` alone.
const SHORTEST_INSIDE_A_WORD: usize = 8;

/// Every Secret value that a run has come across.
#[derive(Default)]
pub struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    spellings: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

impl Secrets {
    /// Takes in the values of a Secret. Other kinds are ignored.
    pub fn learn(&self, object: &Value) {
        if object.text("/kind") != "Secret" {
            return;
        }
        for (_, value) in object.entries("/stringData").chain(object.entries("/data")) {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            self.learn_value(&text);
        }
        for (_, value) in object.entries("/data") {
            let encoded = value.as_str().unwrap_or_default().replace(['\r', '\n'], "");
            if let Ok(Ok(text)) = BASE64_STANDARD.decode(encoded).map(String::from_utf8) {
                self.learn_value(&text);
            }
        }
    }

    pub fn learn_value(&self, value: &str) {
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let go_escaped = escaped.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        let whole = [value.trim().into(), escaped.into(), go_escaped, BASE64_STANDARD.encode(value)];
        // Output is masked a line at a time. A line such as `kind: Config` is no secret, though.
        let lines = value.lines().filter_map(|line| line.split_whitespace().next_back());
        let long_lines = lines.filter(|word| word.len() >= 2 * SHORTEST_INSIDE_A_WORD).map(Into::into);
        let mut known = self.0.lock();
        for spelling in whole.into_iter().chain(long_lines) {
            let is_telling = spelling.len() >= SHORTEST && !["true", "false", "null"].contains(&&*spelling);
            if is_telling && known.spellings.insert(spelling) {
                known.searcher = None;
            }
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let mut known = self.0.lock();
        if known.searcher.is_none() {
            known.searcher = AhoCorasick::new(&known.spellings).ok();
        }
        let Some(searcher) = &known.searcher else { return MASK.into() };
        let mut found: Vec<_> = searcher.find_overlapping_iter(text).map(|m| m.range()).collect();
        found.retain(|range| {
            range.len() >= SHORTEST_INSIDE_A_WORD
                || !(text[..range.start].ends_with(char::is_alphanumeric)
                    || text[range.end..].starts_with(char::is_alphanumeric))
        });
        found.sort_by_key(|range| range.start);
        let (mut masked, mut end) = (String::new(), 0);
        for range in found {
            if range.start >= end {
                masked += &text[end..range.start];
                masked += MASK;
            }
            end = end.max(range.end);
        }
        masked + &text[end..]
    }

    /// Masks the strings on both sides of a diff, and keeps two that differed different.
    pub fn mask_both(&self, before: &mut Value, after: &mut Value) {
        match (&mut *before, &mut *after) {
            (Value::String(old), Value::String(new)) => {
                let differed = old != new;
                (*old, *new) = (self.mask(old), self.mask(new));
                if differed && old == new {
                    (*old, *new) = (format!("{old} (before)"), format!("{new} (after)"));
                }
            }
            (Value::Object(old), Value::Object(new)) => {
                for key in old.keys().chain(new.keys()).cloned().collect::<BTreeSet<_>>() {
                    self.mask_both(
                        old.get_mut(&key).unwrap_or(&mut Value::Null),
                        new.get_mut(&key).unwrap_or(&mut Value::Null),
                    );
                }
            }
            (Value::Array(old), Value::Array(new)) => {
                for at in 0..old.len().max(new.len()) {
                    self.mask_both(
                        old.get_mut(at).unwrap_or(&mut Value::Null),
                        new.get_mut(at).unwrap_or(&mut Value::Null),
                    );
                }
            }
            _ => [before, after].into_iter().for_each(|side| self.mask_strings(side)),
        }
    }

    fn mask_strings(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_strings(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_strings(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_spelling_is_masked() {
        let secrets = Secrets::default();
        secrets.learn(&json!({
            "kind": "Secret",
            "stringData": {"a": "made\"up&long", "pin": 4711, "env": "prod", "flag": "true"},
            "data": {"b": BASE64_STANDARD.encode("user: me\ntoken: abcdefghijklmnopq\n")},
        }));
        let masked = |text: &str| secrets.mask(text);
        assert_eq!(masked(r#"x=made"up&long, "made\"up\u0026long""#), r#"x=***, "***""#);
        assert_eq!(masked(&BASE64_STANDARD.encode("made\"up&long")), "***");
        assert_eq!(masked("Value:4711 prod product true"), "Value:*** *** product true");
        assert_eq!(masked("token: abcdefghijklmnopq"), "token: ***");
    }

    #[test]
    fn overlapping_values_leave_no_piece() {
        let secrets = Secrets::default();
        secrets.learn_value("made-up-one");
        secrets.learn_value("up-one-and-more");
        assert_eq!(secrets.mask("<made-up-one-and-more>"), "<***>");
    }
}
