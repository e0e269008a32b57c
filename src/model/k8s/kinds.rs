//! What is known about kinds without asking a cluster.

use super::object::{ObjectId, split_api_version};
use super::resource::ApiResource;
use super::type_name::ServedResource;

pub type GroupKind = (&'static str, &'static str);

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const ADMISSION: &str = "admissionregistration.k8s.io";

pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const PVC: GroupKind = ("", "PersistentVolumeClaim");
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
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const STATEFUL_SET: GroupKind = ("apps", "StatefulSet");
pub const DAEMON_SET: GroupKind = ("apps", "DaemonSet");
pub const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const API_SERVICE: GroupKind = ("apiregistration.k8s.io", "APIService");

/// The built-in kinds that have a pod spec.
pub const WORKLOADS: [GroupKind; 8] = [
    POD,
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    DEPLOYMENT,
    STATEFUL_SET,
    DAEMON_SET,
    JOB,
    ("batch", "CronJob"),
];

/// Stable built-in kinds, which spare a run the discovery calls. A row is the kind, its plural, its
/// scope and perhaps its short name. A kind that is not here is looked up in the cluster.
const BUILT_IN: &[(&str, &[&str])] = &[
    (
        "v1",
        &[
            "ConfigMap configmaps namespaced cm",
            "Endpoints endpoints namespaced ep",
            "Event events namespaced ev",
            "LimitRange limitranges namespaced limits",
            "Namespace namespaces cluster ns",
            "PersistentVolume persistentvolumes cluster pv",
            "PersistentVolumeClaim persistentvolumeclaims namespaced pvc",
            "Pod pods namespaced po",
            "ReplicationController replicationcontrollers namespaced rc",
            "ResourceQuota resourcequotas namespaced quota",
            "Secret secrets namespaced",
            "Service services namespaced svc",
            "ServiceAccount serviceaccounts namespaced sa",
        ],
    ),
    (
        "apps/v1",
        &[
            "DaemonSet daemonsets namespaced ds",
            "Deployment deployments namespaced deploy",
            "ReplicaSet replicasets namespaced rs",
            "StatefulSet statefulsets namespaced sts",
        ],
    ),
    ("batch/v1", &["CronJob cronjobs namespaced cj", "Job jobs namespaced"]),
    ("autoscaling/v2", &["HorizontalPodAutoscaler horizontalpodautoscalers namespaced hpa"]),
    ("policy/v1", &["PodDisruptionBudget poddisruptionbudgets namespaced pdb"]),
    (
        "networking.k8s.io/v1",
        &[
            "Ingress ingresses namespaced ing",
            "IngressClass ingressclasses cluster",
            "NetworkPolicy networkpolicies namespaced netpol",
        ],
    ),
    (
        "rbac.authorization.k8s.io/v1",
        &[
            "ClusterRole clusterroles cluster",
            "ClusterRoleBinding clusterrolebindings cluster",
            "Role roles namespaced",
            "RoleBinding rolebindings namespaced",
        ],
    ),
    (
        "admissionregistration.k8s.io/v1",
        &[
            "MutatingWebhookConfiguration mutatingwebhookconfigurations cluster",
            "ValidatingWebhookConfiguration validatingwebhookconfigurations cluster",
        ],
    ),
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition customresourcedefinitions cluster crd"]),
    ("apiregistration.k8s.io/v1", &["APIService apiservices cluster"]),
    ("coordination.k8s.io/v1", &["Lease leases namespaced"]),
    ("node.k8s.io/v1", &["RuntimeClass runtimeclasses cluster"]),
    ("scheduling.k8s.io/v1", &["PriorityClass priorityclasses cluster pc"]),
    ("storage.k8s.io/v1", &["StorageClass storageclasses cluster sc"]),
];

fn row((group, kind): (&str, &str)) -> Option<(&'static str, Vec<&'static str>)> {
    let (api_version, rows) = BUILT_IN.iter().find(|(api, _)| split_api_version(api).0 == group)?;
    let row = rows.iter().find(|row| row.split(' ').next() == Some(kind))?;
    Some((api_version, row.split(' ').collect()))
}

pub fn built_in(group_kind: (&str, &str)) -> Option<ApiResource> {
    row(group_kind).map(|(api_version, row)| served(api_version, &row).resource)
}

/// For the constants of this file.
pub fn resource(group_kind: (&str, &str)) -> ApiResource {
    built_in(group_kind).expect("the kind is in the table")
}

pub fn all_built_in() -> Vec<ServedResource> {
    let rows = BUILT_IN.iter().flat_map(|(api_version, rows)| rows.iter().map(move |row| (api_version, row)));
    rows.map(|(api_version, row)| served(api_version, &row.split(' ').collect::<Vec<_>>())).collect()
}

fn served(api_version: &str, row: &[&str]) -> ServedResource {
    let resource = ApiResource {
        namespaced: row[2] == "namespaced",
        ..ApiResource::namespaced(api_version, row[0], row[1])
    };
    ServedResource {
        resource,
        singular: String::new(),
        short_names: row[3..].iter().map(|name| name.to_string()).collect(),
    }
}

/// No CRD can add a kind to such a group, so waiting for one is pointless.
pub fn is_built_in_group(group: &str) -> bool {
    !group.contains('.') || BUILT_IN.iter().any(|(api, _)| split_api_version(api).0 == group)
}

/// Whether a type as typed after `kubectl get`, such as `deploy` or `jobs.batch`, means this kind.
pub fn is_called(id: &ObjectId, typed: &str) -> bool {
    let typed = typed.to_lowercase();
    let (name, group) = typed.split_once('.').unwrap_or((&typed, &id.group));
    let kind = id.kind.to_lowercase();
    let regular_plurals =
        [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
    let short = row(id.group_kind()).and_then(|(_, row)| row.get(3).copied());
    let after_version = group.split_once('.').map(|(_, group)| group);
    (group == id.group || after_version == Some(&id.group))
        && (name == kind || regular_plurals.iter().any(|p| p == name) || short == Some(name))
}

pub fn is_built_in_type(typed: &str) -> bool {
    let name = typed.split('.').next().unwrap_or(typed);
    let mut words = BUILT_IN.iter().flat_map(|(_, rows)| *rows).flat_map(|row| row.split(' '));
    words.any(|word| word.eq_ignore_ascii_case(name))
}

/// `id` in the default namespace, if it has none and is not known to be cluster-scoped.
pub fn placed(id: &ObjectId, default: &str) -> ObjectId {
    let is_placed = !id.namespace.is_empty() || is_cluster_scoped(id.group_kind());
    if is_placed { id.clone() } else { ObjectId { namespace: default.into(), ..id.clone() } }
}

/// `false` for a kind that only the cluster can tell about.
pub fn is_cluster_scoped(group_kind: (&str, &str)) -> bool {
    row(group_kind).is_some_and(|(_, row)| row[2] == "cluster")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_answers_to_each_of_its_names() {
        let id = ObjectId::new("apps", "Deployment", "", "web");
        for typed in ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps"] {
            assert!(is_called(&id, typed), "{typed}");
        }
        assert!(!is_called(&id, "deployments.example.test") && !is_called(&id, "ds"));
    }
}
