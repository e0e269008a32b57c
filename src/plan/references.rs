//! The one list of what an object needs, by kind and name. It decides the order in a step and
//! between steps, what a dry run excuses, and what a prune keeps.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds::{self, GroupKind, RBAC};
use crate::k8s::object::{Object, ObjectId, SourceId};

/// The name that stands for the default class of a kind.
const DEFAULT_CLASS: &str = "";

/// A kind, the field in which it names another object, and that object's kind. `*` enters a list.
const FIELDS: &[(GroupKind, &str, GroupKind)] = &[
    (kinds::SERVICE_ACCOUNT, "secrets/*/name", kinds::SECRET),
    (kinds::SERVICE_ACCOUNT, "imagePullSecrets/*/name", kinds::SECRET),
    (kinds::SECRET, "metadata/annotations/kubernetes.io~1service-account.name", kinds::SERVICE_ACCOUNT),
    (kinds::ENDPOINTS, "metadata/name", kinds::SERVICE),
    (kinds::INGRESS, "spec/tls/*/secretName", kinds::SECRET),
    (kinds::INGRESS, "spec/ingressClassName", kinds::INGRESS_CLASS),
    (kinds::PVC, "spec/storageClassName", kinds::STORAGE_CLASS),
    (kinds::PVC, "spec/volumeName", kinds::PV),
    (kinds::STATEFUL_SET, "spec/volumeClaimTemplates/*/spec/storageClassName", kinds::STORAGE_CLASS),
];

/// A key anywhere in a pod spec, the field under it that has a name, and the kind that it names.
const POD_KEYS: &[(&str, &str, GroupKind)] = &[
    ("configMap", "/name", kinds::CONFIG_MAP),
    ("configMapRef", "/name", kinds::CONFIG_MAP),
    ("configMapKeyRef", "/name", kinds::CONFIG_MAP),
    ("secret", "/name", kinds::SECRET),
    ("secretName", "", kinds::SECRET),
    ("secretRef", "/name", kinds::SECRET),
    ("secretKeyRef", "/name", kinds::SECRET),
    ("imagePullSecrets", "/name", kinds::SECRET),
    ("nodePublishSecretRef", "/name", kinds::SECRET),
    ("claimName", "", kinds::PVC),
    ("storageClassName", "", kinds::STORAGE_CLASS),
    ("runtimeClassName", "", kinds::RUNTIME_CLASS),
];

/// The classes that have a default, and the field that makes one the default.
const DEFAULT_CLASSES: &[(GroupKind, &str)] = &[
    (kinds::INGRESS_CLASS, "/metadata/annotations/ingressclass.kubernetes.io~1is-default-class"),
    (kinds::STORAGE_CLASS, "/metadata/annotations/storageclass.kubernetes.io~1is-default-class"),
    (kinds::PRIORITY_CLASS, "/globalDefault"),
];

const BINDINGS: [GroupKind; 2] = [(RBAC, "RoleBinding"), (RBAC, "ClusterRoleBinding")];

/// The pod spec of a Pod or of anything with a template, custom resources included.
pub fn pod_spec(object: &Value) -> Option<&Value> {
    let places = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/spec"];
    places.into_iter().map(|pointer| object.at(pointer)).find(|spec| spec["containers"].is_array())
}

/// What `object` needs. `namespace` is the one that it is in.
pub fn of(object: &Value, namespace: &str) -> Vec<ObjectId> {
    as_written(object).iter().map(|needed| kinds::guess_id(needed, namespace)).collect()
}

/// What `object` needs, in the namespace that it names itself. Each is of a built-in kind.
pub fn as_written(object: &Value) -> Vec<SourceId> {
    let own = SourceId::of(object);
    let mut found = Vec::new();
    if let Some(spec) = pod_spec(object) {
        let accounts = [spec.text("/serviceAccountName"), spec.text("/serviceAccount"), "default"];
        found.extend(
            accounts.into_iter().find(|name| !name.is_empty()).map(|name| (kinds::SERVICE_ACCOUNT, name)),
        );
        found.push((kinds::PRIORITY_CLASS, spec.text("/priorityClassName")));
        in_pod_spec("", spec, &mut found);
    }
    for (_, path, kind) in FIELDS.iter().filter(|(user, ..)| *user == own.group_kind()) {
        for field in fields(object, path) {
            match field.as_str() {
                Some("") => {}
                Some(name) => found.push((*kind, name)),
                None if DEFAULT_CLASSES.iter().any(|(class, _)| class == kind) => {
                    found.push((*kind, DEFAULT_CLASS))
                }
                None => {}
            }
        }
    }
    if BINDINGS.contains(&own.group_kind()) {
        found.push(((RBAC, object.text("/roleRef/kind")), object.text("/roleRef/name")));
    }
    let id = |((group, kind), name): ((&str, &str), &str)| {
        let namespace = own.namespace.clone().filter(|_| !kinds::is_cluster_scoped((group, kind)));
        SourceId { group: group.into(), kind: kind.into(), namespace, name: name.into() }
    };
    found.into_iter().map(id).collect()
}

/// What `user` needs, and the bindings among `objects` that give its ServiceAccount a role, with those roles.
pub fn with_grants(user: &Object, objects: &[&Object]) -> Vec<ObjectId> {
    let mut needs = of(&user.value, &user.id.namespace);
    let Some(account) = needs.iter().find(|id| id.group_kind() == kinds::SERVICE_ACCOUNT).cloned() else {
        return needs;
    };
    for binding in objects.iter().filter(|object| object.id.group == RBAC && binds(object, &account)) {
        needs.push(binding.id.clone());
        needs.extend(of(&binding.value, &binding.id.namespace));
    }
    needs
}

fn binds(binding: &Object, ObjectId { namespace, name: account, .. }: &ObjectId) -> bool {
    binding.value.list("/subjects").iter().any(|subject| {
        let (name, home) = (subject.text("/name"), subject.text("/namespace"));
        let home = if home.is_empty() { &binding.id.namespace } else { home };
        match subject.kind() {
            "ServiceAccount" => name == account && home == namespace,
            "User" => name == format!("system:serviceaccount:{namespace}:{account}"),
            _ => name == "system:serviceaccounts" || name == format!("system:serviceaccounts:{namespace}"),
        }
    })
}

/// The names by which others need `object`: its own, and that of the default class if it is one.
pub fn names(object: &Value) -> Vec<&str> {
    let id = ObjectId::of(object);
    let is_default = |(class, field): &(GroupKind, &str)| {
        *class == id.group_kind() && (object.at(field) == "true" || object.at(field) == true)
    };
    [object.name()]
        .into_iter()
        .chain(DEFAULT_CLASSES.iter().any(is_default).then_some(DEFAULT_CLASS))
        .collect()
}

/// Whether `user` is refused, deleted or left without its class if it comes before `needed`.
pub fn is_needed_at_once(user: &ObjectId, needed: &ObjectId) -> bool {
    let is_looked_up =
        [kinds::SERVICE_ACCOUNT, kinds::PRIORITY_CLASS, kinds::RUNTIME_CLASS].contains(&needed.group_kind());
    needed.name == DEFAULT_CLASS || is_looked_up && matches!(user.group_kind(), kinds::POD | kinds::SECRET)
}

/// Whether the cluster deletes `user` with `needed`, although it has no owner reference.
pub fn is_deleted_with(user: &ObjectId, needed: &ObjectId) -> bool {
    matches!(
        (user.group_kind(), needed.group_kind()),
        (kinds::ENDPOINTS, kinds::SERVICE) | (kinds::SECRET, kinds::SERVICE_ACCOUNT)
    )
}

/// The built-in kinds to list for the users of an object. Skips kinds that the cluster deletes with it.
pub fn user_kinds(needed: &ObjectId) -> Vec<GroupKind> {
    let kind = needed.group_kind();
    let mut users: Vec<_> =
        FIELDS.iter().filter(|(.., named)| *named == kind).map(|(user, ..)| *user).collect();
    users.retain(|(group, kind)| !is_deleted_with(&ObjectId::new(group, kind, "", ""), needed));
    if [kinds::SERVICE_ACCOUNT, kinds::PRIORITY_CLASS].contains(&kind)
        || POD_KEYS.iter().any(|(.., named)| *named == kind)
    {
        users.extend(kinds::WORKLOADS);
    }
    match kind {
        (RBAC, "Role") => users.push(BINDINGS[0]),
        (RBAC, "ClusterRole") => users.extend(BINDINGS),
        _ => {}
    }
    users
}

/// One value for each place that `path` leads to, which is null where the last field is not set.
fn fields<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match path.split_once("/*/") {
        Some((list, rest)) => {
            value.list(&format!("/{list}")).iter().flat_map(|item| fields(item, rest)).collect()
        }
        None => vec![value.at(&format!("/{path}"))],
    }
}

fn in_pod_spec<'a>(key: &str, value: &'a Value, found: &mut Vec<((&'a str, &'a str), &'a str)>) {
    if let Some((_, field, kind)) = POD_KEYS.iter().find(|(known, ..)| *known == key)
        && !value.text(field).is_empty()
    {
        found.push((*kind, value.text(field)));
    }
    for item in value.list("") {
        in_pod_spec(key, item, found);
    }
    for (key, field) in value.entries("") {
        in_pod_spec(key, field, found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn needs(object: &str) -> String {
        let names: Vec<_> =
            of(&yaml(object), "shop").iter().map(|id| format!("{}/{}", id.kind, id.name)).collect();
        names.join(" ")
    }

    #[test]
    fn every_way_for_a_pod_to_name_an_object_is_found() {
        let job = "spec: {template: {spec: {
               imagePullSecrets: [{name: pull}], runtimeClassName: vm,
               initContainers: [{envFrom: [{configMapRef: {name: env}}]}],
               containers: [{env: [{valueFrom: {secretKeyRef: {name: key}}}]}],
               volumes: [{secret: {secretName: file}}, {persistentVolumeClaim: {claimName: data}},
                         {projected: {sources: [{configMap: {name: part}}]}}]}}}";
        assert_eq!(
            needs(job),
            "ServiceAccount/default PriorityClass/ Secret/key Secret/pull ConfigMap/env RuntimeClass/vm \
             Secret/file PersistentVolumeClaim/data ConfigMap/part"
        );
    }

    #[test]
    fn other_kinds_name_objects_and_default_classes() {
        let ingress = "apiVersion: networking.k8s.io/v1, kind: Ingress";
        let table = [
            (
                format!("{{{ingress}, spec: {{tls: [{{secretName: cert}}, {{}}]}}}}"),
                "Secret/cert IngressClass/",
            ),
            (format!("{{{ingress}, spec: {{ingressClassName: edge}}}}"), "IngressClass/edge"),
            ("{kind: PersistentVolumeClaim}".into(), "StorageClass/"),
            ("{kind: PersistentVolumeClaim, spec: {storageClassName: ''}}".into(), ""),
            ("{kind: ServiceAccount, imagePullSecrets: [{name: pull}]}".into(), "Secret/pull"),
            (
                "{kind: Secret, metadata: {annotations: {kubernetes.io/service-account.name: ci}}}".into(),
                "ServiceAccount/ci",
            ),
            ("{kind: Secret}".into(), ""),
            (
                format!("{{apiVersion: {RBAC}/v1, kind: RoleBinding, roleRef: {{kind: Role, name: read}}}}"),
                "Role/read",
            ),
        ];
        for (object, expected) in table {
            assert_eq!(needs(&object), expected, "{object}");
        }
    }
}
