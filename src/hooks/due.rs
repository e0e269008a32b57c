//! The rules for when a hook is due, and for how long it is needed.

use std::collections::BTreeSet;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::annotations::{self, HookSpec, Occasion, Phase};
use super::hook;
use super::marker::Marker;
use crate::drift::{self, corrections, managed_fields};
use crate::inventory::format::Inventory;
use crate::inventory::ownership;
use crate::k8s::object::{Object, ObjectId, last_applied};
use crate::k8s::{kinds, marks};
use crate::plan::mode::Mode;
use crate::plan::state::{self, ObjectState};
use crate::prune::cascade;
use crate::secrets::Secrets;

/// Whether a release is installed. A release is one entry of `helmCharts`, or the other objects of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReleaseState {
    #[default]
    New,
    /// Objects exist, but a hook of the first install has yet to pass.
    Installing,
    Installed,
}

/// What the inventory keeps of a hook's source. It covers no value of the step's Secrets, so that none can be guessed from it.
pub fn source_digest(object: &Object, secrets: &Secrets) -> Option<String> {
    let mut source = ownership::as_applied(object);
    secrets.mask_object(&mut source);
    (object.id.group_kind() != kinds::SECRET).then(|| ownership::digest(&source))
}

/// Whether it is known that the source of a hook is not the one that last ran, or that its last run failed.
/// `is_alone` says that the step has nothing but hooks, so that no other write could ever make one due.
pub fn is_outdated(
    state: &ObjectState,
    inventory: Option<&Inventory>,
    is_alone: bool,
    secrets: &Secrets,
) -> bool {
    let (object, Some(hook)) = (&state.object, &state.hook) else { return false };
    let entry = inventory.and_then(|inventory| inventory.get(&object.id));
    let live = state.live().value().filter(|live| last_applied(live).is_some());
    if object.mode == Mode::Create && state.may_exist() {
        return false;
    }
    match (entry.and_then(|entry| entry.source.as_ref()), live) {
        (_, Some(live)) if hook::is_job(&object.id) && hook::has_failed(&live) => true,
        _ if hook.is_random => is_alone && !state.may_exist() && entry.is_none(),
        // An inventory may have been stored with the digest of the whole source.
        (Some(recorded), _) => {
            Some(recorded) != source_digest(object, secrets).as_ref()
                && *recorded != ownership::source_digest(object)
        }
        (None, Some(live)) => !drift::is_last_applied(
            corrections::body(object, &live, false).as_ref().unwrap_or(&object.value),
            &live,
        ),
        (None, None) if let Some(live) = state.live().value() => {
            managed_fields::our_apply(&live).is_some()
                && (hook::has_failed(&live) || !drift::matches_live_with_extra_items(&object.value, &live))
        }
        (None, None) if state.may_exist() || entry.is_some() => false,
        // A chart may render an upgrade hook only from its second run on, which is no edit.
        (None, None) if hook.spec.events.iter().all(|(_, occasion)| *occasion == Occasion::Upgrade) => {
            is_alone
        }
        (None, None) => is_alone || inventory.is_some_and(|inventory| !inventory.is_empty()),
    }
}

/// What can make one hook due.
pub struct Reasons<'a> {
    pub release: ReleaseState,
    /// The step changes objects that exist.
    pub is_update: bool,
    /// The phases in which an earlier run has left the hook pending.
    pub pending: &'a [Phase],
    /// The step has something else to write, or the hook is outdated.
    pub is_triggered: bool,
}

pub fn due_phases(spec: &HookSpec, reasons: &Reasons) -> Vec<Phase> {
    let is_due = |(phase, occasion): &&(Phase, Occasion)| {
        let is_pending = reasons.pending.contains(phase);
        match (occasion, reasons.release) {
            (Occasion::Install, ReleaseState::Installed) | (Occasion::Upgrade, ReleaseState::New) => false,
            // A run that changes the objects of an unfinished install is an upgrade too, and needs its migration.
            (Occasion::Upgrade, ReleaseState::Installing) => {
                is_pending || reasons.is_triggered && reasons.is_update
            }
            // An install hook that is no longer pending has passed, unless it is new to the source.
            (Occasion::Install, ReleaseState::Installing) => {
                is_pending || reasons.is_triggered && !reasons.is_update && *phase == Phase::After
            }
            _ => is_pending || reasons.is_triggered,
        }
    };
    let mut phases: Vec<_> = spec.events.iter().filter(is_due).map(|(phase, _)| *phase).collect();
    phases.sort();
    phases.dedup();
    phases
}

/// The objects whose existence shows that a release is installed. `own` are its objects, and `all` those of its
/// step. What outlives a delete, or is often made by someone else, counts only where there is nothing better.
pub fn witnesses<'a>(own: &[&'a Value], all: &[&'a Value]) -> Vec<&'a Value> {
    let is_ordinary = |object: &Value| {
        !annotations::is_hook(object) && ObjectId::of(object).group_kind() != kinds::NAMESPACE
    };
    let is_telling = |object: &Value| {
        let id = ObjectId::of(object);
        is_ordinary(object)
            && !cascade::DATA_KINDS.contains(&id.group_kind())
            && (id.group_kind(), id.name.as_str()) != (kinds::SERVICE_ACCOUNT, "default")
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

/// A hook in one of its phases, as its marker and a preview name it.
pub fn title(id: &ObjectId, phase: Phase) -> String {
    format!("{} ({})", id.located(), phase.word())
}

pub fn is_marker_of(marker: &Marker, id: &ObjectId) -> bool {
    [Phase::Before, Phase::Main, Phase::After].into_iter().any(|phase| marker.hook == title(id, phase))
}

/// Steps often share a Namespace or a CRD, and the name of a generated object changes with its content.
pub fn can_name_a_step(id: &ObjectId) -> bool {
    !kinds::is_namespace_or_crd(id) && id.without_hash().is_none()
}

/// Tells a step that has no inventory from others, which may share some of its objects. It outlasts the renaming
/// of a hook, unless the step has nothing else.
pub fn name_of_objects(all: &[ObjectId], hooks: &[ObjectId]) -> String {
    let lasting: BTreeSet<_> = all.iter().filter(|id| !hooks.contains(id) && can_name_a_step(id)).collect();
    let ids = if lasting.is_empty() { hooks.iter().collect() } else { lasting };
    format!(
        "objects {:.16}",
        hex::encode(Sha256::digest(ids.into_iter().map(ObjectId::located).collect::<String>()))
    )
}

/// Where the markers for these objects can be.
pub fn marker_namespaces<'a>(ids: impl Iterator<Item = &'a ObjectId>, default: &'a str) -> BTreeSet<&'a str> {
    let named: BTreeSet<_> = ids.map(|id| id.namespace.as_str()).filter(|name| !name.is_empty()).collect();
    if named.is_empty() { [default].into() } else { named }
}

/// The hooks that have passed and that no later wave needs, the last one first. Helm cleans up at the end of each phase,
/// while an Argo CD hook that is no Job may serve a later phase too.
pub fn finished(objects: &[ObjectState], wave: usize) -> Vec<usize> {
    let later: Vec<_> =
        objects.iter().filter(|state| state.wave > wave).filter_map(|it| it.due_hook()).collect();
    let mut finished = state::positions(objects, |state| {
        state.due_hook().is_some_and(|hook| {
            let serves_all = !hook.spec.is_helm && !state.is_hook_job();
            hook.has_passed
                && !hook.is_cleaned_up
                && !later.iter().any(|other| serves_all || other.due == hook.due)
        })
    });
    finished.sort_by_key(|at| std::cmp::Reverse(objects[*at].wave));
    finished
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hooks::annotations::Order;
    use crate::testing::yaml;

    #[test]
    fn a_hook_is_due_only_on_its_own_occasion() {
        use ReleaseState::*;
        let table: [(_, _, &[Phase], _, _); 9] = [
            ("pre-install,post-upgrade", New, &[], "creates", "pre"),
            ("pre-install,post-upgrade", Installed, &[], "creates", "post"),
            ("pre-install,post-upgrade", Installed, &[], "", ""),
            ("pre-install,post-upgrade", Installed, &[Phase::After], "", "post"),
            ("pre-install,post-install", New, &[], "creates", "pre post"),
            ("pre-install,post-install", Installing, &[], "creates", "post"),
            ("pre-install,post-install", Installing, &[Phase::Before], "", "pre"),
            ("pre-install,pre-upgrade", Installing, &[], "creates", ""),
            ("pre-upgrade,post-install", Installing, &[], "updates", "pre"),
        ];
        for (events, release, pending, work, expected) in table {
            let (is_triggered, is_update) = (!work.is_empty(), work == "updates");
            let spec =
                Order::of(&yaml(&format!("metadata: {{annotations: {{helm.sh/hook: '{events}'}}}}"))).hook;
            let due = due_phases(&spec.unwrap(), &Reasons { release, is_update, pending, is_triggered });
            assert_eq!(
                Vec::from_iter(due.into_iter().map(Phase::word)).join(" "),
                expected,
                "{events} {release:?}"
            );
        }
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
