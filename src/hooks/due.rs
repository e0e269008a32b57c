//! The rules for when a hook is due, and for how long it is needed.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::annotations::{self, HookSpec, HookTrigger, Order, Phase};
use super::hook;
use crate::drift;
use crate::helm::random;
use crate::inventory::format::Inventory;
use crate::inventory::ownership;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectId, SourceId};
use crate::k8s::{kinds, marks};
use crate::plan::mode::Mode;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::plan::planned::positions;
use crate::plan::references;
use crate::prune::cascade;
use crate::secrets::Secrets;

/// The phases in which a hook runs for a trigger, in order.
pub fn phases(spec: &HookSpec, trigger: HookTrigger) -> Vec<Phase> {
    let runs_in = |phase: &Phase| {
        spec.events.contains(&(*phase, trigger))
            || trigger != HookTrigger::Delete && spec.events.contains(&(*phase, HookTrigger::Always))
    };
    [Phase::Before, Phase::Main, Phase::After].into_iter().filter(runs_in).collect()
}

pub fn runs_on_delete(object: &Value, phase: Phase) -> bool {
    Order::of(object).hook.is_some_and(|spec| spec.events.contains(&(phase, HookTrigger::Delete)))
}

pub fn is_delete_hook(object: &Value) -> bool {
    [Phase::Before, Phase::After].into_iter().any(|phase| runs_on_delete(object, phase))
}

/// Whether it runs after a first install and never again. By then the objects exist, so they cannot tell that it is owed.
pub fn needs_record(object: &Value) -> bool {
    Order::of(object).hook.is_some_and(|spec| {
        spec.events.contains(&(Phase::After, HookTrigger::Install))
            && phases(&spec, HookTrigger::Upgrade).is_empty()
    })
}

/// The hooks that can run again. An edit of any other is no reason for a run.
fn repeatable<'a>(objects: &[&'a Planned]) -> impl Iterator<Item = &'a Planned> {
    let is_repeatable = |hook: &hook::Hook| !phases(&hook.spec, HookTrigger::Upgrade).is_empty();
    objects.iter().copied().filter(move |planned| planned.hook.as_deref().is_some_and(is_repeatable))
}

/// One digest of the hooks among a step's objects, or an empty one for none. It has nothing that a chart makes at
/// random, and no value of a Secret, which could be guessed from it.
pub fn digest(objects: &[&Planned]) -> String {
    let secrets = Secrets::default();
    for planned in objects.iter().filter(|planned| planned.object.id.group_kind() == kinds::SECRET) {
        [&planned.object.value]
            .into_iter()
            .chain(planned.twin.as_deref())
            .for_each(|secret| secrets.learn(secret));
    }
    let digest = |planned: &Planned| {
        let mut renders = planned.renders();
        renders.iter_mut().for_each(|render| secrets.mask_object(render));
        ownership::digest(&random::fixed_part(&renders[0], &renders[1]))
    };
    let mut digests: Vec<_> = repeatable(objects).map(digest).collect();
    digests.sort();
    if digests.is_empty() { String::new() } else { ownership::digest(&json!(digests)) }
}

/// Whether an inventory that has no digest of all the hooks has each one's own.
pub fn match_their_entries(objects: &[&Planned], inventory: &Inventory) -> bool {
    repeatable(objects).all(|Planned { object, .. }| {
        let source = (object.id.group_kind() != kinds::SECRET).then(|| ownership::source_digest(object));
        inventory.get(&object.id).is_some_and(|entry| entry.source == source)
    })
}

/// Whether a hook that is a Secret has other values than the live one. That cannot be told if it is gone.
pub fn has_changed_secret(objects: &[&Planned]) -> Option<bool> {
    let mut is_known = true;
    for planned in repeatable(objects).filter(|planned| planned.object.id.group_kind() == kinds::SECRET) {
        let source = &planned.object.value;
        let is_set = |field| {
            let is_random =
                |key: &str, value| planned.twin.as_ref().is_some_and(|twin| twin.at(field)[key] != value);
            source.entries(field).any(|(key, value)| !is_random(key, value.clone()))
        };
        match planned.live().value() {
            Some(_) if planned.object.mode == Mode::Create => {}
            Some(live) if drift::is_last_applied(source, &live) || drift::matches_live(source, &live) => {}
            Some(_) => return Some(true),
            None => is_known &= !is_set("/data") && !is_set("/stringData"),
        }
    }
    is_known.then_some(false)
}

/// The objects whose existence shows that a release is installed. `own` are its objects, and `all` those of its
/// step. What outlives a delete, or is often made by someone else, counts only where there is nothing better.
pub fn witnesses<'a>(own: &[&'a Value], all: &[&'a Value]) -> Vec<&'a Value> {
    // These are created with the hook, so they exist even if it has failed.
    let jobs =
        own.iter().filter(|object| annotations::is_hook(object) && hook::is_job(&ObjectId::of(object)));
    let needs: HashSet<_> =
        jobs.flat_map(|job| references::as_written(job)).map(|id| (id.kind, id.name)).collect();
    let is_needed = |SourceId { kind, name, group, .. }| {
        group == kinds::RBAC && !needs.is_empty() || needs.contains(&(kind, name))
    };
    let is_ordinary = |object: &Value| {
        !annotations::is_hook(object) && ObjectId::of(object).group_kind() != kinds::NAMESPACE
    };
    let is_telling = |object: &Value| {
        let id = ObjectId::of(object);
        is_ordinary(object)
            && !cascade::DATA_KINDS.contains(&id.group_kind())
            && (id.group_kind(), id.name.as_str()) != (kinds::SERVICE_ACCOUNT, "default")
            && !is_needed(SourceId::of(object))
            && marks::against_delete(object).is_none()
            && Object::mode_of(object).is_ok_and(|mode| mode != Mode::Create)
    };
    let among = |objects: &[&'a Value], counts: &dyn Fn(&Value) -> bool| {
        Some(Vec::from_iter(objects.iter().copied().filter(|object| counts(object))))
            .filter(|found| !found.is_empty())
    };
    among(own, &is_telling)
        .or_else(|| among(own, &is_ordinary))
        .or_else(|| among(all, &is_telling))
        .or_else(|| among(own, &annotations::is_hook))
        .unwrap_or_default()
}

/// Steps often share a Namespace or a CRD, and the name of a generated object changes with its content.
pub fn can_name_a_step(id: &ObjectId) -> bool {
    !kinds::is_namespace_or_crd(id) && id.without_hash().is_none()
}

/// The hooks that have passed and that no later wave needs, the last one first. Helm cleans up at the end of each phase,
/// while an Argo CD hook that is no Job may serve a later phase too.
pub fn finished(objects: &[Outcome], wave: usize) -> Vec<usize> {
    let later: Vec<_> =
        objects.iter().filter(|planned| planned.wave > wave).filter_map(|it| it.due_hook()).collect();
    let mut finished = positions(objects, |planned| {
        planned.due_hook().is_some_and(|hook| {
            let serves_all = !hook.spec.is_helm && !planned.is_hook_job();
            planned.has_passed
                && !planned.is_cleaned_up
                && !later.iter().any(|other| serves_all || other.due == hook.due)
        })
    });
    finished.sort_by_key(|at| std::cmp::Reverse(objects[*at].wave));
    finished
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn hook(kind: &str, event: &str, body: &str) -> Planned {
        let metadata = format!("{{name: a, annotations: {{helm.sh/hook: '{event}'}}}}");
        Planned::from_yaml(&format!("{{apiVersion: v1, kind: {kind}, metadata: {metadata}, {body}}}"), None)
    }

    #[test]
    fn only_a_hook_that_runs_after_an_install_and_never_again_needs_a_record() {
        for (events, expected) in [
            ("post-install", true),
            ("pre-install,post-install", true),
            ("pre-install", false),
            ("post-install,pre-upgrade", false),
        ] {
            assert_eq!(needs_record(&hook("Pod", events, "").object.value), expected, "{events}");
        }
    }

    #[test]
    fn the_digest_follows_an_edit_and_neither_a_secret_nor_a_random_word() {
        let digest_of = |event, password: &str, args: [&str; 2]| {
            let [mut pod, twin] = args.map(|args| hook("Pod", event, &format!("args: '{args} {password}'")));
            pod.twin = Some(twin.object.value.into());
            digest(&[&pod, &hook("Secret", "pre-upgrade", &format!("stringData: {{password: {password}}}"))])
        };
        let usual = digest_of("pre-upgrade", "first-password", ["v1 Xk3Tq", "v1 Gh5Vb"]);
        assert_eq!(usual, digest_of("pre-upgrade", "other-password", ["v1 Pz7Rw", "v1 Ys4Ue"]));
        assert_ne!(usual, digest_of("pre-upgrade", "first-password", ["v2 Xk3Tq", "v2 Gh5Vb"]));
        assert_eq!(
            digest_of("pre-install", "first-password", ["v1"; 2]),
            digest_of("pre-install", "first-password", ["v2"; 2])
        );
    }

    #[test]
    fn what_outlives_a_delete_shows_an_install_only_as_a_last_resort() {
        let object = |kind, annotations| {
            yaml(&format!(
                "{{apiVersion: v1, kind: {kind}, metadata: {{name: a, annotations: {{{annotations}}}}}}}"
            ))
        };
        let [service, claim, namespace] =
            ["Service", "PersistentVolumeClaim", "Namespace"].map(|kind| object(kind, ""));
        let (kept, hook) =
            (object("Secret", "helm.sh/resource-policy: keep"), object("Pod", "yconverge/hook: pre"));
        assert_eq!(witnesses(&[&claim, &kept, &hook, &namespace, &service], &[]), [&service]);
        assert_eq!(witnesses(&[&claim, &hook, &namespace], &[&service]), [&claim]);
        assert_eq!(witnesses(&[&hook], &[&hook, &service]), [&service]);
        assert_eq!(witnesses(&[&hook, &namespace], &[&hook, &namespace]), [&hook]);
    }
}
