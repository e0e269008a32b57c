//! The annotations that order the objects of a step, in our spelling and in those of Argo CD and Helm.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use self::HookTrigger::{Always, Delete, Install, Upgrade};
use self::Phase::{After, Before, Main};
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Phase {
    Before,
    Main,
    After,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Before => "pre",
            Main => "sync",
            After => "post",
        }
    }
}

/// The runs that a hook is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookTrigger {
    /// Both an install and an upgrade.
    Always,
    Install,
    Upgrade,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

struct AnnotationSet {
    wave: &'static str,
    hook: &'static str,
    events: &'static [(&'static str, Phase, HookTrigger)],
    left_out: &'static [&'static str],
    /// Helm passes over a hook with a word that it does not know, and over the weight of an object that is no hook.
    is_helm: bool,
}

/// Where an object has the annotations of several tools, the first of them counts.
const ANNOTATION_SETS: [AnnotationSet; 3] = [
    AnnotationSet {
        wave: "yconverge/wave",
        hook: "yconverge/hook",
        events: &[("pre", Before, Always), ("post", After, Always)],
        left_out: &[],
        is_helm: false,
    },
    AnnotationSet {
        wave: "argocd.argoproj.io/sync-wave",
        hook: "argocd.argoproj.io/hook",
        events: &[
            ("PreSync", Before, Always),
            ("Sync", Main, Always),
            ("PostSync", After, Always),
            ("PreDelete", Before, Delete),
            ("PostDelete", After, Delete),
        ],
        left_out: &["SyncFail", SKIP],
        is_helm: false,
    },
    AnnotationSet {
        wave: "helm.sh/hook-weight",
        hook: "helm.sh/hook",
        events: &[
            ("pre-install", Before, Install),
            ("pre-upgrade", Before, Upgrade),
            ("post-install", After, Install),
            ("post-upgrade", After, Upgrade),
            ("pre-delete", Before, Delete),
            ("post-delete", After, Delete),
        ],
        left_out: &["test", "test-success", "pre-rollback", "post-rollback"],
        is_helm: true,
    },
];

const SKIP: &str = "Skip";

const POLICY_KEYS: [&str; 2] = ["argocd.argoproj.io/hook-delete-policy", "helm.sh/hook-delete-policy"];
/// The word of each of the `POLICY_KEYS` for a policy.
const POLICIES: [([&str; 2], DeletePolicy); 3] = [
    (["BeforeHookCreation", "before-hook-creation"], DeletePolicy::BeforeCreation),
    (["HookSucceeded", "hook-succeeded"], DeletePolicy::Succeeded),
    (["HookFailed", "hook-failed"], DeletePolicy::Failed),
];

/// What an object's annotations say about its place in the step.
#[derive(Default)]
pub struct Order {
    pub wave: Option<i64>,
    pub hook: Option<HookSpec>,
    /// The hook annotation of an object that no apply writes, as it is only for a delete, a failure, a rollback or a test.
    pub left_out: Option<String>,
}

#[derive(Clone, Debug)]
pub struct HookSpec {
    pub events: Vec<(Phase, HookTrigger)>,
    pub policies: Vec<DeletePolicy>,
    pub is_helm: bool,
}

impl Order {
    /// The order of an object of a render, which has refused every bad annotation.
    pub fn of(object: &Value) -> Self {
        Self::parse(object).unwrap_or_default()
    }

    pub fn parse(object: &Value) -> Result<Self> {
        let (mut hook, mut left_out) = (None, None);
        if let Some(set) = ANNOTATION_SETS.iter().find(|set| annotation(object, set.hook).is_some()) {
            let text = text(object, set.hook)?;
            let events = events(set, text)?;
            left_out = events.iter().all(|(_, trigger)| *trigger == Delete).then(|| text.into());
            // Deleting a Namespace or a CRD would destroy data, so one that is marked as a hook only goes first.
            if events.is_empty() || kinds::is_namespace_or_crd(&ObjectId::of(object)) {
                return Ok(Self { left_out, ..Self::default() });
            }
            hook = Some(HookSpec { events, policies: policies(object)?, is_helm: set.is_helm });
        }
        let mut wave = None;
        for AnnotationSet { wave: key, .. } in
            ANNOTATION_SETS.iter().filter(|it| hook.is_some() || !it.is_helm)
        {
            let number = text(object, key)?;
            if wave.is_none() && !number.is_empty() {
                let parsed = number.parse().ok();
                wave = Some(parsed.with_context(|| format!("{key} is {number:?}; use a whole number"))?);
            }
        }
        Ok(Self { wave, hook, left_out })
    }
}

/// Each key of a hook or a wave, with each word that makes a hook run. A wave's word is empty.
pub fn known_words() -> impl Iterator<Item = (&'static str, &'static str)> {
    ANNOTATION_SETS
        .iter()
        .flat_map(|it| it.events.iter().map(|(word, ..)| (it.hook, *word)).chain([(it.wave, "")]))
}

pub fn is_hook(object: &Value) -> bool {
    Order::of(object).hook.is_some()
}

/// Whether the object has Argo CD's hook `Skip`. Argo CD neither applies nor prunes such an object.
pub fn is_skipped(object: &Value) -> bool {
    Order::of(object).left_out.is_some_and(|words| words.eq_ignore_ascii_case(SKIP))
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    json::get(object, &["metadata", "annotations", key]).filter(|value| !value.is_null())
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    match annotation(object, key) {
        Some(value) if !value.is_string() => {
            bail!("{key} is {value}, which is not a string; put it in quotes")
        }
        _ => Ok(object.annotation(key).unwrap_or_default().trim()),
    }
}

fn events(set: &AnnotationSet, text: &str) -> Result<Vec<(Phase, HookTrigger)>> {
    let mut events = Vec::new();
    for word in text.split(',').map(str::trim) {
        let is_word = |known: &&str| known.eq_ignore_ascii_case(word);
        if let Some((_, phase, trigger)) = set.events.iter().find(|(known, ..)| is_word(known)) {
            events.push((*phase, *trigger));
        } else if !set.left_out.iter().any(is_word) {
            if set.is_helm {
                return Ok(Vec::new());
            }
            let known = set.events.iter().map(|(known, ..)| known).chain(set.left_out);
            bail!("{} is {text:?}; use one of {}", set.hook, Vec::from_iter(known.copied()).join(", "));
        }
    }
    Ok(events)
}

fn policies(object: &Value) -> Result<Vec<DeletePolicy>> {
    for (tool, key) in POLICY_KEYS.into_iter().enumerate() {
        let mut policies = Vec::new();
        for word in text(object, key)?.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match POLICIES.iter().find(|(words, _)| words[tool].eq_ignore_ascii_case(word)) {
                Some((_, policy)) => policies.push(*policy),
                None if key.starts_with("helm.sh/") => {}
                None => {
                    bail!("{key} is {word:?}; use one of {}", POLICIES.map(|(it, _)| it[tool]).join(", "))
                }
            }
        }
        if !policies.is_empty() {
            return Ok(policies);
        }
    }
    Ok(vec![DeletePolicy::BeforeCreation])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn read(kind: &str, annotations: &str) -> String {
        let annotations = annotations.replace("argo/", "argocd.argoproj.io/");
        let object =
            yaml(&format!("{{apiVersion: v1, kind: {kind}, metadata: {{annotations: {{{annotations}}}}}}}"));
        match Order::parse(&object) {
            Ok(Order { left_out: Some(words), .. }) => format!("left out for {words}"),
            Ok(Order { wave, hook: Some(hook), .. }) => {
                format!("{wave:?} {:?} {:?}", hook.events, hook.policies)
            }
            Ok(Order { wave, .. }) => format!("{wave:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_spelling_is_read_as_its_tool_reads_it() {
        let table = [
            ("", "None"),
            ("yconverge/wave: ' -2', argo/sync-wave: '5'", "Some(-2)"),
            ("helm.sh/hook-weight: '5'", "None"),
            ("yconverge/hook: post, helm.sh/hook: test", "None [(After, Always)] [BeforeCreation]"),
            (
                "argo/hook: 'Sync,SyncFail', argo/hook-delete-policy: HookFailed",
                "None [(Main, Always)] [Failed]",
            ),
            (
                "helm.sh/hook: 'Pre-Upgrade, test', helm.sh/hook-weight: '3', helm.sh/hook-delete-policy: odd",
                "Some(3) [(Before, Upgrade)] [BeforeCreation]",
            ),
            ("helm.sh/hook: 'pre-install,crd-install'", "left out for pre-install,crd-install"),
            ("argo/hook: PostDelete", "left out for PostDelete"),
            (
                "helm.sh/hook: 'pre-upgrade,post-delete'",
                "None [(Before, Upgrade), (After, Delete)] [BeforeCreation]",
            ),
            ("helm.sh/hook: test, helm.sh/hook-weight: heavy", "left out for test"),
            ("yconverge/wave: '1.5'", "yconverge/wave is \"1.5\"; use a whole number"),
            ("yconverge/wave: 1", "yconverge/wave is 1, which is not a string; put it in quotes"),
            ("yconverge/hook: before", "yconverge/hook is \"before\"; use one of pre, post"),
        ];
        for (annotations, expected) in table {
            assert_eq!(read("Pod", annotations), expected);
        }
        assert!(read("Pod", "argo/hook: Sync, argo/hook-delete-policy: Done").contains("HookSucceeded"));
        assert_eq!(read("Namespace", "argo/hook: PreSync, argo/sync-wave: '4'"), "None");
    }
}
