//! `kubectl rollout status` as a function, with kubectl's own words.

use serde_json::Value;

use crate::k8s::fields::{self, Condition, WorkloadStatus};
use crate::k8s::json::{Json, condition};
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, REVISION};
use crate::k8s::status::{Readiness, staleness};

pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";

pub fn status(object: &Value) -> Readiness {
    let id = ObjectId::of(object);
    let status_of = match id.group_kind() {
        kinds::DEPLOYMENT => deployment,
        kinds::STATEFUL_SET => stateful_set,
        kinds::DAEMON_SET => daemon_set,
        _ => return Readiness::Failed(format!("a {} has no rollout status; use a wait check", id.kind)),
    };
    let status: WorkloadStatus = fields::read(&object["status"]);
    if status.observed_generation == 0 || staleness(object, |_| false).is_some() {
        let generation = object.number("/metadata/generation");
        let kind = id.kind.to_lowercase();
        return Readiness::Waiting(format!(
            "Waiting for {kind} spec update to be observed (generation {generation})..."
        ));
    }
    status_of(&id.name, object, &status)
}

/// The condition of a Deployment that is past its progress deadline.
pub fn missed_deadline(deployment: &Value) -> Option<Condition<'_>> {
    condition(deployment, "Progressing").filter(|progress| progress.reason == DEADLINE_EXCEEDED)
}

/// A Deployment that is created paused gets no ReplicaSet.
pub fn never_starts(deployment: &Value) -> bool {
    is_paused(deployment) && deployment.annotation(REVISION).is_none()
}

fn is_paused(deployment: &Value) -> bool {
    deployment.at("/spec/paused") == true && deployment.wanted_replicas() > 0
}

pub fn partition(stateful_set: &Value) -> Option<i64> {
    stateful_set.at("/spec/updateStrategy/rollingUpdate/partition").as_i64()
}

pub fn is_on_delete(object: &Value) -> bool {
    object.text("/spec/updateStrategy/type") == "OnDelete"
}

/// The live line names the workload already, and has little room.
pub fn without_preamble(state: &str) -> &str {
    state.split_once("rollout to finish: ").map_or(state, |(_, rest)| rest)
}

/// How many pods the OnDelete strategy has left at an earlier revision.
pub fn outdated_pods(object: &Value) -> usize {
    let status: WorkloadStatus = fields::read(&object["status"]);
    let all = status.replicas + status.current_number_scheduled;
    let outdated = all - status.updated_replicas - status.updated_number_scheduled;
    if is_on_delete(object) { outdated.try_into().unwrap_or_default() } else { 0 }
}

fn deployment(name: &str, object: &Value, status: &WorkloadStatus) -> Readiness {
    let waiting =
        |what| Readiness::Waiting(format!("Waiting for deployment {name:?} rollout to finish: {what}..."));
    let (wanted, all, updated, available) =
        (object.wanted_replicas(), status.replicas, status.updated_replicas, status.available_replicas);
    if never_starts(object) || is_paused(object) && all > updated {
        Readiness::Failed(format!("deployment {name:?} is paused, so it does not roll out"))
    } else if missed_deadline(object).is_some() {
        Readiness::Failed(format!("deployment {name:?} exceeded its progress deadline"))
    } else if updated < wanted {
        waiting(format!("{updated} out of {wanted} new replicas have been updated"))
    } else if all > updated {
        waiting(format!("{} old replicas are pending termination", all - updated))
    } else if available < updated {
        waiting(format!("{available} of {updated} updated replicas are available"))
    } else {
        Readiness::Ready(format!("deployment {name:?} successfully rolled out"))
    }
}

fn daemon_set(name: &str, object: &Value, status: &WorkloadStatus) -> Readiness {
    let waiting =
        |what| Readiness::Waiting(format!("Waiting for daemon set {name:?} rollout to finish: {what}..."));
    let (wanted, updated) =
        (status.desired_number_scheduled.unwrap_or_default(), status.updated_number_scheduled);
    let available = if is_on_delete(object) { status.number_ready } else { status.number_available };
    if updated < wanted && !is_on_delete(object) {
        waiting(format!("{updated} out of {wanted} new pods have been updated"))
    } else if available < wanted {
        waiting(format!("{available} of {wanted} updated pods are available"))
    } else {
        Readiness::Ready(format!("daemon set {name:?} successfully rolled out"))
    }
}

fn stateful_set(name: &str, object: &Value, status: &WorkloadStatus) -> Readiness {
    let (wanted, ready, updated) = (object.wanted_replicas(), status.ready_replicas, status.updated_replicas);
    let (revision, next) = (status.current_revision, status.update_revision);
    match partition(object) {
        _ if ready < wanted => {
            Readiness::Waiting(format!("Waiting for {} pods to be ready...", wanted - ready))
        }
        _ if is_on_delete(object) => {
            Readiness::Ready(format!("statefulset {name:?} successfully rolled out"))
        }
        Some(partition) if updated < wanted - partition => Readiness::Waiting(format!(
            "Waiting for partitioned roll out to finish: {updated} out of {} new pods have been updated...",
            wanted - partition
        )),
        Some(_) => Readiness::Ready(format!(
            "partitioned roll out complete: {updated} new pods have been updated..."
        )),
        None if revision != next => Readiness::Waiting(format!(
            "waiting for statefulset rolling update to complete {updated} pods at revision {next}..."
        )),
        None => Readiness::Ready(format!(
            "statefulset rolling update complete {} pods at revision {revision}...",
            status.current_replicas
        )),
    }
}
