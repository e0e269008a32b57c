//! Finds labels and annotations that were meant as a mode, a hook or a keep mark, and that would be ignored.

use serde_json::Value;

use crate::hooks::annotations;
use crate::inventory::{additions, format};
use crate::k8s::json::{self, Json};
use crate::k8s::marks;
use crate::plan::mode::MODE_LABEL;
use crate::plan::restarts;

const FIELDS: [&str; 2] = ["labels", "annotations"];
/// The keys that the plugin writes itself, which an exported manifest may have.
const WRITTEN_KEYS: [&str; 3] = [additions::MARK[2], format::LABEL, restarts::REVISION];
/// A text that is this many edits from a known one is a typo.
const MAX_EDITS: usize = 2;

/// The first mistake in the object's labels and annotations.
pub fn find(object: &Value) -> Option<String> {
    let is_set = |key: &str| {
        let counts = |field: &&&str| place_of(key).is_none_or(|place| place == **field);
        FIELDS.iter().filter(counts).any(|field| json::get(object, &["metadata", field, key]).is_some())
    };
    let words = known_words();
    FIELDS.into_iter().find_map(|field| {
        object["metadata"][field]
            .entries("")
            .filter(|(key, _)| !WRITTEN_KEYS.contains(&key.as_str()))
            .find_map(|(written, value)| {
                let has = format!("it has {} {written}", with_article(field));
                let keys = words.iter().map(|(key, _)| *key).chain([MODE_LABEL]);
                let meant =
                    keys.filter(|key| is_meant_as(written, key)).min_by_key(|key| edits(written, key));
                match meant {
                    Some(key) if is_set(key) => {
                        wrong_word(&words, written, value).map(|fault| format!("{has} {fault}"))
                    }
                    Some(key) => {
                        let place = with_article(place_of(key).unwrap_or(field));
                        Some(format!("{has}, which would be ignored; did you mean {place} {key}?"))
                    }
                    None => {
                        let is_ours = written
                            .split_once('/')
                            .is_some_and(|(prefix, _)| prefix.split('.').next() == Some("yconverge"));
                        is_ours.then(|| format!("{has}, which the plugin does not know"))
                    }
                }
            })
    })
}

/// Each key of a mark or of the order, with one word that its value may have.
fn known_words() -> Vec<marks::Mark> {
    let marks = marks::NEVER_PRUNE.into_iter().chain(marks::NEVER_DELETE);
    marks.chain([marks::CREATE_ONCE, ("yconverge/prune", "true")]).chain(annotations::known_words()).collect()
}

/// Another tool's key may have words that we do not know, so there only a near miss is wrong.
fn wrong_word(words: &[marks::Mark], key: &str, value: &Value) -> Option<String> {
    let known: Vec<_> = words.iter().filter(|it| it.0 == key && !it.1.is_empty()).map(|it| it.1).collect();
    let is_unknown = |word: &&str| !known.iter().any(|known| known.eq_ignore_ascii_case(word));
    value.text("").split(',').map(str::trim).filter(is_unknown).find_map(|word| {
        let distance = |known: &str| {
            word.split([' ', ';']).map(|part| edits(part, known)).fold(edits(word, known), usize::min)
        };
        let is_synonym = |known: &str| known == "disabled" && word == "false";
        let near = known
            .iter()
            .filter(|known| key == "yconverge/prune" || distance(known) <= MAX_EDITS || is_synonym(known));
        let meant = near.min_by_key(|known| distance(known).min(MAX_EDITS + 1))?;
        Some(format!("with {word:?}, which would be ignored; did you mean {meant:?}?"))
    })
}

/// Also allows for our names under the prefix of the mode label, and for the mode's name under any prefix.
fn is_meant_as(written: &str, key: &str) -> bool {
    let name = |key: &str| key.rsplit('/').next().unwrap_or_default().to_owned();
    let has_own_name =
        key == MODE_LABEL || key.starts_with("yconverge/") && written.starts_with("yolean.se/");
    edits(written, key) <= MAX_EDITS || has_own_name && edits(&name(written), &name(key)) <= 1
}

/// Case and punctuation do not count.
fn edits(one: &str, other: &str) -> usize {
    let [one, other] =
        [one, other].map(|text| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
    if one.len().abs_diff(other.len()) > MAX_EDITS { usize::MAX } else { strsim::osa_distance(&one, &other) }
}

/// The one field of `metadata` in which a key counts. A keep mark counts in both.
fn place_of(key: &str) -> Option<&'static str> {
    let of_order = || annotations::known_words().any(|(known, _)| known == key).then_some("annotations");
    (key == MODE_LABEL).then_some("labels").or_else(of_order)
}

fn with_article(field: &str) -> &'static str {
    if field == "labels" { "a label" } else { "an annotation" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn mistake(metadata: &str) -> Option<String> {
        find(&yaml(&format!("metadata: {{{metadata}}}")))
    }

    #[test]
    fn a_key_or_a_word_in_the_wrong_place_or_spelling_is_named() {
        for (metadata, expected) in [
            ("labels: {yconverge/hook: pre}", "did you mean an annotation yconverge/hook?"),
            ("annotations: {yconverge/hooks: pre}", "did you mean an annotation yconverge/hook?"),
            ("labels: {yolean.se/wave: '1'}", "did you mean an annotation yconverge/wave?"),
            ("labels: {yolean.se/convergeMode: create}", "did you mean a label yolean.se/converge-mode?"),
            ("labels: {yolean.io/converge-mod: create}", ""),
            ("labels: {helm.sh/hook: pre-install}", "did you mean an annotation helm.sh/hook?"),
            ("labels: {yconverge.dev/prune: 'false'}", "which the plugin does not know"),
            ("labels: {kustomize.toolkit.fluxcd.io/prune: 'false'}", "did you mean \"disabled\"?"),
            ("annotations: {helm.sh/hook: pre-install pre-upgrade}", "did you mean \"pre-install\"?"),
            ("labels: {converge-mode: create}", "did you mean a label yolean.se/converge-mode?"),
            ("labels: {yconverge/keep: 'true'}", "which the plugin does not know"),
            ("labels: {yconverge/prune: never}", "did you mean \"false\"?"),
            (
                "annotations: {helm.sh/resource-polcy: keep}",
                "did you mean an annotation helm.sh/resource-policy?",
            ),
            ("annotations: {helm.sh/hook: 'pre-install,pre-upgarde'}", "did you mean \"pre-upgrade\"?"),
            (
                "annotations: {argocd.argoproj.io/sync-options: 'Prune=flase'}",
                "did you mean \"Prune=false\"?",
            ),
        ] {
            assert!(mistake(metadata).is_some_and(|found| found.ends_with(expected)), "{metadata}");
        }
    }

    #[test]
    fn the_keys_and_words_of_other_purposes_pass() {
        for metadata in [
            "labels: {yconverge/prune: 'false', yolean.se/module: a, example.test/hook: b, wave: c}",
            "labels: {yconverge/hook: pre}, annotations: {yconverge/hook: pre, yconverge/wave: '1'}",
            "annotations: {yconverge/added-to: 'true', helm.sh/hook: 'test,pre-delete', helm.sh/hook-weight: '1'}",
            "annotations: {argocd.argoproj.io/sync-options: 'Prune=true,Validate=false,Replace=true'}",
            "labels: {kustomize.toolkit.fluxcd.io/prune: enabled, kustomize.toolkit.fluxcd.io/name: a, helm.sh/chart: a}",
        ] {
            assert_eq!(mistake(metadata), None, "{metadata}");
        }
    }
}
