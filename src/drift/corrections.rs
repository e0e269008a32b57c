//! The corrections that change what is sent, where `kubectl apply` would exit 0 with the wrong result.
//! No other object's bytes are touched.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;

use super::normalize::FieldPath;
use super::{merge, nulls};
use crate::k8s::json::{self, Json};
use crate::k8s::kinds::{self, RBAC};
use crate::k8s::object::{LAST_APPLIED, Object, ObjectId, SourceObject, last_applied};

/// What to send in place of the source. Empty rules would blank the aggregated ones.
pub fn source(object: &Object) -> Option<Value> {
    if !leaves_rules_to_aggregation(object) {
        return None;
    }
    let mut source = object.value.clone();
    json::remove(&mut source, &["rules"])?;
    Some(source)
}

/// As `source`, and without the nulls that are no opinion on `live`.
pub fn body(object: &Object, live: &Value, is_server_side: bool) -> Option<Value> {
    let source = source(object);
    let without_nulls = if is_server_side { nulls::for_server_side } else { nulls::for_client_side };
    match without_nulls(source.as_ref().unwrap_or(&object.value), live) {
        Cow::Owned(body) if body != object.value => Some(body),
        _ => source,
    }
}

pub fn leaves_rules_to_aggregation(object: &Object) -> bool {
    object.id.group_kind() == (RBAC, "ClusterRole")
        && object.value["aggregationRule"].is_object()
        && object.value.list("/rules").is_empty()
}

/// The whole object to store, where kubectl would take two list entries for one.
pub fn merged_locally(object: &Object, live: &Value) -> Option<Value> {
    if !kinds::has_built_in_fields(&object.id) {
        return None;
    }
    let (last, spec) = (last_applied(live).unwrap_or_default(), FieldPath::root(live).enter("spec"));
    let is_at_risk = [&object.value, &last, live].iter().any(|side| merge::shares_a_key(&side["spec"], spec));
    is_at_risk.then(|| with_last_applied(merge::onto(live, &object.value), object))
}

/// The annotation that kubectl would write for `object`.
pub fn last_applied_text(object: &Object) -> String {
    let mut source = source(object).unwrap_or_else(|| object.value.clone());
    json::remove(&mut source, &LAST_APPLIED);
    json::remove(&mut source, &["metadata", "namespace"]);
    source = object.with_namespace(source);
    if !source.at("/metadata/annotations").is_object() {
        json::set(&mut source, &["metadata", "annotations"], Value::Object(Default::default()));
    }
    format!("{source}\n")
}

pub fn with_last_applied(mut value: Value, object: &Object) -> Value {
    json::set(&mut value, &LAST_APPLIED, last_applied_text(object).into());
    value
}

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
                 remove replicas from the manifest",
                object.id
            )
        })
    }
}
