//! The corrections that change what is sent, where `kubectl apply` would exit 0 with the wrong result.
//! No other object's bytes are touched.

use std::borrow::Cow;

use serde_json::Value;

use super::drift::normalize::FieldPath;
use super::drift::{merge, nulls};
use crate::k8s::json::{self, Json};
use crate::k8s::kinds::{self, RBAC};
use crate::k8s::object::{LAST_APPLIED, Object, last_applied};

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
