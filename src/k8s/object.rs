//! A rendered object, and the identity that it has in a cluster.

use std::fmt;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::OwnerReference;
use super::json::{self, Json};
use super::marks;
use crate::plan::mode::{MODE_LABEL, Mode};
use crate::yaml;

pub const LAST_APPLIED: [&str; 3] =
    ["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
/// The annotation by which a Deployment and its ReplicaSets count rollouts.
pub const REVISION: &str = "deployment.kubernetes.io/revision";
/// The annotation by which a DaemonSet counts its pod templates.
pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// An object's name as a source writes it. Only the cluster can tell whether its kind has a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceId {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl SourceId {
    pub fn of(source: &Value) -> Self {
        let ObjectId { group, kind, namespace, name } = ObjectId::of(source);
        Self { group, kind, namespace: Some(namespace).filter(|written| !written.is_empty()), name }
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// The id in a cluster. kustomize gives a namespace even to custom objects that cannot have one.
    pub fn resolve(&self, is_namespaced: bool, default_namespace: &str) -> ObjectId {
        let namespace =
            if is_namespaced { self.namespace.as_deref().unwrap_or(default_namespace) } else { "" };
        ObjectId::new(&self.group, &self.kind, namespace, &self.name)
    }

    /// As kubectl prints an object: `deployment.apps/web`.
    pub fn kubectl_name(&self) -> String {
        self.resolve(false, "").kubectl_name()
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resolve(true, "").fmt(f)
    }
}

/// Names one object of a cluster, in whichever API version it is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object, and for no other.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    /// A reference does not tell whether its kind has a namespace, so this takes the dependent's.
    pub fn of_owner(owner: &OwnerReference, namespace: &str) -> Self {
        Self::new(split_api_version(owner.api_version).0, owner.kind, namespace, owner.name)
    }

    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        let (group, _) = split_api_version(object.api_version());
        let (namespace, name) = (object.namespace(), object.name());
        Self::new(group, object.kind(), namespace, name)
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// For a ConfigMap or Secret that kustomize has generated, the id without the hash in its name.
    pub fn without_hash(&self) -> Option<Self> {
        let (name, hash) = self.name.rsplit_once('-')?;
        let is_hash = hash.len() == 10 && hash.chars().all(|c| "2456789bcdfghkmt".contains(c));
        (is_hash && matches!(self.group_kind(), ("", "ConfigMap" | "Secret")))
            .then(|| Self { name: name.into(), ..self.clone() })
    }

    /// As kubectl prints a kind: `deployment.apps`.
    pub fn kubectl_kind(&self) -> String {
        let dot = if self.group.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.kind.to_lowercase(), self.group)
    }

    /// As kubectl prints an object: `deployment.apps/web`.
    pub fn kubectl_name(&self) -> String {
        format!("{}/{}", self.kubectl_kind(), self.name)
    }

    /// The name with its namespace, as in `deployment.apps/web in shop`.
    pub fn located(&self) -> String {
        match self.namespace.as_str() {
            "" => self.kubectl_name(),
            namespace => format!("{} in {namespace}", self.kubectl_name()),
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.rsplit_once('/').unwrap_or(("", api_version))
}

pub fn join_api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

/// The value of the mode label, if the object has one.
pub fn mode_label(object: &Value) -> Option<&Value> {
    json::get(object, &["metadata", "labels", MODE_LABEL])
}

/// The source that a client-side apply last sent for a live object.
pub fn last_applied(live: &Value) -> Option<Value> {
    serde_json::from_str(live.annotation(LAST_APPLIED[2])?).ok()
}

/// An object as it was rendered.
pub type SourceObject = Object<SourceId>;

/// A rendered object, with the id that it has in the cluster.
#[derive(Clone, Debug)]
pub struct Object<Id = ObjectId> {
    pub id: Id,
    pub mode: Mode,
    /// What kubectl gets. It reads YAML 1.1, so writing the YAML out again could change a value.
    pub text: String,
    pub value: Value,
    /// `FILE:LINE`, unless it comes from kustomize.
    pub origin: Option<String>,
}

impl<Id> Object<Id> {
    pub fn api_version(&self) -> &str {
        self.value.api_version()
    }

    pub fn with_id<New>(self, id: New) -> Object<New> {
        Object { id, mode: self.mode, text: self.text, value: self.value, origin: self.origin }
    }
}

impl SourceObject {
    #[cfg(test)]
    pub fn source_from_yaml(text: &str) -> Self {
        let Object { mode, text, value, origin, .. } = Object::from_yaml(text);
        Self { id: SourceId::of(&value), mode, text, value, origin }
    }
}

impl Object {
    /// The mode of a rendered document, if it is an object that can be converged.
    pub fn mode_of(value: &Value) -> Result<Mode> {
        for field in ["apiVersion", "kind", "metadata/name"] {
            if value.text(&format!("/{field}")).is_empty() {
                bail!("it has no {}", field.replace('/', "."));
            }
        }
        let labelled = match mode_label(value) {
            None => Ok(Mode::Apply),
            Some(label) => label.as_str().and_then(Mode::from_label).with_context(|| {
                let valid: Vec<_> = Mode::LABELLED.iter().filter_map(|m| m.spec().label).collect();
                format!("{MODE_LABEL} is {label}; use {}, or no label", valid.join(", "))
            }),
        };
        // A label may have been set for a whole kustomization, and must not let a placeholder overwrite a live value.
        labelled
            .map(|mode| if marks::find(value, marks::CREATE_ONCE).is_some() { Mode::Create } else { mode })
    }

    pub fn set_value(&mut self, value: Value) {
        (self.text, self.value) = (yaml::as_document(&value), value);
    }

    pub fn written_namespace(&self) -> &str {
        self.value.namespace()
    }

    /// A source that was exported from a cluster may still have this field.
    pub fn pins_resource_version(&self) -> bool {
        self.value.pointer("/metadata/resourceVersion").is_some()
    }

    /// Gives `value` the namespace that this object has in the cluster.
    pub fn with_namespace(&self, mut value: Value) -> Value {
        if !self.id.namespace.is_empty() {
            json::set(&mut value, &["metadata", "namespace"], self.id.namespace.as_str().into());
        }
        value
    }

    #[cfg(test)]
    pub fn from_yaml(text: &str) -> Self {
        let value = yaml::parse_like_kubectl(text).unwrap();
        Self {
            id: ObjectId::of(&value),
            mode: Self::mode_of(&value).unwrap(),
            text: text.into(),
            value,
            origin: None,
        }
    }
}
