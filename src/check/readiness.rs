//! Whether a live object is ready, by the conventions of kstatus.

use serde_json::Value;

use super::columns::Column;
use super::rollout;
use crate::k8s::fields::{self, WorkloadStatus};
use crate::k8s::json::{Json, condition};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::status::{Readiness, false_condition, staleness, true_condition};

/// What an object's readiness depends on besides the object.
#[derive(Clone, Default)]
pub struct ReadinessHints {
    /// What the object's CRD prints about its state.
    pub columns: Vec<Column>,
    /// The object is a claim of a class that binds only once a pod uses it.
    pub binds_on_first_use: bool,
}

pub fn status(object: &Value, hints: ReadinessHints) -> Readiness {
    let ready = || Readiness::Ready("ready".into());
    let ready_if =
        |is_ready: bool, otherwise: String| if is_ready { ready() } else { Readiness::Waiting(otherwise) };
    let by_condition = |name| match condition(object, name) {
        Some(found) => ready_if(found.is_true(), found.to_string()),
        None => Readiness::Waiting(format!("it has no {name} condition yet")),
    };
    if object.is_being_deleted() {
        return Readiness::Waiting("it is being deleted".into());
    }
    let id = ObjectId::of(object);
    if kinds::ROLLOUT_KINDS.contains(&id.group_kind()) {
        return match rollout::status(object) {
            Readiness::Ready(_) if let Some(reason) = workload_objection(object) => {
                Readiness::Waiting(reason)
            }
            status => status,
        };
    }
    let counts = |name: &str| {
        ["Ready", "Stalled", "Reconciling"].contains(&name)
            || hints.columns.iter().any(|column| column.requires(name))
    };
    if let Some(reason) = staleness(object, counts) {
        return Readiness::Waiting(reason);
    }
    if let Some(reason) =
        failure(object).or_else(|| true_condition(object, "Stalled").map(|found| found.to_string()))
    {
        return Readiness::Failed(reason);
    }
    let phase = object.phase();
    match id.group_kind() {
        kinds::JOB if object.at("/spec/suspend") == true => ready(),
        kinds::JOB => by_condition("Complete"),
        kinds::POD if phase == "Succeeded" => ready(),
        kinds::POD => by_condition("Ready"),
        kinds::PVC if phase == "Lost" => Readiness::Failed("its volume is lost".into()),
        kinds::PVC => {
            let has_consumer = object.annotation("volume.kubernetes.io/selected-node").is_some();
            ready_if(
                phase == "Bound" || hints.binds_on_first_use && !has_consumer,
                format!("it is {phase}, not Bound"),
            )
        }
        kinds::SERVICE => ready_if(
            object.text("/spec/type") != "LoadBalancer"
                || !object.list("/status/loadBalancer/ingress").is_empty(),
            "its load balancer has no address".into(),
        ),
        kinds::CRD => match false_condition(object, "NamesAccepted") {
            Some(refused) => Readiness::Failed(refused.to_string()),
            None => by_condition("Established"),
        },
        kinds::API_SERVICE => by_condition("Available"),
        kinds::REPLICA_SET | kinds::REPLICATION_CONTROLLER => {
            workload_objection(object).map_or_else(ready, Readiness::Waiting)
        }
        _ if let Some(objection) = hints.columns.iter().find_map(|column| column.objection(object)) => {
            Readiness::Waiting(objection)
        }
        _ => match true_condition(object, "Reconciling") {
            Some(busy) => Readiness::Waiting(busy.to_string()),
            None if condition(object, "Ready").is_some() => by_condition("Ready"),
            None => ready(),
        },
    }
}

/// What a workload's conditions and counts have against it, beyond what `kubectl rollout status` sees.
fn workload_objection(object: &Value) -> Option<String> {
    let is_false = |name| false_condition(object, name);
    let objection =
        true_condition(object, "ReplicaFailure").or(is_false("Available")).or(is_false("Progressing"));
    if let Some(objection) = objection {
        return Some(objection.to_string());
    }
    let status: WorkloadStatus = fields::read(&object["status"]);
    let ready = ("readyReplicas", status.ready_replicas);
    let (wanted, counts) = match object.kind() {
        "DaemonSet" => match status.desired_number_scheduled {
            Some(wanted) => (
                wanted,
                vec![
                    ("currentNumberScheduled", status.current_number_scheduled),
                    ("numberReady", status.number_ready),
                ],
            ),
            None => return Some("its status has no desiredNumberScheduled".into()),
        },
        "Deployment" => (object.wanted_replicas(), vec![ready]),
        // These leave pods at another revision on purpose.
        "StatefulSet" if rollout::is_on_delete(object) || rollout::partition(object).is_some() => {
            (object.wanted_replicas(), Vec::new())
        }
        "StatefulSet" => (object.wanted_replicas(), vec![("currentReplicas", status.current_replicas)]),
        _ => (object.wanted_replicas(), vec![ready, ("availableReplicas", status.available_replicas)]),
    };
    if let Some((field, count)) = counts.into_iter().find(|(_, count)| *count < wanted) {
        return Some(format!("its {field} is {count} of {wanted}"));
    }
    let surplus = status.replicas - wanted;
    (surplus > 0).then(|| format!("{surplus} replicas are pending termination"))
}

/// Why the object is never going to succeed, if that is so.
pub fn failure(object: &Value) -> Option<String> {
    match ObjectId::of(object).group_kind() {
        kinds::JOB => true_condition(object, "Failed")
            .or(true_condition(object, "FailureTarget"))
            .map(|found| found.to_string()),
        kinds::POD if object.phase() == "Failed" => Some("the pod has failed".into()),
        kinds::DEPLOYMENT if rollout::never_starts(object) => Some("it is paused, so it gets no pods".into()),
        kinds::DEPLOYMENT => rollout::missed_deadline(object)
            .map(|progress| format!("it exceeded its progress deadline: {progress}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn object(kind: &str, body: &str) -> Value {
        let (api_version, kind) = kind.split_once(' ').unwrap();
        yaml(&format!(
            "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: x, generation: 2}}, {body}}}"
        ))
    }

    fn with(kind: &str, state: &str) -> Value {
        let (name, status) = state.split_once('=').unwrap();
        object(kind, &format!("status: {{conditions: [{{type: {name}, status: '{status}'}}]}}"))
    }

    fn word(readiness: Readiness) -> &'static str {
        match readiness {
            Readiness::Ready(_) => "ready",
            Readiness::Waiting(_) => "waiting",
            Readiness::Failed(_) => "failed",
        }
    }

    #[test]
    fn a_workload_is_ready_when_every_count_is_there_and_no_condition_objects() {
        let (on_delete, partition) = ("type: OnDelete", "rollingUpdate: {partition: 1}");
        let failing = |condition: &str| format!("conditions: [{{{condition}}}]");
        let deadline = failing("type: Progressing, reason: ProgressDeadlineExceeded");
        let table = [
            ("Deployment", "", "", "ready"),
            ("Deployment", "", "replicas: 3", "waiting"),
            ("Deployment", "", "availableReplicas: 1", "waiting"),
            ("Deployment", "", "observedGeneration: 1", "waiting"),
            ("Deployment", "", &failing("type: Progressing, status: 'False'"), "waiting"),
            ("Deployment", "", &deadline, "failed"),
            ("StatefulSet", "", "", "ready"),
            ("StatefulSet", "", "updateRevision: b", "waiting"),
            ("StatefulSet", "", "currentReplicas: 1", "waiting"),
            ("StatefulSet", on_delete, "updateRevision: b, currentReplicas: 1", "ready"),
            ("StatefulSet", on_delete, "readyReplicas: 1", "waiting"),
            ("StatefulSet", partition, "updatedReplicas: 1, currentReplicas: 1", "ready"),
            ("DaemonSet", "", "", "ready"),
            ("DaemonSet", "", "updatedNumberScheduled: 1", "waiting"),
            ("DaemonSet", "", "numberReady: 1", "waiting"),
            ("DaemonSet", "", "desiredNumberScheduled: null", "waiting"),
            ("DaemonSet", on_delete, "updatedNumberScheduled: 0", "ready"),
            ("ReplicaSet", "", "", "ready"),
            ("ReplicaSet", "", "availableReplicas: 1", "waiting"),
            ("ReplicaSet", "", &failing("type: ReplicaFailure, status: 'True'"), "waiting"),
        ];
        // Each row says how its status differs from this one.
        let settled = "observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2,
            availableReplicas: 2, currentReplicas: 2, desiredNumberScheduled: 2,
            currentNumberScheduled: 2, updatedNumberScheduled: 2, numberReady: 2, numberAvailable: 2";
        for (kind, strategy, difference, expected) in table {
            let body =
                format!("spec: {{replicas: 2, updateStrategy: {{{strategy}}}}}, status: {{{settled}}}");
            let mut workload = object(&format!("apps/v1 {kind}"), &body);
            json_patch::merge(&mut workload, &yaml(&format!("status: {{{difference}}}")));
            assert_eq!(
                word(status(&workload, ReadinessHints::default())),
                expected,
                "{kind} {strategy} {difference}"
            );
        }
    }

    #[test]
    fn readiness_of_other_kinds() {
        let table = [
            (
                "ready",
                object(
                    "x.test/v1 Thing",
                    "status: {observedGeneration: 1,
                              conditions: [{type: Ready, status: 'True', observedGeneration: 2}]}",
                ),
            ),
            ("waiting", object("batch/v1 Job", "status: {active: 1}")),
            ("ready", with("batch/v1 Job", "Complete=True")),
            ("failed", with("batch/v1 Job", "Failed=True")),
            ("ready", object("v1 Pod", "status: {phase: Succeeded}")),
            ("failed", object("v1 Pod", "status: {phase: Failed}")),
            ("waiting", with("v1 Pod", "Ready=False")),
            ("waiting", object("v1 PersistentVolumeClaim", "status: {phase: Pending}")),
            ("ready", object("v1 PersistentVolumeClaim", "status: {phase: Bound}")),
            ("waiting", object("v1 Service", "spec: {type: LoadBalancer}")),
            ("ready", object("v1 Service", "spec: {type: ClusterIP}")),
            ("ready", with("apiextensions.k8s.io/v1 CustomResourceDefinition", "Established=True")),
            ("failed", with("apiextensions.k8s.io/v1 CustomResourceDefinition", "NamesAccepted=False")),
            ("waiting", with("apiregistration.k8s.io/v1 APIService", "Available=False")),
            ("ready", object("x.test/v1 Thing", "")),
            ("waiting", with("x.test/v1 Thing", "Ready=False")),
            ("waiting", with("x.test/v1 Thing", "Reconciling=True")),
            ("failed", with("x.test/v1 Thing", "Stalled=True")),
            (
                "waiting",
                object(
                    "x.test/v1 Thing",
                    "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}",
                ),
            ),
        ];
        for (expected, object) in table {
            assert_eq!(word(status(&object, ReadinessHints::default())), expected, "{object}");
        }
    }

    #[test]
    fn one_fresh_condition_does_not_vouch_for_another() {
        let hints =
            ReadinessHints { columns: vec![Column::Positive("Synced".into())], ..ReadinessHints::default() };
        let conditions =
            "{type: Ready, status: 'True'}, {type: Synced, status: 'True', observedGeneration: 2}";
        let thing = object(
            "x.test/v1 Thing",
            &format!("status: {{observedGeneration: 1, conditions: [{conditions}]}}"),
        );
        assert_eq!(word(status(&thing, hints)), "waiting");
    }

    #[test]
    fn facts_from_the_cluster_count() {
        let hints =
            ReadinessHints { columns: vec![Column::Positive("Ready".into())], binds_on_first_use: true };
        assert_eq!(word(status(&object("x.test/v1 Thing", ""), hints.clone())), "waiting");
        assert_eq!(
            word(status(&object("v1 PersistentVolumeClaim", "status: {phase: Pending}"), hints)),
            "ready"
        );
    }

    #[test]
    fn a_wait_gives_up_on_a_job_that_ended_the_other_way() {
        for (state, wait_for, expected) in [
            ("Complete=True", "condition=complete", "ready"),
            ("Failed=True", "condition=complete", "failed"),
            ("Failed=True", "condition=failed", "ready"),
            ("FailureTarget=True", "condition=failed", "waiting"),
            ("Complete=True", "condition=failed", "failed"),
            ("Failed=True", "jsonpath={.status.succeeded}=1", "failed"),
        ] {
            let status = crate::check::wait::status(&with("batch/v1 Job", state), &wait_for.parse().unwrap());
            assert_eq!(word(status), expected, "{state} {wait_for}");
        }
    }
}
