//! Keeps the values of Secrets out of text that is shown.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::path::Path;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::Value;

use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{LAST_APPLIED, ObjectId};
use crate::text;
use crate::text::pattern::pattern;

pub const MASK: &str = "***";
/// A shorter value, such as `1`, stands in almost any message, and masking it would give it away.
const MIN_LENGTH: usize = 4;
/// A shorter value is masked only as a whole word, so that `prod` leaves `product` alone.
const MIN_LENGTH_INSIDE_A_WORD: usize = 8;

/// A searcher for whole values would take many times their size, so it has only this much of each.
const MAX_PATTERN_LENGTH: usize = 80;

pattern!(
    /// A setting in a file, such as `password = x` or `"token": "x"`, with its key and its value.
    SETTING,
    r#"([A-Za-z0-9_.-]+)["']?[ \t]*[:=][ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,;{\[]+))"#
);
const SECRET_KEYS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "auth", "credential"];

/// The fields that have an image, a name or a reference. A reviewer has to see them, even if a Secret has the same word.
const PUBLIC_FIELDS: [&str; 14] = [
    "apiVersion",
    "claimName",
    "image",
    "ingressClassName",
    "kind",
    "mountPath",
    "name",
    "namespace",
    "priorityClassName",
    "secretName",
    "serviceAccount",
    "serviceAccountName",
    "serviceName",
    "storageClassName",
];
const LABEL_MAPS: [&str; 3] = ["labels", "matchLabels", "selector"];
/// In these maps the user chooses the keys, so a key says nothing about its value.
const DATA_MAPS: [&str; 3] = ["annotations", "data", "stringData"];

/// Where a value stands in an object: the key of its map, and its own.
#[derive(Clone, Copy, Default)]
struct Place<'a>(&'a str, &'a str);

impl<'a> Place<'a> {
    fn enter(self, key: &'a str) -> Self {
        Self(self.1, key)
    }

    fn is_public(self) -> bool {
        let Self(parent, key) = self;
        LABEL_MAPS.contains(&parent)
            || PUBLIC_FIELDS.contains(&key) && !DATA_MAPS.contains(&parent)
            || key == "key" && parent.ends_with("Ref")
    }
}

/// Calls `visit` on every string in `value`, with whether its place is public.
fn visit_strings(value: &mut Value, place: Place, visit: &mut impl FnMut(&mut String, bool)) {
    match value {
        Value::String(text) => visit(text, place.is_public()),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_strings(item, place, visit)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| visit_strings(field, place.enter(key), visit))
        }
        _ => {}
    }
}

/// Every Secret value that a run has come across.
#[derive(Default)]
pub struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    spellings: BTreeSet<String>,
    /// Finds the starts of the spellings, and has the spellings for each start. Made when first needed.
    searcher: Option<(AhoCorasick, Vec<Vec<String>>)>,
    /// Names of objects and files. They are printed anyway, and an error must be able to give them.
    names: HashSet<String>,
    /// The keys of the objects' maps and the texts of their public fields, which are printed too.
    keys: HashSet<String>,
    /// The names of generated Secrets, without their hashes.
    generated: HashSet<String>,
}

impl Known {
    /// Where the spellings stand in `text`. They may overlap.
    fn find(&mut self, text: &str) -> Option<Vec<Range<usize>>> {
        if self.searcher.is_none() {
            let mut by_start: BTreeMap<_, Vec<String>> = BTreeMap::new();
            for spelling in &self.spellings {
                by_start
                    .entry(&spelling.as_bytes()[..spelling.len().min(MAX_PATTERN_LENGTH)])
                    .or_default()
                    .push(spelling.clone());
            }
            self.searcher = Some((AhoCorasick::new(by_start.keys()).ok()?, by_start.into_values().collect()));
        }
        let (searcher, spellings) = self.searcher.as_ref()?;
        let (mut ranges, mut long) = (Vec::new(), BTreeSet::new());
        for found in searcher.find_overlapping_iter(text) {
            if found.len() < MAX_PATTERN_LENGTH {
                ranges.push(found.range());
            } else {
                long.insert(found.pattern().as_usize());
            }
        }
        for spelling in long.into_iter().flat_map(|start| &spellings[start]) {
            ranges.extend(text.match_indices(spelling).map(|(start, _)| start..start + spelling.len()));
        }
        ranges.retain(|range| {
            range.len() >= MIN_LENGTH_INSIDE_A_WORD || is_whole_word(&text[..range.start], &text[range.end..])
        });
        Some(ranges)
    }

    /// Whether the value at `range` is only a part of a name or a key that stands there.
    fn is_in_a_name(&self, text: &str, range: &Range<usize>) -> bool {
        let (before, value, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
        let stands_here = |name: &String| {
            name.match_indices(value).any(|(at, _)| {
                let around =
                    before.strip_suffix(&name[..at]).zip(after.strip_prefix(&name[at + value.len()..]));
                around.is_some_and(|(before, after)| is_whole_word(before, after))
            })
        };
        // A key that equals the value is told from it by its place: in a path, or before a colon.
        let is_place_of_a_key =
            before.ends_with(['.', '[']) || after.trim_start_matches('"').starts_with(':');
        let keys = self.keys.iter().filter(|key| is_place_of_a_key || key.len() > value.len());
        self.names.iter().chain(keys).any(stands_here)
    }

    fn learn_keys(&mut self, value: &Value, place: Place) {
        let public = value.as_str().filter(|_| place.is_public());
        for text in value.entries("").map(|(key, _)| key.as_str()).chain(public) {
            if !self.keys.contains(text) {
                self.keys.insert(text.into());
            }
        }
        value.entries("").for_each(|(key, field)| self.learn_keys(field, place.enter(key)));
        value.list("").iter().for_each(|item| self.learn_keys(item, place));
    }
}

/// What a diff shows for a masked value on the side `when`, given the value on both sides.
pub fn stand_in([old, new]: [Option<&Value>; 2], when: &str) -> Value {
    if old.is_some() && new.is_some() && old != new { format!("{MASK} ({when})") } else { MASK.into() }.into()
}

fn mask_data(object: &mut Value) {
    if ObjectId::of(object).group_kind() == kinds::SECRET {
        json::remove(object, &LAST_APPLIED);
        quoting_annotations(object).for_each(|(_, value)| *value = MASK.into());
        for field in ["data", "stringData"] {
            match object.get_mut(field) {
                Some(Value::Object(data)) => {
                    data.values_mut().filter(|value| !value.is_null()).for_each(|value| *value = MASK.into())
                }
                Some(Value::Null) | None => {}
                Some(other) => *other = MASK.into(),
            }
        }
    }
}

pattern!(
/// Tools keep a copy or a digest of a Secret in its annotations: as JSON, as YAML, or encoded.
COPY_OR_DIGEST,
r"[{\n]|[A-Za-z0-9+/_=]{32}"
);

/// The annotations of a Secret that may have its values, also earlier ones that the run does not know.
fn quoting_annotations(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    let is_secret = ObjectId::of(object).group_kind() == kinds::SECRET;
    let annotations =
        object.pointer_mut("/metadata/annotations").filter(|_| is_secret).and_then(Value::as_object_mut);
    annotations.into_iter().flatten().filter(|(_, value)| COPY_OR_DIGEST.is_match(value.text("")))
}

fn is_whole_word(before: &str, after: &str) -> bool {
    !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
}

/// What could be the secret in a value that is a file. Output is masked a line at a time.
fn parts(value: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for line in value.lines().map(str::trim) {
        parts.extend(
            line.split_whitespace().next_back().filter(|word| word.len() >= 2 * MIN_LENGTH_INSIDE_A_WORD),
        );
        let mut has_setting = false;
        for setting in SETTING.captures_iter(line) {
            let (_, [key, value]) = setting.extract();
            has_setting = true;
            if SECRET_KEYS.iter().any(|word| key.to_lowercase().contains(word)) {
                parts.push(value);
            }
            if value.len() >= MIN_LENGTH && !["kind", "apiVersion"].contains(&key) {
                parts.push(line);
            }
        }
        let is_heading = line.ends_with([':', '{', '[', ']']);
        if !has_setting && !is_heading && line.contains(char::is_alphanumeric) {
            parts.push(line);
        }
    }
    parts
}

impl Secrets {
    /// Takes in the names and the keys of an object, and its values if it is a Secret.
    pub fn learn(&self, object: &Value) {
        for name in [object.kind(), object.name(), object.namespace()] {
            self.learn_name(name);
        }
        // The schema of a CRD is large, and has no keys that a user has chosen.
        if object.kind() != kinds::CRD.1 {
            self.0.lock().learn_keys(object, Place::default());
        }
        if object.kind() == "Secret" {
            self.0.lock().generated.extend(ObjectId::of(object).without_hash().map(|id| id.name));
            self.learn_data(object);
        }
    }

    /// Takes in the values of a patch that could be a Secret's.
    pub fn learn_patch(&self, patch: &Value) {
        if patch.kind().is_empty() {
            self.learn_data(patch);
        }
        for operation in patch.list("") {
            let path: Vec<_> = operation.text("/path").split('/').skip(1).collect();
            let mut object = Value::Null;
            json::set(&mut object, &path, operation["value"].clone());
            self.learn_data(&object);
        }
    }

    fn learn_data(&self, object: &Value) {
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

    /// Takes in a file as messages give it: by the names on the way from the working directory, or by an absolute path.
    pub fn learn_path(&self, path: &Path) {
        text::shown(path).split('/').for_each(|name| self.learn_name(name));
        path.ancestors().for_each(|above| self.learn_name(&above.to_string_lossy()));
    }

    fn learn_name(&self, name: &str) {
        self.0.lock().names.insert(name.into());
    }

    pub fn learn_value(&self, value: &str) {
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let go_escaped = escaped.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        let whole = [value.trim().into(), escaped.into(), go_escaped, BASE64_STANDARD.encode(value)];
        let mut known = self.0.lock();
        for spelling in whole.into_iter().chain(parts(value).into_iter().map(Into::into)) {
            let is_telling = spelling.len() >= MIN_LENGTH && !["true", "false", "null"].contains(&&*spelling);
            if is_telling && known.spellings.insert(spelling) {
                known.searcher = None;
            }
        }
    }

    /// Takes in what the known values become when `fill` has put in their variables.
    pub fn learn_filled(&self, fill: impl Fn(&str) -> String) {
        let unfilled: Vec<_> =
            self.0.lock().spellings.iter().filter(|it| it.contains("${")).cloned().collect();
        for spelling in unfilled {
            self.learn_value(&fill(&spelling));
        }
    }

    pub fn mask(&self, text: &str) -> String {
        self.mask_unless(text, Known::is_in_a_name)
    }

    fn mask_unless(&self, text: &str, is_spared: fn(&Known, &str, &Range<usize>) -> bool) -> String {
        let mut known = self.0.lock();
        let Some(mut found) = known.find(text) else { return MASK.into() };
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, earlier| {
            let overlaps = next.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(next.end);
            }
            overlaps
        });
        let (mut masked, mut end) = (String::new(), 0);
        for range in found.into_iter().filter(|range| !is_spared(&known, text, range)) {
            masked += &text[end..range.start];
            masked += MASK;
            end = range.end;
        }
        masked + &text[end..]
    }

    /// Masks all of a Secret's data, however short a value is, and the known values in any object.
    pub fn mask_object(&self, object: &mut Value) {
        mask_data(object);
        self.mask_strings(object, Place::default());
    }

    fn mask_strings(&self, value: &mut Value, place: Place) {
        visit_strings(value, place, &mut |text, is_public| {
            if !is_public {
                *text = self.mask(text);
            }
        });
    }

    /// Whether it is a Secret, or has the value of one.
    pub fn are_in(&self, object: &Value) -> bool {
        let mut masked = object.clone();
        self.mask_object(&mut masked);
        masked != *object
    }

    /// As `mask_object`, but alike in every checkout, and also without the hash of its values that kustomize
    /// puts in the name of a Secret. `value` is a list of objects, or of other texts.
    pub fn mask_for_digest(&self, value: &mut Value) {
        value.as_array_mut().into_iter().flatten().for_each(mask_data);
        visit_strings(value, Place::default(), &mut |text, is_public| {
            let bare = ObjectId::new("", kinds::SECRET.1, "", text).without_hash().map(|id| id.name);
            if let Some(bare) = bare.filter(|name| self.0.lock().generated.contains(name)) {
                *text = bare;
            } else if !is_public {
                *text = self.mask_unless(text, |_, _, _| false);
            }
        });
    }

    /// Masks both sides of an object's diff.
    pub fn mask_sides(&self, before: &mut Value, after: &mut Value) {
        let originals = [&*before, &*after].map(|side| side.at("/metadata/annotations").clone());
        for (side, when) in [(&mut *before, "before"), (&mut *after, "after")] {
            for (key, value) in quoting_annotations(side) {
                *value = stand_in(originals.each_ref().map(|annotations| annotations.get(key)), when);
            }
        }
        self.mask_both(before, after, Place::default());
    }

    /// Masks the strings on both sides, and keeps two that differed different.
    fn mask_both(&self, before: &mut Value, after: &mut Value, place: Place) {
        match (&mut *before, &mut *after) {
            (Value::String(old), Value::String(new)) if !place.is_public() => {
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
                        place.enter(&key),
                    );
                }
            }
            (Value::Array(old), Value::Array(new)) => {
                for at in 0..old.len().max(new.len()) {
                    self.mask_both(
                        old.get_mut(at).unwrap_or(&mut Value::Null),
                        new.get_mut(at).unwrap_or(&mut Value::Null),
                        place,
                    );
                }
            }
            _ => {
                for side in [before, after] {
                    self.mask_strings(side, place);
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
        assert_eq!(masked("as abcdefghijklmnopq"), "as ***");
    }

    #[test]
    fn each_line_of_a_file_that_could_be_the_secret_is_masked() {
        let secrets = Secrets::default();
        let file = "[db]\nkind: Config\nhost = pg.shop\npassword = made up\n{\n  \"apiKey\": \"k-123\",\n}\nbare-word\n";
        secrets.learn_value(file);
        let lines: Vec<_> = file.lines().map(|line| secrets.mask(line)).collect();
        assert_eq!(lines, ["[db]", "kind: Config", "***", "***", "{", "  ***", "}", "***"]);
        assert_eq!(secrets.mask("pg.shop refused k-123"), "pg.shop refused ***");
    }

    #[test]
    fn a_value_that_overlaps_itself_is_masked_in_one_pass() {
        let secrets = Secrets::default();
        for length in [4, 8, 100_000] {
            secrets.learn_value(&"0".repeat(length));
        }
        assert_eq!(secrets.mask(&"0".repeat(200_000)), MASK);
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

    #[test]
    fn a_file_name_and_a_key_stay_whole_wherever_they_stand() {
        let secrets = Secrets::default();
        secrets.learn(&json!({"kind": "Secret", "stringData": {"ledger-user": "ledger", "b": "audit"}}));
        secrets.learn(&json!({"kind": "ConfigMap", "data": {"audit": "on"}}));
        secrets.learn_path(Path::new("/repo/old ledger/ledger-db.yaml"));
        for text in ["see old ledger/ledger-db.yaml.", "data.ledger-user, data[audit]", "\"audit\": on"] {
            assert_eq!(secrets.mask(text), text);
        }
        assert_eq!(secrets.mask("ledger-x as \"audit\", bold ledger"), "***-x as \"***\", bold ***");
    }
}
