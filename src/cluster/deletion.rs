//! Whether a deleted object is gone, and what holds it if not.

use std::time::Duration;

use serde_json::Value;

use crate::k8s::fields::Condition;
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::k8s::status::Readiness;
use crate::model::duration;

/// The object is "ready" when it is gone. The reason is worded for the end of `timeout`.
pub fn status(live: &Live, timeout: Duration) -> Readiness {
    let unsure = |error| Readiness::Waiting(format!("cannot tell whether it is gone: {error}"));
    match live {
        Live::Unknown(error) if error.is_pending() => unsure(error),
        Live::Unserved(error) if error.is_transient() => unsure(error),
        Live::Present(stored) if live.is_being_deleted() => {
            let (timeout, obstacle) = (duration::show(timeout), obstacle(&stored.value()));
            Readiness::Waiting(format!("still being deleted after {timeout}: {obstacle}"))
        }
        _ => Readiness::Ready("gone".into()),
    }
}

fn obstacle(object: &Value) -> String {
    let finalizers = object.list("/metadata/finalizers").iter().chain(object.list("/spec/finalizers"));
    let finalizers: Vec<_> = finalizers.map(|finalizer| finalizer.text("")).collect();
    let conditions: Vec<_> =
        object.conditions().filter(Condition::is_true).map(|found| found.message).collect();
    match finalizers[..] {
        // A Namespace's own finalizer says nothing, and its conditions name those inside it.
        _ if object.kind() == "Namespace" && !conditions.is_empty() => conditions.join("; "),
        [] => "its grace period has not ended".into(),
        ["foregroundDeletion"] => "the finalizer foregroundDeletion waits for its pods to end".into(),
        _ => format!("it is held by the finalizer {}", finalizers.join(", ")),
    }
}
