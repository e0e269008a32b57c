//! Workloads whose number of replicas a HorizontalPodAutoscaler decides.

use std::collections::HashSet;

use serde_json::Value;

use crate::k8s::json::{self, Json};
use crate::k8s::object::{Object, ObjectId, SourceObject};

/// The kind, namespace and name of the workloads that a step's HorizontalPodAutoscalers scale.
#[derive(Default)]
pub struct Autoscaled(HashSet<(String, String, String)>);

impl Autoscaled {
    pub fn among<'a>(objects: impl Iterator<Item = &'a SourceObject>, default_namespace: &str) -> Self {
        let scalers = objects.filter(|o| o.id.group_kind() == ("autoscaling", "HorizontalPodAutoscaler"));
        let target = |scaler: &SourceObject| {
            let text = |field| scaler.value.text(&format!("/spec/scaleTargetRef/{field}")).to_owned();
            (text("kind"), scaler.id.resolve(true, default_namespace).namespace, text("name"))
        };
        Self(scalers.map(target).collect())
    }

    fn contains(&self, id: &ObjectId) -> bool {
        self.0.contains(&(id.kind.clone(), id.namespace.clone(), id.name.clone()))
    }

    pub fn decides_count(&self, object: &Object) -> bool {
        self.contains(&object.id) && object.value.pointer("/spec/replicas").is_none()
    }

    /// The source of a workload that is created anew, and must not start from one replica.
    pub fn with_live_count(&self, object: &Object, live: &Value) -> Option<Value> {
        if !self.decides_count(object) {
            return None;
        }
        let count = live.pointer("/spec/replicas")?;
        let mut source = object.value.clone();
        json::set(&mut source, &["spec", "replicas"], count.clone());
        Some(source)
    }

    pub fn warning(&self, object: &Object) -> Option<String> {
        (self.contains(&object.id) && !object.value.at("/spec/replicas").is_null()).then(|| {
            format!(
                "{} sets replicas and has a HorizontalPodAutoscaler, so each run resets the count; \
                 drop replicas from the source",
                object.id
            )
        })
    }
}
