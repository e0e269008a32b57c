//! Keeps the values of Secrets out of text that is shown.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use super::k8s::json::{self, Json};

pub const MASK: &str = "***";
/// A shorter value, such as `1`, stands in almost any message, and masking it would give it away.
const MIN_LENGTH: usize = 4;
/// A shorter value is masked only as a whole word, so that `prod` leaves `product` alone.
const MIN_LENGTH_INSIDE_A_WORD: usize = 8;

/// Every Secret value that a run has come across.
#[derive(Default)]
pub struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    spellings: BTreeSet<String>,
    /// Finds the starts of the spellings, which it has in the same order. Made when first needed.
    searcher: Option<(AhoCorasick, Vec<String>)>,
    /// Names of objects and files. They are printed anyway, and an error must be able to give them.
    names: HashSet<String>,
}

impl Known {
    fn find(&mut self, text: &str) -> Option<Vec<Range<usize>>> {
        if self.searcher.is_none() {
            // A searcher for whole values would take many times their size.
            let starts = self.spellings.iter().map(|spelling| &spelling.as_bytes()[..spelling.len().min(32)]);
            self.searcher = Some((AhoCorasick::new(starts).ok()?, self.spellings.iter().cloned().collect()));
        }
        let (searcher, spellings) = self.searcher.as_ref()?;
        let found = searcher.find_overlapping_iter(text).filter_map(|found| {
            let (start, spelling) = (found.start(), &spellings[found.pattern().as_usize()]);
            text[start..].starts_with(spelling).then_some(start..start + spelling.len())
        });
        let is_in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        let counts = |range: &Range<usize>| {
            let (before, after) = (&text[..range.start], &text[range.end..]);
            let is_whole_word =
                !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
            let name = before.trim_end_matches(is_in_name).len()
                ..text.len() - after.trim_start_matches(is_in_name).len();
            (is_whole_word || range.len() >= MIN_LENGTH_INSIDE_A_WORD) && !self.names.contains(&text[name])
        };
        Some(found.filter(counts).collect())
    }
}

impl Secrets {
    /// Takes in the names of an object, and its values if it is a Secret.
    pub fn learn(&self, object: &Value) {
        for name in [object.kind(), object.name(), object.namespace()] {
            self.learn_name(name);
        }
        if object.kind() != "Secret" {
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

    pub fn learn_name(&self, name: &str) {
        self.0.lock().names.insert(name.into());
    }

    pub fn learn_value(&self, value: &str) {
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let go_escaped = escaped.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        let whole = [value.trim().into(), escaped.into(), go_escaped, BASE64_STANDARD.encode(value)];
        // Output is masked a line at a time. A line such as `kind: Config` is no secret, though.
        let lines = value.lines().filter_map(|line| line.split_whitespace().next_back());
        let long_lines = lines.filter(|word| word.len() >= 2 * MIN_LENGTH_INSIDE_A_WORD).map(Into::into);
        let mut known = self.0.lock();
        for spelling in whole.into_iter().chain(long_lines) {
            let is_telling = spelling.len() >= MIN_LENGTH && !["true", "false", "null"].contains(&&*spelling);
            if is_telling && known.spellings.insert(spelling) {
                known.searcher = None;
            }
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let Some(mut found) = self.0.lock().find(text) else { return MASK.into() };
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
                let masked = self.mask(new);
                // The Secret that held the old value may be one that this run has not read.
                *old = if differed && masked != *new && self.mask(old) == *old {
                    MASK.into()
                } else {
                    self.mask(old)
                };
                *new = masked;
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
            _ => {
                for side in [before, after] {
                    json::edit_strings(side, &|text| *text = self.mask(text));
                }
            }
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
    fn a_name_is_not_masked_for_holding_a_value() {
        let secrets = Secrets::default();
        secrets.learn(
            &json!({"kind": "Secret", "metadata": {"name": "shop-db"}, "stringData": {"user": "shop"}}),
        );
        assert_eq!(secrets.mask("shop-db: no user shop"), "shop-db: no user ***");
    }

    #[test]
    fn overlapping_values_leave_no_piece() {
        let secrets = Secrets::default();
        secrets.learn_value("made-up-one");
        secrets.learn_value("up-one-and-more");
        assert_eq!(secrets.mask("<made-up-one-and-more>"), "<***>");
    }
}
