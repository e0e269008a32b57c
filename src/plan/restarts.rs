//! `restartOnConfigChange`. An edit gives a ConfigMap or Secret a new revision, in the same write as its data, and a pod
//! template has a digest of the revisions that it uses. So a run that is cut off in between leaves the restart due, and
//! no value can be guessed from a workload.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::change::ChangeOptions;
use super::mode::Mode;
use super::references;
use crate::drift::managed_fields::Field;
use crate::drift::normalize;
use crate::drift::stale::Applied;
use crate::error::ApiError;
use crate::hooks::waves;
use crate::inventory::ownership;
use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::plan::planned::Planned;

pub const REVISION: &str = "yconverge/config-revision";
const ON_CONFIG: [&str; 3] = ["metadata", "annotations", REVISION];
const ON_WORKLOAD: [&str; 5] = ["spec", "template", "metadata", "annotations", REVISION];

pub fn is_workload(planned: &Planned) -> bool {
    kinds::ROLLOUT_KINDS.contains(&planned.object.id.group_kind()) && planned.hook.is_none()
}

/// The keys of a ConfigMap or Secret that its write changes. `None` if it does not exist.
pub fn changed_keys(planned: &Planned) -> Option<BTreeSet<String>> {
    let (old, new) = (planned.live().value()?, normalize::as_stored(planned.source()));
    let applied = Applied::of(&old);
    // An update leaves the keys that others have added.
    let is_ours = |key: &&String| {
        planned.is_replacement()
            || ["data", "stringData", "binaryData"].iter().any(|map| applied.has(&Field::of(&[map, key])))
    };
    let of_map = |map: &str| {
        let [old_keys, new_keys] = [&old, &*new].map(|side| side[map].entries("").map(|(key, _)| key));
        Vec::from_iter(
            old_keys.filter(is_ours).chain(new_keys).filter(|key| old[map][key] != new[map][key]).cloned(),
        )
    };
    Some(["data", "binaryData"].into_iter().flat_map(of_map).collect())
}

fn live_revision(planned: &Planned) -> Option<Value> {
    let path = if planned.is_config() { &ON_CONFIG[..] } else { &ON_WORKLOAD };
    json::get(&planned.live().value()?, path).cloned()
}

fn set_revision(planned: &mut Planned, revision: Value, options: &ChangeOptions) {
    let mut source = planned.object.value.clone();
    json::set(&mut source, if planned.is_config() { &ON_CONFIG[..] } else { &ON_WORKLOAD }, revision);
    planned.replace_source(source, options);
}

/// Gives each source the revision that its live object has, so that an unchanged one stays so.
pub fn keep_revisions(objects: &mut [Planned], options: &ChangeOptions) {
    for planned in objects.iter_mut().filter(|planned| planned.is_config() || is_workload(planned)) {
        live_revision(planned).into_iter().for_each(|revision| set_revision(planned, revision, options));
    }
}

/// What a running pod reads. It does not read the Secret with which its images were pulled.
fn used_by(workload: &Planned) -> Vec<ObjectId> {
    let mut source = workload.object.value.clone();
    json::remove(&mut source, &["spec", "template", "spec", "imagePullSecrets"]);
    references::of(&source, &workload.object.id.namespace)
}

/// Gives each edited ConfigMap or Secret a new revision, and each workload the digest of those that it uses.
/// `left_out` has what `-l` leaves out.
pub fn advance_revisions(objects: &mut [Planned], left_out: &[Planned], options: &ChangeOptions) {
    // What the live workloads have makes a revision differ from each earlier one, also of an object that was deleted.
    let mut users: HashMap<_, Vec<_>> = HashMap::new();
    for workload in
        objects.iter().chain(left_out).filter(|planned| is_workload(planned) && planned.may_exist())
    {
        let in_use =
            references::of(&workload.live().value().unwrap_or_default(), &workload.object.id.namespace);
        for id in used_by(workload).into_iter().filter(|id| in_use.contains(id)) {
            users.entry(id).or_default().push(live_revision(workload));
        }
    }
    let mut revisions: HashMap<_, _> = left_out
        .iter()
        .filter(|it| it.is_config())
        .map(|it| (it.object.id.clone(), (live_revision(it), None)))
        .collect();
    for planned in objects.iter_mut().filter(|planned| planned.is_config() && planned.hook.is_none()) {
        let (id, old) = (planned.object.id.clone(), live_revision(planned));
        let is_edited =
            planned.change().is_write() && changed_keys(planned).is_none_or(|keys| !keys.is_empty());
        let new = users
            .get(&id)
            .filter(|_| is_edited)
            .map(|users| Value::from(ownership::digest(&json!([old, users]))));
        new.iter().for_each(|new| set_revision(planned, new.clone(), options));
        revisions.insert(id, (old, new.map(|new| (new, waves::of_source(&planned.object.value)))));
    }
    for planned in
        objects.iter_mut().filter(|planned| is_workload(planned) && planned.object.mode != Mode::Create)
    {
        let (mut used, own_wave) = (BTreeMap::new(), waves::of_source(&planned.object.value));
        for (id, (old, new)) in used_by(planned).iter().filter_map(|id| revisions.get_key_value(id)) {
            if new.as_ref().is_some_and(|(_, wave)| *wave > own_wave) {
                let fault =
                    format!("restartOnConfigChange would roll it before {} is written", id.kubectl_name());
                planned.refusal =
                    Some(ApiError::other(format!("{fault}; give that the same wave, or an earlier one")));
            }
            used.extend(
                new.as_ref()
                    .map(|(new, _)| new)
                    .or(old.as_ref())
                    .map(|revision| (id.kubectl_name(), revision)),
            );
        }
        if !used.is_empty() {
            set_revision(planned, ownership::digest(&json!(used)).into(), options);
        }
    }
}

/// Whether the write of a ConfigMap or Secret makes pods roll, which therefore have to come after it.
pub fn rolls_pods(planned: &Planned) -> bool {
    planned.object.value.annotation(REVISION).is_some() && planned.change().is_write()
}
