//! Finds why a workload is not ready, from its conditions, its pods and their events.

use serde_json::Value;

use super::status::{Readiness, describe};
use crate::model::k8s::json::{Json, condition};

const MAX_EVENTS: usize = 3;

pub fn failing_conditions(object: &Value) -> Vec<String> {
    let is_failing = |condition: &&Value| {
        let is_bad_news =
            ["Fail", "Stalled", "Degraded"].iter().any(|word| condition.text("/type").contains(word));
        let is_neutral = ["Reconciling", "Suspended"].contains(&condition.text("/type"));
        !is_neutral && is_bad_news == (condition.text("/status") == "True")
    };
    object.list("/status/conditions").iter().filter(is_failing).map(describe).collect()
}

/// The selector of a workload's pods, for `kubectl -l`.
pub fn pod_selector(object: &Value) -> Option<String> {
    let labels =
        object.entries("/spec/selector/matchLabels").map(|(key, value)| format!("{key}={}", value.text("")));
    let expressions = object.list("/spec/selector/matchExpressions").iter().map(|expression| {
        let values: Vec<_> = expression.list("/values").iter().map(|value| value.text("")).collect();
        match (expression.text("/key"), expression.text("/operator")) {
            (key, "Exists") => key.to_owned(),
            (key, "DoesNotExist") => format!("!{key}"),
            (key, operator) => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    Some(labels.chain(expressions).collect::<Vec<_>>().join(",")).filter(|selector| !selector.is_empty())
}

pub struct PodDiagnosis<'a> {
    pub pod: &'a str,
    pub state: String,
    /// A word for the trouble, or empty if the pod is only not ready yet.
    pub reason: String,
    /// A container that has crashed, and whether its log is that of an earlier start.
    pub crashed: Option<(&'a str, bool)>,
    severity: u8,
}

impl PodDiagnosis<'_> {
    /// A pull or a crash may pass by itself.
    pub fn is_final(&self) -> bool {
        self.reason == "InvalidImageName"
    }
}

/// Whether a pod is of the newest revision of its workload, as far as can be told.
pub fn is_current(pod: &Value, workload: &Value, replica_sets: &[Value]) -> bool {
    const REVISION: &str = "/metadata/annotations/deployment.kubernetes.io~1revision";
    let (label, newest) = match workload.kind() {
        "StatefulSet" => ("controller-revision-hash", workload.text("/status/updateRevision")),
        "DaemonSet" => (
            "pod-template-generation",
            workload.text("/metadata/annotations/deprecated.daemonset.template.generation"),
        ),
        _ => {
            let newest = replica_sets.iter().find(|set| set.text(REVISION) == workload.text(REVISION));
            ("pod-template-hash", newest.map_or("", |set| set.text("/metadata/labels/pod-template-hash")))
        }
    };
    newest.is_empty() || pod["metadata"]["labels"].get(label).is_none_or(|own| own == newest)
}

/// A StatefulSet replaces no pod until all are ready, not even the broken one of an earlier revision.
pub fn blocking_pod<'a>(workload: &Value, earlier: &'a [Value]) -> Option<PodDiagnosis<'a>> {
    let is_ordered =
        workload.kind() == "StatefulSet" && workload.text("/spec/podManagementPolicy") != "Parallel";
    let mut staying =
        earlier.iter().filter(|pod| is_ordered && pod.at("/metadata/deletionTimestamp").is_null());
    let pod = staying.find_map(|pod| diagnose_pod(pod).filter(|diagnosis| !diagnosis.reason.is_empty()))?.pod;
    let command = format!("kubectl -n {} delete pod {pod}", workload.namespace());
    let state = format!(
        "it is of an earlier, broken revision, and has to be deleted for the rollout to go on: {command}"
    );
    Some(PodDiagnosis { pod, state, reason: format!("held by {pod}"), crashed: None, severity: 5 })
}

pub fn worst_pod(pods: &[Value]) -> Option<PodDiagnosis<'_>> {
    pods.iter().filter_map(diagnose_pod).max_by_key(|diagnosis| diagnosis.severity)
}

fn diagnose_pod(pod: &Value) -> Option<PodDiagnosis<'_>> {
    let diagnosis = |severity, reason: &str, state, crashed| PodDiagnosis {
        pod: pod.name(),
        state,
        reason: reason.into(),
        crashed,
        severity,
    };
    let statuses =
        pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses"));
    let of_containers = statuses.filter(|status| status.at("/ready") != true).filter_map(|status| {
        let name = status.text("/name");
        let says = |state: &str| {
            let parts =
                ["reason", "message"].map(|field| status.text(&format!("/state/{state}/{field}")).trim());
            format!("container {name}: {}", parts.join(": ").trim_matches([':', ' ']))
        };
        let (code, last_code) =
            (status.number("/state/terminated/exitCode"), status.number("/lastState/terminated/exitCode"));
        let is_oom = ["/state", "/lastState"]
            .iter()
            .any(|state| status.at(state).text("/terminated/reason") == "OOMKilled");
        let (crash, last_end) = if is_oom { ("OOMKilled", "OOMKilled, ") } else { ("crash", "") };
        match status.text("/state/waiting/reason") {
            _ if code != 0 => Some(diagnosis(
                4,
                crash,
                format!("{} (exit code {code})", says("terminated")),
                Some((name, false)),
            )),
            "CrashLoopBackOff" => Some(diagnosis(
                4,
                crash,
                format!("{} ({last_end}last exit code {last_code})", says("waiting")),
                Some((name, true)),
            )),
            "" if is_oom => Some(diagnosis(
                4,
                crash,
                format!("container {name}: restarted after OOMKilled"),
                Some((name, true)),
            )),
            "" | "ContainerCreating" | "PodInitializing" => None,
            reason @ "InvalidImageName" => Some(diagnosis(5, reason, says("waiting"), None)),
            reason => Some(diagnosis(3, reason, says("waiting"), None)),
        }
    });
    let unscheduled = condition(pod, "PodScheduled").filter(|scheduled| scheduled.text("/status") == "False");
    let is_fine = matches!(super::readiness::status(pod, Default::default()), Readiness::Ready(_));
    let phase = [pod.text("/status/phase"), "not ready", pod.text("/status/message")].join(", ");
    of_containers
        .max_by_key(|diagnosis| diagnosis.severity)
        .or_else(|| unscheduled.map(|scheduled| diagnosis(2, "Unschedulable", describe(scheduled), None)))
        .or_else(|| (!is_fine).then(|| diagnosis(1, "", phase.trim_matches([',', ' ']).into(), None)))
}

fn time(event: &Value) -> &str {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    times.into_iter().map(|pointer| event.text(pointer)).max().unwrap_or_default()
}

fn says(event: &Value) -> String {
    format!("{}: {}", event.text("/reason"), event.text("/message").trim())
}

/// The newest warnings about an object, its pods and its ReplicaSets.
pub fn warnings(object: &Value, pods: &[Value], events: &[Value]) -> Vec<String> {
    let replica_set = format!("{}-", object.name());
    let is_about_it = |event: &&Value| {
        let involved = &event["involvedObject"];
        let is_hash = |hash: &str| !hash.contains('-');
        pods.iter().chain([object]).any(|known| known.at("/metadata/uid") == &involved["uid"])
            || involved["kind"] == "ReplicaSet"
                && involved.text("/name").strip_prefix(&replica_set).is_some_and(is_hash)
    };
    let mut found: Vec<_> =
        events.iter().filter(|event| event["type"] == "Warning").filter(is_about_it).collect();
    found.sort_by_key(|event| std::cmp::Reverse(time(event)));
    let mut lines: Vec<_> = found.into_iter().map(says).collect();
    lines.dedup();
    lines.truncate(MAX_EVENTS);
    lines
}

/// The conditions that a Job had before it deleted itself, rebuilt from the events of its newest
/// uid. `earlier` are the uids of Jobs that had the name before this run.
pub fn job_from_events(name: &str, events: &[Value], earlier: &[String]) -> Option<Value> {
    let uid = |event: &Value| event.text("/involvedObject/uid").to_owned();
    let events: Vec<_> = events.iter().filter(|event| !earlier.contains(&uid(event))).collect();
    let newest = events.iter().max_by_key(|event| (time(event), event.name()))?;
    let condition = events.iter().filter(|event| uid(event) == uid(newest)).find_map(|event| {
        let outcome = match event.text("/reason") {
            "Completed" => "Complete",
            "BackoffLimitExceeded" | "DeadlineExceeded" | "PodFailurePolicy" | "MaxFailedIndexesExceeded" | "FailedIndexes" => "Failed",
            _ => return None,
        };
        Some(serde_json::json!({"type": outcome, "status": "True", "reason": event["reason"], "message": event["message"]}))
    })?;
    Some(
        serde_json::json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "status": {"conditions": [condition]}}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn a_crash_is_worse_than_a_wait() {
        let pods = [
            "{metadata: {name: crashing}, status: {containerStatuses: [{name: main,
               state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 3}}}]}}",
            "{metadata: {name: homeless}, status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}}",
        ]
        .map(yaml);
        let worst = worst_pod(&pods).unwrap();
        assert_eq!(worst.state, "container main: CrashLoopBackOff (last exit code 3)");
        assert_eq!(worst.crashed, Some(("main", true)));
        assert_eq!(worst_pod(&pods[1..]).unwrap().state, "PodScheduled=False: Unschedulable");
    }

    #[test]
    fn an_earlier_jobs_success_does_not_count() {
        let event = |uid, reason, second| {
            yaml(&format!("{{involvedObject: {{uid: {uid}}}, reason: {reason}, lastTimestamp: '{second}'}}"))
        };
        let events = [
            event("old", "Completed", 1),
            event("new", "SuccessfulCreate", 2),
            event("new", "BackoffLimitExceeded", 3),
        ];
        assert_eq!(job_from_events("j", &events[..1], &["old".into()]), None);
        assert_eq!(job_from_events("j", &events[..2], &[]), None);
        assert_eq!(job_from_events("j", &events, &[]).unwrap().text("/status/conditions/0/type"), "Failed");
    }
}
