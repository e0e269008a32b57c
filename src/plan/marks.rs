//! The annotations and labels by which an object asks to be kept.

use serde_json::Value;

use crate::k8s::json::Json;

/// The key of an annotation or label, and one entry of its value.
type Mark = (&'static str, &'static str);

const NEVER_PRUNE: [Mark; 4] = [
    ("yconverge/prune", "false"),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
];

/// Argo CD prunes such an object, and keeps it when its whole application is deleted.
const NEVER_DELETE: Mark = ("argocd.argoproj.io/sync-options", "Delete=false");

/// The mark that keeps an object from `--prune`, as `key: "value"`.
pub fn against_prune(object: &Value) -> Option<String> {
    NEVER_PRUNE.into_iter().find_map(|mark| find(object, mark))
}

/// The mark that keeps an object from `--delete`.
pub fn against_delete(object: &Value) -> Option<String> {
    against_prune(object).or_else(|| find(object, NEVER_DELETE))
}

fn find(object: &Value, (key, word): Mark) -> Option<String> {
    let values = object.annotation(key).into_iter().chain(object.label(key));
    let mut entries = values.flat_map(|value| value.split(','));
    entries.any(|entry| entry.trim().eq_ignore_ascii_case(word)).then(|| format!("{key}: {word:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn the_marks_of_other_tools_count() {
        let table = [
            ("annotations: {helm.sh/resource-policy: Keep}", [true, true]),
            ("labels: {kustomize.toolkit.fluxcd.io/prune: disabled}", [true, true]),
            ("annotations: {argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'}", [true, true]),
            ("annotations: {argocd.argoproj.io/sync-options: Delete=false}", [false, true]),
            ("annotations: {argocd.argoproj.io/sync-options: PruneLast=true}", [false, false]),
            ("annotations: {yconverge/prune: 'true'}", [false, false]),
        ];
        for (metadata, expected) in table {
            let object = yaml(&format!("metadata: {{{metadata}}}"));
            assert_eq!(
                [against_prune(&object), against_delete(&object)].map(|mark| mark.is_some()),
                expected,
                "{metadata}"
            );
        }
    }
}
