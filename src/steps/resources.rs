//! Finds the edges between steps that nobody declared, because the Go plugin ran them one by one.

use std::collections::HashSet;

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds::{self, ADMISSION};
use crate::k8s::object::{SourceId, SourceObject};
use crate::plan::references;

/// What a step brings and what it uses. Namespaces are as written, and `None` is the default one.
#[derive(Default)]
pub struct StepResources {
    objects: HashSet<SourceId>,
    /// What its objects need.
    references: HashSet<SourceId>,
    /// The group and kind of its objects.
    kinds: HashSet<(String, String)>,
    /// The namespaces of its objects and of its inventory.
    namespaces: HashSet<Option<String>>,
    /// The namespaces that it creates or sets rules for.
    governs: HashSet<Option<String>>,
    /// The group and plural that its CRDs, APIServices and webhooks bear on. Either may be `*`.
    intercepts: HashSet<(String, String)>,
    /// It names a node port, which a Service of another step may have to give up first.
    has_node_port: bool,
}

impl StepResources {
    pub fn of(objects: &[SourceObject], inventory_namespace: Option<&str>) -> Self {
        let mut resources = Self::default();
        resources.namespaces.extend(inventory_namespace.map(|name| Some(name.into())));
        for SourceObject { id, value, .. } in objects {
            let is_cluster_scoped = kinds::is_cluster_scoped(id.group_kind());
            let namespace = id.namespace.clone().filter(|_| !is_cluster_scoped);
            for name in references::names(value) {
                resources.objects.insert(SourceId {
                    namespace: namespace.clone(),
                    name: name.into(),
                    ..id.clone()
                });
            }
            resources.kinds.insert((id.group.clone(), id.kind.clone()));
            if !is_cluster_scoped {
                resources.namespaces.insert(namespace.clone());
            }
            resources.references.extend(references::as_written(value));
            match id.group_kind() {
                kinds::NAMESPACE => _ = resources.governs.insert(Some(id.name.clone())),
                ("", "ResourceQuota" | "LimitRange") => _ = resources.governs.insert(namespace),
                kinds::SERVICE => {
                    resources.has_node_port |=
                        value.list("/spec/ports").iter().any(|port| port["nodePort"].is_number())
                }
                kinds::CRD | kinds::API_SERVICE => {
                    _ = resources.intercepts.insert((value.text("/spec/group").into(), "*".into()));
                }
                (ADMISSION, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
                    let rules = value.list("/webhooks").iter().flat_map(|webhook| webhook.list("/rules"));
                    resources.intercepts.extend(rules.flat_map(intercepted));
                }
                (ADMISSION, _) => _ = resources.intercepts.insert(("*".into(), "*".into())),
                _ => {}
            }
        }
        resources
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// Whether the two steps must keep their order. `default` is the namespace of objects that
    /// name none, once it is known.
    pub fn conflicts_with(&self, other: &Self, default: Option<&str>) -> bool {
        self.affects(other, default) || other.affects(self, default)
    }

    fn affects(&self, other: &Self, default: Option<&str>) -> bool {
        let may_be_default = |namespace: &Option<String>| {
            default.zip(namespace.as_deref()).is_none_or(|(default, namespace)| default == namespace)
        };
        let is_same = |a: &Option<String>, b: &Option<String>| {
            a == b || a.is_none() && may_be_default(b) || b.is_none() && may_be_default(a)
        };
        let has = |ids: &HashSet<SourceId>, id: &SourceId| {
            let without_namespace = || SourceId { namespace: None, ..id.clone() };
            ids.contains(id) || may_be_default(&id.namespace) && ids.contains(&without_namespace())
        };
        self.objects.iter().any(|id| has(&other.objects, id) || has(&other.references, id))
            || other.references.iter().any(|id| has(&self.objects, id))
            || self.governs.iter().any(|ours| other.namespaces.iter().any(|theirs| is_same(ours, theirs)))
            || self.has_node_port && other.has_kind("", "services")
            || self.intercepts.iter().any(|(group, plural)| other.has_kind(group, plural))
    }

    fn has_kind(&self, group: &str, plural: &str) -> bool {
        self.kinds.iter().any(|(own_group, kind)| {
            let resource = kinds::built_in((own_group, kind));
            // A webhook for pods, such as a sidecar injector, bears on whatever makes pods.
            let makes_pods = plural == "pods" && ["apps", "batch"].contains(&own_group.as_str());
            makes_pods
                || [own_group, "*"].contains(&group)
                    && resource.is_none_or(|r| [&r.plural, "*"].contains(&plural))
        })
    }
}

/// The groups and plurals of a webhook's rule.
fn intercepted(rule: &Value) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for group in rule.list("/apiGroups") {
        for resource in rule.list("/resources") {
            let plural = resource.text("").split('/').next().unwrap_or_default();
            pairs.push((group.text("").into(), plural.into()));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_be_same(a: &str, b: &str) -> bool {
        let [a, b] = [a, b].map(|text| StepResources::of(&[SourceObject::source_from_yaml(text)], None));
        a.conflicts_with(&b, Some("home"))
    }

    #[test]
    fn steps_meet_over_namespaces_kinds_webhooks_and_objects() {
        let config = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
        let namespace = |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
        let hook = |resource| {
            format!(
                "{{apiVersion: {ADMISSION}/v1, kind: MutatingWebhookConfiguration, metadata: {{name: h}},
                  webhooks: [{{rules: [{{apiGroups: [''], resources: [{resource}]}}]}}]}}"
            )
        };
        let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: c},
                    spec: {group: x.test}}";
        assert!(may_be_same(config, &namespace("home")) && !may_be_same(config, &namespace("away")));
        assert!(may_be_same(config, &hook("configmaps")) && !may_be_same(config, &hook("secrets")));
        assert!(
            may_be_same(crd, "{apiVersion: x.test/v1, kind: Thing, metadata: {name: t}}")
                && !may_be_same(crd, config)
        );
        assert!(may_be_same(
            config,
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: home}}"
        ));
        assert!(!may_be_same(
            config,
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: away}}"
        ));
    }
}
