//! Sorts the objects of a step into waves, and tells what each wave has to wait for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::annotations::{Order, Phase};
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{Object, ObjectId};
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::plan::planned::positions;
use crate::plan::references;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Wave {
    phase: Phase,
    number: i64,
    /// Helm runs the hooks of one weight one after another.
    turn: usize,
}

/// Gives each object the position of its wave. A step with no hook and no wave has one wave.
pub fn assign(objects: &mut [Planned], inventory_namespace: Option<&str>) {
    let numbers: Vec<_> = objects.iter().map(|planned| Order::of(&planned.object.value).wave).collect();
    let wave_of =
        |(planned, number): (&Planned, &Option<i64>)| match planned.hook.as_ref().map(|hook| hook.due) {
            Some(None) => Wave { phase: Phase::Main, number: 0, turn: 0 },
            due => Wave { phase: due.flatten().unwrap_or(Phase::Main), number: number.unwrap_or(0), turn: 0 },
        };
    let mut waves: Vec<_> = objects.iter().zip(&numbers).map(wave_of).collect();
    serialize_helm_hooks(objects, &mut waves);
    bring_forward_needs(objects, &numbers, &mut waves);
    let Some(first) = waves.iter().min().copied() else { return };
    for at in positions(objects, |planned| kinds::is_namespace_or_crd(&planned.object.id)) {
        let definition = &objects[at];
        let has_inventory =
            inventory_namespace.is_some_and(|name| definition.object.id == kinds::namespace_id(name));
        waves[at] = if numbers[at].is_none() || has_inventory {
            first
        } else {
            let users = positions(objects, |user| defines(definition, &user.object.id));
            users.into_iter().map(|user| waves[user]).fold(waves[at], Wave::min)
        };
    }
    let sorted = Vec::from_iter(BTreeSet::from_iter(&waves));
    for (planned, wave) in objects.iter_mut().zip(&waves) {
        planned.wave = sorted.partition_point(|earlier| *earlier < wave);
    }
}

/// The order as far as the sources alone tell it, with each hook in its first phase.
pub fn of_sources(objects: &[Object]) -> Vec<Vec<&Object>> {
    let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in objects {
        waves.entry(of_source(&object.value)).or_default().push(object);
    }
    waves.into_values().collect()
}

/// The wave of a source, or `None` for a Namespace or a CRD that comes before all the waves.
pub fn of_source(object: &Value) -> Option<(Phase, i64)> {
    let Order { wave, hook, .. } = Order::of(object);
    let phase = hook.into_iter().flat_map(|hook| hook.events).map(|(phase, _)| phase).min();
    let is_first = wave.is_none() && kinds::is_namespace_or_crd(&ObjectId::of(object));
    (!is_first).then_some((phase.unwrap_or(Phase::Main), wave.unwrap_or(0)))
}

/// Gives each of Helm's hooks a turn. Helm goes by weight and then by name. It waits for each Job and Pod, and for
/// nothing else.
fn serialize_helm_hooks(objects: &[Planned], waves: &mut [Wave]) {
    let mut hooks = positions(objects, |planned| planned.due_hook().is_some_and(|hook| hook.spec.is_helm));
    hooks.sort_by_key(|at| (waves[*at], &objects[*at].object.id.name, objects[*at].is_hook_job()));
    let mut turn = 1;
    for at in hooks {
        let is_job = usize::from(objects[at].is_hook_job());
        waves[at].turn = turn + is_job;
        turn += 2 * is_job;
    }
}

/// A hook could not start without an object that is missing and has no wave, such as a generated ConfigMap.
fn bring_forward_needs(objects: &[Planned], numbers: &[Option<i64>], waves: &mut [Wave]) {
    let jobs = positions(objects, |planned| planned.due_hook().is_some() && planned.is_hook_job());
    if jobs.is_empty() {
        return;
    }
    let rendered: Vec<_> = objects.iter().map(|planned| &planned.object).collect();
    let missing =
        positions(objects, |planned| planned.hook.is_none() && matches!(planned.live(), Live::Missing));
    let movable: HashMap<_, _> =
        missing.into_iter().filter(|at| numbers[*at].is_none()).map(|at| (&rendered[at].id, at)).collect();
    for job in jobs {
        for at in references::with_grants(rendered[job], &rendered).iter().filter_map(|id| movable.get(id)) {
            waves[*at] = waves[*at].min(waves[job]);
        }
    }
}

/// A note for each ConfigMap or Secret that a hook uses, and that the run changes only in a later wave.
pub fn late_settings(objects: &[Planned]) -> Vec<String> {
    let is_changed_setting = |planned: &&Planned| {
        planned.is_config() && planned.hook.is_none() && planned.is_write() && !planned.has_same_source()
    };
    let changed: HashMap<_, _> =
        objects.iter().filter(is_changed_setting).map(|it| (&it.object.id, it.wave)).collect();
    let mut notes = Vec::new();
    for Planned { object, wave, .. } in objects.iter().filter(|planned| planned.due_hook().is_some()) {
        let needs = references::of(&object.value, &object.id.namespace);
        notes.extend(needs.iter().filter(|id| changed.get(id).is_some_and(|later| later > wave)).map(|id| {
            format!(
                "the hook {} uses {}, which this run changes only after it; make that a hook too, or give it a generated name",
                object.id.located(), id.kubectl_name()
            )
        }));
    }
    notes
}

fn defines(definition: &Planned, user: &ObjectId) -> bool {
    let kinds = kinds::defined_by(&definition.object.value);
    definition.object.id == kinds::namespace_id(&user.namespace)
        || kinds.iter().any(|resource| resource.id(&user.namespace, &user.name) == *user)
}

/// The members of a wave that have to be ready before the step goes on. A hook is awaited for its own sake.
/// Any other object is awaited only by a later write, and by that of a Helm hook only with `--wait`.
pub fn awaited(objects: &[Outcome], wave: usize, awaits_readiness: bool) -> Vec<usize> {
    let is_helm = |planned: &Outcome| planned.hook.as_ref().is_some_and(|hook| hook.spec.is_helm);
    let mut later = objects.iter().filter(|planned| planned.wave > wave && planned.change().is_write());
    let has_follower = later.any(|planned| awaits_readiness || !is_helm(planned));
    let is_awaited = |planned: &Outcome| match &planned.hook {
        Some(hook) => hook.due.is_some() && (planned.is_hook_job() || !hook.spec.is_helm),
        None => has_follower,
    };
    positions(objects, |planned| planned.wave == wave && is_awaited(planned))
}
