//! The planner: a step's objects in, and out come its stages in order, each split into the five
//! groups of the label `yolean.se/converge-mode`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::mode::{Existing, Mode};
use super::references;
use crate::k8s::kinds::{self, ADMISSION};
use crate::k8s::object::{Object, ObjectId};

/// What has to come first or last, whatever its mode, for one run to install a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The Namespace of the step's inventory, which has to be there before any other write.
    InventoryNamespace,
    /// Namespaces and CRDs.
    Definitions,
    /// Custom objects that bring a missing namespace.
    Projects,
    /// What another object needs as it is created, where its own mode would bring it too late.
    Prerequisites,
    Main,
    /// Webhooks and APIServices, which would block the objects that serve them.
    Webhooks,
    /// Kinds that nothing serves yet, and objects whose namespace is missing. An operator or an
    /// APIService of the step may be about to bring them.
    UnservedKinds,
}

impl Stage {
    /// The stages between the step's own CRDs and the kinds that nothing serves yet.
    pub const MAIN: RangeInclusive<Stage> = Stage::Projects..=Stage::Webhooks;
}

/// The objects of one stage that have one mode.
#[derive(Clone, Debug)]
pub struct Group {
    pub stage: Stage,
    pub mode: Mode,
    /// Positions among the planned objects, in render order.
    pub members: Vec<usize>,
}

/// The groups that have members, in the order in which they are written. `live_stage` gives, by
/// position, the stage of an object for which the state of the cluster decides it.
pub fn plan(
    objects: &[&Object],
    inventory_namespace: Option<&str>,
    live_stage: impl Fn(usize) -> Option<Stage>,
) -> Vec<Group> {
    let prerequisites = prerequisites(objects);
    let mut groups: BTreeMap<(Stage, Mode), Vec<usize>> = BTreeMap::new();
    for (at, Object { id, mode, .. }) in objects.iter().enumerate() {
        let stage = if let Some(stage) = live_stage(at) {
            stage
        } else if id.group_kind() == kinds::NAMESPACE && Some(id.name.as_str()) == inventory_namespace {
            Stage::InventoryNamespace
        } else if prerequisites.contains(id) {
            Stage::Prerequisites
        } else {
            stage_by_kind(id)
        };
        groups.entry((stage, *mode)).or_default().push(at);
    }
    groups.into_iter().map(|((stage, mode), members)| Group { stage, mode, members }).collect()
}

/// A cluster-scoped custom object may bring the namespace of its name, as an OpenShift Project does.
pub fn is_project_for(id: &ObjectId, namespace: &str) -> bool {
    id.name == namespace && id.namespace.is_empty() && !kinds::is_built_in_group(&id.group)
}

pub fn stage_by_kind(id: &ObjectId) -> Stage {
    match id.group_kind() {
        kinds::NAMESPACE | kinds::CRD => Stage::Definitions,
        (ADMISSION, _) | kinds::API_SERVICE => Stage::Webhooks,
        _ => Stage::Main,
    }
}

/// All that a one-off Job or Pod names if its mode would bring any of that too late, and for other
/// objects what admission would miss.
fn prerequisites<'a>(objects: &[&'a Object]) -> HashSet<&'a ObjectId> {
    let mut by_id = HashMap::new();
    for object in objects {
        for name in references::names(&object.value) {
            by_id.insert(ObjectId { name: name.into(), ..object.id.clone() }, *object);
        }
    }
    let mut early = HashSet::new();
    for user in objects.iter().filter(|object| object.mode != Mode::Apply) {
        if is_one_off(user) {
            let needs = references::with_grants(user, objects);
            let needed: Vec<_> = needs.iter().filter_map(|id| by_id.get(id)).collect();
            if needed.iter().any(|object| object.mode >= user.mode) {
                early.extend(needed.iter().map(|object| &object.id));
            }
        } else {
            let mut needs = references::of(&user.value, &user.id.namespace);
            needs.retain(|id| references::is_needed_at_once(&user.id, id));
            let needed = needs.iter().filter_map(|id| by_id.get(id));
            early.extend(needed.filter(|object| object.mode > user.mode).map(|object| &object.id));
        }
    }
    early
}

pub fn is_one_off(object: &Object) -> bool {
    matches!(object.id.group_kind(), kinds::JOB | kinds::POD)
        && object.mode.spec().existing != Existing::Update
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each object is `KIND` or `KIND=MODE`. The Namespace is that of the inventory.
    fn planned(objects: &str) -> Vec<String> {
        let object = |word: &str| {
            let (kind, mode) = word.split_once('=').map_or((word, None), |(kind, mode)| (kind, Some(mode)));
            let api_version = match kind {
                "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
                "APIService" => "apiregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
                _ => "v1",
            };
            let labels = mode.map(|mode| format!("yolean.se/converge-mode: {mode}")).unwrap_or_default();
            Object::from_yaml(&format!(
                "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a, labels: {{{labels}}}}}}}"
            ))
        };
        let objects: Vec<_> = objects.split(' ').map(object).collect();
        let groups = plan(&Vec::from_iter(&objects), Some("a"), |at| {
            (objects[at].id.kind == "Unserved").then_some(Stage::UnservedKinds)
        });
        groups
            .iter()
            .map(|Group { stage, mode, members }| format!("{stage:?} {mode:?} {members:?}"))
            .collect()
    }

    #[test]
    fn objects_go_by_stage_then_by_mode_then_in_render_order() {
        let table: [(&str, &[&str]); 4] = [
            (
                "Secret Secret=serverside Secret=serverside-force Secret=replace Secret=create Service",
                &[
                    "Main Create [4]",
                    "Main Replace [3]",
                    "Main ServersideForce [2]",
                    "Main Serverside [1]",
                    "Main Apply [0, 5]",
                ],
            ),
            (
                "Secret=create CustomResourceDefinition Namespace",
                &["InventoryNamespace Apply [2]", "Definitions Apply [1]", "Main Create [0]"],
            ),
            (
                "APIService=create ValidatingWebhookConfiguration Secret",
                &["Main Apply [2]", "Webhooks Create [0]", "Webhooks Apply [1]"],
            ),
            ("Unserved=create APIService", &["Webhooks Apply [1]", "UnservedKinds Create [0]"]),
        ];
        for (objects, expected) in table {
            assert_eq!(planned(objects), expected);
        }
    }

    #[test]
    fn what_a_replaced_job_needs_comes_first() {
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
        let objects = [
            "{apiVersion: batch/v1, kind: Job, metadata: {name: j, namespace: ns, labels: {yolean.se/converge-mode: replace}},
              spec: {template: {spec: {serviceAccountName: runner, containers: []}}}}",
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: ns}}",
            &format!("{{{rbac}, kind: RoleBinding, metadata: {{name: b, namespace: ns}},
              subjects: [{{kind: ServiceAccount, name: runner}}], roleRef: {{kind: ClusterRole, name: r}}}}"),
            &format!("{{{rbac}, kind: ClusterRole, metadata: {{name: r}}}}"),
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: elsewhere}}",
            "{apiVersion: v1, kind: Namespace, metadata: {name: ns}}",
            "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: a}}",
        ]
        .map(Object::from_yaml);
        let groups = plan(&objects.each_ref(), None, |_| None);
        let members: Vec<_> = groups.iter().map(|group| &group.members[..]).collect();
        assert_eq!(members, [&[5][..], &[1, 2, 3], &[0], &[4], &[6]]);
    }
}
