//! What is known about kinds without asking a cluster, and how the documents that list more are read.

use serde_json::Value;

use self::Scope::{Cluster, Namespaced};
use super::json::Json;
use super::object::{Object, ObjectId, SourceId, SourceObject, join_api_version, split_api_version};
use super::resource::{ApiResource, ServedResource};

pub type GroupKind = (&'static str, &'static str);

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const ADMISSION: &str = "admissionregistration.k8s.io";

pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const PVC: GroupKind = ("", "PersistentVolumeClaim");
pub const PV: GroupKind = ("", "PersistentVolume");
pub const SERVICE_ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const ENDPOINTS: GroupKind = ("", "Endpoints");
pub const INGRESS: GroupKind = ("networking.k8s.io", "Ingress");
pub const INGRESS_CLASS: GroupKind = ("networking.k8s.io", "IngressClass");
pub const PRIORITY_CLASS: GroupKind = ("scheduling.k8s.io", "PriorityClass");
pub const RUNTIME_CLASS: GroupKind = ("node.k8s.io", "RuntimeClass");
pub const EVENT: GroupKind = ("", "Event");
pub const STORAGE_CLASS: GroupKind = ("storage.k8s.io", "StorageClass");
pub const LEASE: GroupKind = ("coordination.k8s.io", "Lease");
pub const POD: GroupKind = ("", "Pod");
pub const JOB: GroupKind = ("batch", "Job");
pub const WORKFLOW: GroupKind = ("argoproj.io", "Workflow");
pub const REPLICATION_CONTROLLER: GroupKind = ("", "ReplicationController");
pub const REPLICA_SET: GroupKind = ("apps", "ReplicaSet");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const STATEFUL_SET: GroupKind = ("apps", "StatefulSet");
pub const DAEMON_SET: GroupKind = ("apps", "DaemonSet");
pub const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const API_SERVICE: GroupKind = ("apiregistration.k8s.io", "APIService");

/// The built-in kinds that have a pod spec.
pub const WORKLOADS: [GroupKind; 8] = [
    POD,
    REPLICATION_CONTROLLER,
    REPLICA_SET,
    DEPLOYMENT,
    STATEFUL_SET,
    DAEMON_SET,
    JOB,
    ("batch", "CronJob"),
];

/// The workloads that `kubectl rollout` knows.
pub const ROLLOUT_KINDS: [GroupKind; 3] = [DEPLOYMENT, STATEFUL_SET, DAEMON_SET];

#[derive(PartialEq)]
enum Scope {
    Namespaced,
    Cluster,
}

/// A kind, with its version, its plural, its scope and its short name if it has one.
type Row = (GroupKind, &'static str, &'static str, Scope, &'static str);

/// Stable built-in kinds, which spare a run the discovery calls. Any other is looked up in the cluster.
const BUILT_IN: &[Row] = &[
    (("", "ConfigMap"), "v1", "configmaps", Namespaced, "cm"),
    (("", "Endpoints"), "v1", "endpoints", Namespaced, "ep"),
    (("", "Event"), "v1", "events", Namespaced, "ev"),
    (("", "LimitRange"), "v1", "limitranges", Namespaced, "limits"),
    (("", "Namespace"), "v1", "namespaces", Cluster, "ns"),
    (("", "PersistentVolume"), "v1", "persistentvolumes", Cluster, "pv"),
    (("", "PersistentVolumeClaim"), "v1", "persistentvolumeclaims", Namespaced, "pvc"),
    (("", "Pod"), "v1", "pods", Namespaced, "po"),
    (("", "ReplicationController"), "v1", "replicationcontrollers", Namespaced, "rc"),
    (("", "ResourceQuota"), "v1", "resourcequotas", Namespaced, "quota"),
    (("", "Secret"), "v1", "secrets", Namespaced, ""),
    (("", "Service"), "v1", "services", Namespaced, "svc"),
    (("", "ServiceAccount"), "v1", "serviceaccounts", Namespaced, "sa"),
    (("apps", "DaemonSet"), "v1", "daemonsets", Namespaced, "ds"),
    (("apps", "Deployment"), "v1", "deployments", Namespaced, "deploy"),
    (("apps", "ReplicaSet"), "v1", "replicasets", Namespaced, "rs"),
    (("apps", "StatefulSet"), "v1", "statefulsets", Namespaced, "sts"),
    (("batch", "CronJob"), "v1", "cronjobs", Namespaced, "cj"),
    (("batch", "Job"), "v1", "jobs", Namespaced, ""),
    (("autoscaling", "HorizontalPodAutoscaler"), "v2", "horizontalpodautoscalers", Namespaced, "hpa"),
    (("policy", "PodDisruptionBudget"), "v1", "poddisruptionbudgets", Namespaced, "pdb"),
    (("networking.k8s.io", "Ingress"), "v1", "ingresses", Namespaced, "ing"),
    (("networking.k8s.io", "IngressClass"), "v1", "ingressclasses", Cluster, ""),
    (("networking.k8s.io", "NetworkPolicy"), "v1", "networkpolicies", Namespaced, "netpol"),
    ((RBAC, "ClusterRole"), "v1", "clusterroles", Cluster, ""),
    ((RBAC, "ClusterRoleBinding"), "v1", "clusterrolebindings", Cluster, ""),
    ((RBAC, "Role"), "v1", "roles", Namespaced, ""),
    ((RBAC, "RoleBinding"), "v1", "rolebindings", Namespaced, ""),
    ((ADMISSION, "MutatingWebhookConfiguration"), "v1", "mutatingwebhookconfigurations", Cluster, ""),
    ((ADMISSION, "ValidatingWebhookConfiguration"), "v1", "validatingwebhookconfigurations", Cluster, ""),
    (CRD, "v1", "customresourcedefinitions", Cluster, "crd"),
    (("apiregistration.k8s.io", "APIService"), "v1", "apiservices", Cluster, ""),
    (("coordination.k8s.io", "Lease"), "v1", "leases", Namespaced, ""),
    (("node.k8s.io", "RuntimeClass"), "v1", "runtimeclasses", Cluster, ""),
    (("scheduling.k8s.io", "PriorityClass"), "v1", "priorityclasses", Cluster, "pc"),
    (("storage.k8s.io", "StorageClass"), "v1", "storageclasses", Cluster, "sc"),
];

fn row(group_kind: (&str, &str)) -> Option<&'static Row> {
    BUILT_IN.iter().find(|(known, ..)| *known == group_kind)
}

fn served(((group, kind), version, plural, scope, short_name): &Row) -> ServedResource {
    let resource = ApiResource {
        namespaced: *scope == Namespaced,
        ..ApiResource::namespaced(&join_api_version(group, version), kind, plural)
    };
    let short_names = if short_name.is_empty() { Vec::new() } else { vec![short_name.to_string()] };
    ServedResource { resource, singular: String::new(), short_names, can_be_listed: true }
}

pub fn built_in(group_kind: (&str, &str)) -> Option<ApiResource> {
    row(group_kind).map(|row| served(row).resource)
}

/// The resource for one of the constants of this file.
pub fn resource(group_kind: (&str, &str)) -> ApiResource {
    built_in(group_kind).expect("the kind is in the table")
}

pub fn api_service_id(api_version: &str) -> ObjectId {
    let (group, version) = split_api_version(api_version);
    resource(API_SERVICE).id("", &format!("{version}.{group}"))
}

pub fn namespace_id(name: &str) -> ObjectId {
    ObjectId::new(NAMESPACE.0, NAMESPACE.1, "", name)
}

pub fn all_built_in() -> Vec<ServedResource> {
    BUILT_IN.iter().map(served).collect()
}

pub fn short_name(group_kind: (&str, &str)) -> Option<&'static str> {
    row(group_kind).map(|(.., short_name)| *short_name).filter(|name| !name.is_empty())
}

/// Gives an object the id that it most likely has, for a run with no cluster to ask.
pub fn with_guessed_id(object: SourceObject, default_namespace: Option<&str>) -> Object {
    let id = guess_id(&object.id, default_namespace.unwrap_or_default());
    object.with_id(id)
}

/// Whether it is a Namespace or a CRD. Other objects can exist only after one of these, and are deleted with it.
pub fn is_namespace_or_crd(id: &ObjectId) -> bool {
    matches!(id.group_kind(), NAMESPACE | CRD)
}

/// Whether the group is one of Kubernetes' own. No CRD can add a kind to such a group, so waiting for one is
/// pointless.
pub fn is_built_in_group(group: &str) -> bool {
    !group.contains('.') || BUILT_IN.iter().any(|((known, _), ..)| *known == group)
}

/// Whether its field names are those of Kubernetes. A CRD's schema may have any.
pub fn has_built_in_fields(id: &ObjectId) -> bool {
    is_built_in_group(&id.group) && id.group_kind() != CRD
}

/// The id in a cluster, on the guess that a kind which is not in the table has a namespace.
pub fn guess_id(id: &SourceId, default_namespace: &str) -> ObjectId {
    id.resolve(!is_cluster_scoped(id.group_kind()), default_namespace)
}

/// Whether a built-in kind has no namespace. It is false for a kind that only the cluster can tell about.
pub fn is_cluster_scoped(group_kind: (&str, &str)) -> bool {
    row(group_kind).is_some_and(|(.., scope, _)| *scope == Cluster)
}

/// The resources of an object that is a CRD.
pub fn defined_by(object: &Value) -> Vec<ApiResource> {
    let is_served = |version: &&Value| object.kind() == CRD.1 && version["served"] == true;
    let resource = |version: &Value| ApiResource {
        api_version: join_api_version(object.text("/spec/group"), version.text("/name")),
        kind: object.text("/spec/names/kind").into(),
        plural: object.text("/spec/names/plural").into(),
        namespaced: object.text("/spec/scope") == "Namespaced",
    };
    object.list("/spec/versions").iter().filter(is_served).map(resource).collect()
}

/// The versions of an `APIGroup`, with the preferred one first.
pub fn api_versions(group: &Value) -> Vec<String> {
    let mut versions: Vec<String> =
        group.list("/versions").iter().map(|version| version.text("/groupVersion").into()).collect();
    versions.sort_by_key(|version| version != group.text("/preferredVersion/groupVersion"));
    versions
}

/// The entries of an `APIResourceList`, without subresources.
pub fn listed_resources(api_version: &str, list: &Value) -> Vec<ServedResource> {
    let entries = list.list("/resources").iter().filter(|entry| !entry.text("/name").contains('/'));
    entries.map(|entry| served_resource(api_version, entry, ["/kind", "/name", "/singularName"])).collect()
}

/// The versions of an `APIGroupDiscovery`, each with its entries. `None` stands for one that the server could not ask.
pub fn aggregated_resources(group: &Value) -> impl Iterator<Item = (String, Option<Vec<ServedResource>>)> {
    group.list("/versions").iter().map(|version| {
        let api_version = join_api_version(group.name(), version.text("/version"));
        let fields = ["/responseKind/kind", "/resource", "/singularResource"];
        let served: Vec<_> =
            version.list("/resources").iter().map(|it| served_resource(&api_version, it, fields)).collect();
        (api_version, Some(served).filter(|served| !served.is_empty() || version["freshness"] != "Stale"))
    })
}

/// The two forms of discovery have the same facts under other names.
fn served_resource(api_version: &str, entry: &Value, [kind, plural, singular]: [&str; 3]) -> ServedResource {
    ServedResource {
        resource: ApiResource {
            api_version: api_version.into(),
            kind: entry.text(kind).into(),
            plural: entry.text(plural).into(),
            namespaced: entry["namespaced"] == true || entry["scope"] == "Namespaced",
        },
        singular: entry.text(singular).into(),
        can_be_listed: entry.list("/verbs").contains(&"list".into()),
        short_names: entry.list("/shortNames").iter().map(|name| name.text("").into()).collect(),
    }
}
