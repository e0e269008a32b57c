//! The labels and annotations by which an object asks to be kept or left alone, in the spelling of each tool.

use serde_json::Value;

use super::json::Json;

/// The key of an annotation or label, and one entry of its value.
pub type Mark = (&'static str, &'static str);

pub const NEVER_PRUNE: [Mark; 7] = [
    ("yconverge/prune", "false"),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/sync-options", "Prune=confirm"),
];
/// Argo CD prunes such an object, and keeps it when its whole application is deleted.
pub const NEVER_DELETE: [Mark; 2] = [
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("argocd.argoproj.io/sync-options", "Delete=confirm"),
];
/// Flux's word for the mode `create`.
pub const CREATE_ONCE: Mark = ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent");

/// The mark that keeps an object from `--prune`, as `key: "value"`.
pub fn against_prune(object: &Value) -> Option<String> {
    NEVER_PRUNE.into_iter().find_map(|mark| find(object, mark))
}

/// The mark that keeps an object from `--delete`.
pub fn against_delete(object: &Value) -> Option<String> {
    NEVER_PRUNE.into_iter().chain(NEVER_DELETE).find_map(|mark| find(object, mark))
}

pub fn find(object: &Value, (key, word): Mark) -> Option<String> {
    let values = object.annotation(key).into_iter().chain(object.label(key));
    let mut entries = values.flat_map(|value| value.split(','));
    entries.any(|entry| entry.trim().eq_ignore_ascii_case(word)).then(|| format!("{key}: {word:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_of_other_tools_count() {
        let table = [
            ("annotations: {helm.sh/resource-policy: Keep}", [true, true]),
            ("labels: {kustomize.toolkit.fluxcd.io/prune: disabled}", [true, true]),
            ("annotations: {argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'}", [true, true]),
            ("annotations: {argocd.argoproj.io/sync-options: Delete=false}", [false, true]),
            ("annotations: {argocd.argoproj.io/sync-options: Delete=confirm}", [false, true]),
            ("annotations: {argocd.argoproj.io/sync-options: Prune=confirm}", [true, true]),
            ("annotations: {kustomize.toolkit.fluxcd.io/reconcile: disabled}", [true, true]),
            ("labels: {kustomize.toolkit.fluxcd.io/ssa: Ignore}", [true, true]),
            ("labels: {kustomize.toolkit.fluxcd.io/ssa: Merge}", [false, false]),
            ("annotations: {argocd.argoproj.io/sync-options: PruneLast=true}", [false, false]),
            ("annotations: {yconverge/prune: 'true'}", [false, false]),
        ];
        for (metadata, expected) in table {
            let object = crate::testing::yaml(&format!("metadata: {{{metadata}}}"));
            assert_eq!(
                [against_prune(&object), against_delete(&object)].map(|mark| mark.is_some()),
                expected,
                "{metadata}"
            );
        }
    }
}
