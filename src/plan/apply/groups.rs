//! The order of a step's objects: tiers, the five groups inside each, and waves inside a group.

use std::collections::{HashMap, HashSet};

use crate::model::k8s::json::Json;
use crate::model::k8s::kinds::{self, ADMISSION, RBAC};
use crate::model::k8s::object::{Object, ObjectId};
use crate::model::mode::Existing;
use crate::plan::references;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The Namespace of the step's inventory, which has to be there before any other write.
    InventoryNamespace,
    /// Namespaces and CRDs.
    Definitions,
    /// What a one-off Job or Pod names, where its own mode would bring it too late.
    Prerequisites,
    Main,
    /// Webhooks and APIServices, which would block the objects that serve them.
    Webhooks,
    /// Kinds that nothing serves yet. An operator or an APIService of the step may be about to.
    UnservedKinds,
}

/// Objects of one wave do not depend on each other, so they can be sent side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    /// What admission looks up when other objects arrive.
    Rules,
    /// What workloads refer to.
    Support,
    /// Workloads, and custom resources, which may be anything.
    Workloads,
}

pub fn wave(id: &ObjectId) -> Wave {
    match id.group_kind() {
        ("", "ResourceQuota" | "LimitRange" | "ServiceAccount") | (RBAC, "Role" | "ClusterRole") => {
            Wave::Rules
        }
        (group, kind) if kinds::is_built_in_group(group) && kind.ends_with("Class") => Wave::Rules,
        ("", "Pod" | "ReplicationController") | (ADMISSION, "ValidatingAdmissionPolicyBinding") => {
            Wave::Workloads
        }
        ("" | RBAC | ADMISSION, _) => Wave::Support,
        _ => Wave::Workloads,
    }
}

pub fn stage_by_kind(id: &ObjectId) -> Stage {
    match id.group_kind() {
        kinds::NAMESPACE | kinds::CRD => Stage::Definitions,
        (ADMISSION, _) | kinds::API_SERVICE => Stage::Webhooks,
        _ => Stage::Main,
    }
}

/// The tier of each object, as far as the objects themselves tell.
pub fn stages(objects: &[&Object], home: Option<&str>) -> Vec<Stage> {
    let by_id: HashMap<_, _> = objects.iter().map(|object| (&object.id, *object)).collect();
    let mut early = HashSet::new();
    for job in objects.iter().filter(|object| is_one_off(object)) {
        let needed: Vec<_> = needs(job, objects).iter().filter_map(|id| by_id.get(id).copied()).collect();
        if needed.iter().any(|object| object.mode >= job.mode) {
            early.extend(needed.iter().map(|object| &object.id));
        }
    }
    let stage = |object: &&Object| match &object.id {
        id if id.group_kind() == kinds::NAMESPACE && Some(id.name.as_str()) == home => {
            Stage::InventoryNamespace
        }
        id if early.contains(id) => Stage::Prerequisites,
        id => stage_by_kind(id),
    };
    objects.iter().map(stage).collect()
}

fn is_one_off(object: &Object) -> bool {
    matches!(object.id.group_kind(), kinds::JOB | kinds::POD)
        && object.mode.spec().existing != Existing::Update
}

/// What a Job or Pod names, with the bindings and roles of its ServiceAccount.
fn needs(job: &Object, objects: &[&Object]) -> Vec<ObjectId> {
    let namespace = job.id.namespace.as_str();
    let mut needs = references::references(&job.value, namespace);
    let Some(account) = needs.first().map(|id| id.name.clone()) else { return needs };
    for binding in objects.iter().filter(|object| object.id.group == RBAC) {
        let is_bound = binding.value.list("/subjects").iter().any(|subject| {
            let (name, home) = (subject.text("/name"), subject.text("/namespace"));
            match subject.text("/kind") {
                "ServiceAccount" => {
                    name == account
                        && (home == namespace || home.is_empty() && binding.id.namespace == namespace)
                }
                "User" => name == format!("system:serviceaccount:{namespace}:{account}"),
                _ => {
                    name == "system:serviceaccounts" || name == format!("system:serviceaccounts:{namespace}")
                }
            }
        });
        if is_bound {
            let (kind, name) = (binding.value.text("/roleRef/kind"), binding.value.text("/roleRef/name"));
            let role_namespace = if kind == "Role" { &binding.id.namespace } else { "" };
            needs.extend([binding.id.clone(), ObjectId::new(RBAC, kind, role_namespace, name)]);
        }
    }
    let class = references::spec(&job.value).map(|spec| spec.text("/priorityClassName")).unwrap_or_default();
    needs.push(ObjectId::new("scheduling.k8s.io", "PriorityClass", "", class));
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_replaced_job_needs_comes_first() {
        let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
        let objects = [
            "{apiVersion: batch/v1, kind: Job, metadata: {name: j, namespace: n, labels: {yolean.se/converge-mode: replace}},
              spec: {template: {spec: {serviceAccountName: runner, containers: []}}}}",
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: n}}",
            &format!("{{{rbac}, kind: RoleBinding, metadata: {{name: b, namespace: n}},
              subjects: [{{kind: ServiceAccount, name: runner}}], roleRef: {{kind: ClusterRole, name: r}}}}"),
            &format!("{{{rbac}, kind: ClusterRole, metadata: {{name: r}}}}"),
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: elsewhere}}",
            "{apiVersion: v1, kind: Namespace, metadata: {name: n}}",
            "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: a}}",
        ]
        .map(Object::from_yaml);
        use Stage::*;
        assert_eq!(
            stages(&objects.each_ref(), None),
            [Main, Prerequisites, Prerequisites, Prerequisites, Main, Definitions, Webhooks]
        );
    }
}
