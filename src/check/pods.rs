//! Finds a workload's pods, and what is wrong with them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::readiness::{self, Facts};
use crate::cluster::client::Client;
use crate::k8s::fields::{self, ContainerStatus, StateDetails};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, REVISION, TEMPLATE_GENERATION};
use crate::k8s::status::{Readiness, false_condition, staleness};
use crate::model::options::RunOptions;
use crate::model::text;

/// Between two looks at one workload's pods. With many workloads it is longer.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_WORKLOAD: Duration = Duration::from_millis(250);

/// The pods of a workload. What cannot be read is left out.
pub struct Pods {
    /// Those of its newest revision.
    pub current: Vec<Value>,
    pub earlier: Vec<Value>,
}

impl Pods {
    pub fn of(client: &Client, object: &Value) -> Self {
        let Some(selector) = selector(object) else {
            return Self {
                current: if object.kind() == "Pod" { vec![object.clone()] } else { Vec::new() },
                earlier: Vec::new(),
            };
        };
        let list = |kind| {
            client
                .list(&kinds::resource(kind), object.namespace(), &[("labelSelector", &selector)])
                .unwrap_or_default()
        };
        let replica_sets = if object.kind() == "Deployment" { list(kinds::REPLICA_SET) } else { Vec::new() };
        let (current, earlier) =
            list(kinds::POD).into_iter().partition(|pod| is_current(pod, object, &replica_sets));
        Self { current, earlier }
    }

    /// The worst comes first.
    pub fn diagnose(&self, workload: &Value, options: &RunOptions) -> Vec<PodDiagnosis<'_>> {
        match blocking(workload, &self.earlier, options) {
            Some(blocking) => vec![blocking],
            None => diagnose(&self.current),
        }
    }
}

#[derive(Default)]
pub struct PodMonitor {
    /// The key is a uid.
    by_workload: HashMap<String, PodHistory>,
}

struct PodHistory {
    last_read: Instant,
    trouble: Option<Readiness>,
    noted_reasons: HashSet<String>,
}

impl PodMonitor {
    /// Adds the trouble of the pods to a state of waiting.
    pub fn explain(&mut self, client: &Client, live: &Live, readiness: Readiness) -> Readiness {
        let (Readiness::Waiting(state), Some(object)) = (&readiness, live.value()) else { return readiness };
        let pause = MIN_PAUSE.max(PAUSE_PER_WORKLOAD * self.by_workload.len() as u32);
        let new = || PodHistory { last_read: Instant::now(), trouble: None, noted_reasons: HashSet::new() };
        let history = self.by_workload.entry(object.uid().into()).or_insert_with(new);
        if history.last_read.elapsed() >= pause && staleness(&object, |_| false).is_none() {
            history.last_read = Instant::now();
            history.trouble = find_trouble(client, &object, &mut history.noted_reasons);
        }
        match &history.trouble {
            Some(Readiness::Waiting(trouble)) => Readiness::Waiting(format!("{trouble}\n{state}")),
            Some(failed) => failed.clone(),
            None => readiness,
        }
    }
}

/// Each reason is noted once.
fn find_trouble(client: &Client, workload: &Value, noted: &mut HashSet<String>) -> Option<Readiness> {
    let pods = Pods::of(client, workload);
    let mut troubles = pods.diagnose(workload, client.options);
    troubles.retain(|trouble| !trouble.reason.is_empty());
    for trouble in troubles.iter().filter(|trouble| noted.insert(trouble.reason.clone())) {
        client.events.note(format!("{}: {trouble}", ObjectId::of(workload).kubectl_name()));
    }
    let worst = troubles.first()?;
    let text = worst.to_string();
    Some(if worst.severity == Severity::Final { Readiness::Failed(text) } else { Readiness::Waiting(text) })
}

/// The selector of a workload's pods, for `kubectl -l`.
pub fn selector(object: &Value) -> Option<String> {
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
    pub crash: Option<Crash<'a>>,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crash<'a> {
    pub container: &'a str,
    /// The log to read is that of an earlier start.
    pub is_previous: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    NotReady,
    Unscheduled,
    CannotStart,
    Crashed,
    /// Unlike a pull or a crash, it cannot pass by itself.
    Final,
}

impl<'a> PodDiagnosis<'a> {
    fn new(pod: &'a Value, severity: Severity, reason: &str, state: String) -> Self {
        Self { pod: pod.name(), state, reason: reason.into(), crash: None, severity }
    }
}

impl fmt::Display for PodDiagnosis<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}: {}", self.pod, self.state)
    }
}

/// Whether a pod is of the newest revision of its workload, as far as can be told.
pub fn is_current(pod: &Value, workload: &Value, replica_sets: &[Value]) -> bool {
    let (label, newest) = match workload.kind() {
        "StatefulSet" => ("controller-revision-hash", workload.at("/status/updateRevision").as_str()),
        "DaemonSet" => ("pod-template-generation", workload.annotation(TEMPLATE_GENERATION)),
        _ => {
            let newest =
                replica_sets.iter().find(|set| set.annotation(REVISION) == workload.annotation(REVISION));
            ("pod-template-hash", newest.and_then(|set| set.label("pod-template-hash")))
        }
    };
    pod.label(label).zip(newest).is_none_or(|(own, newest)| own == newest)
}

/// A StatefulSet replaces no pod until all are ready, not even the broken one of an earlier revision.
pub fn blocking<'a>(
    workload: &Value,
    earlier: &'a [Value],
    options: &RunOptions,
) -> Option<PodDiagnosis<'a>> {
    let is_ordered =
        workload.kind() == "StatefulSet" && workload.text("/spec/podManagementPolicy") != "Parallel";
    if !is_ordered {
        return None;
    }
    let staying = earlier.iter().filter(|pod| !pod.is_being_deleted());
    let broken = staying.flat_map(diagnose_pod).find(|diagnosis| !diagnosis.reason.is_empty())?;
    let pod = broken.pod;
    let command = text::kubectl(options, workload.namespace(), &format!("delete pod {pod}"));
    let state = format!(
        "it is of an earlier, broken revision, and has to be deleted for the rollout to go on: {command}"
    );
    Some(PodDiagnosis {
        pod,
        state,
        reason: format!("held by {pod}"),
        crash: None,
        severity: Severity::CannotStart,
    })
}

/// The first pod or container for each reason, with the worst one first.
pub fn diagnose(pods: &[Value]) -> Vec<PodDiagnosis<'_>> {
    let (mut all, mut reasons): (Vec<_>, _) = (pods.iter().flat_map(diagnose_pod).collect(), HashSet::new());
    all.sort_by_key(|diagnosis| Reverse(diagnosis.severity));
    all.retain(|diagnosis| reasons.insert(diagnosis.reason.clone()));
    all
}

fn diagnose_pod(pod: &Value) -> Vec<PodDiagnosis<'_>> {
    let statuses =
        pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses"));
    let of_containers: Vec<_> =
        statuses.filter_map(|status| diagnose_container(pod, fields::read(status))).collect();
    if !of_containers.is_empty() {
        return of_containers;
    }
    if let Some(scheduled) = false_condition(pod, "PodScheduled") {
        return vec![PodDiagnosis::new(pod, Severity::Unscheduled, "Unschedulable", scheduled.to_string())];
    }
    if let Readiness::Ready(_) = readiness::status(pod, Facts::default()) {
        return Vec::new();
    }
    let state = [pod.phase(), "not ready", pod.text("/status/message")].join(", ");
    vec![PodDiagnosis::new(pod, Severity::NotReady, "", state.trim_matches([',', ' ']).into())]
}

fn diagnose_container<'a>(pod: &'a Value, status: ContainerStatus<'a>) -> Option<PodDiagnosis<'a>> {
    let container = status.name;
    let (waiting, ended, last) =
        (&status.state.waiting, &status.state.terminated, &status.last_state.terminated);
    let says = |state: &StateDetails| {
        let text = format!("{}: {}", state.reason.trim(), state.message.trim());
        format!("container {container}: {}", text.trim_matches([':', ' ']))
    };
    let is_oom = [ended, last].iter().any(|state| state.reason == "OOMKilled");
    let (reason, last_end) = if is_oom { ("OOMKilled", "OOMKilled, ") } else { ("crash", "") };
    let crash = |state, is_previous| PodDiagnosis {
        crash: Some(Crash { container, is_previous }),
        ..PodDiagnosis::new(pod, Severity::Crashed, reason, state)
    };
    let (code, last_code) = (ended.exit_code, last.exit_code);
    Some(match waiting.reason {
        _ if status.ready => return None,
        _ if code != 0 => crash(format!("{} (exit code {code})", says(ended)), false),
        "CrashLoopBackOff" => {
            crash(format!("{} ({last_end}last exit code {last_code})", says(waiting)), true)
        }
        "" if is_oom => crash(format!("container {container}: restarted after OOMKilled"), true),
        "" | "ContainerCreating" | "PodInitializing" => return None,
        reason @ "InvalidImageName" => PodDiagnosis::new(pod, Severity::Final, reason, says(waiting)),
        reason => PodDiagnosis::new(pod, Severity::CannotStart, reason, says(waiting)),
    })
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
            "{metadata: {name: homeless}, status: {conditions: [
               {type: PodScheduled, status: 'False', reason: Unschedulable}]}}",
        ]
        .map(yaml);
        let [crashing, unscheduled] = &diagnose(&pods)[..] else { panic!("one for each reason") };
        assert_eq!(crashing.state, "container main: CrashLoopBackOff (last exit code 3)");
        assert_eq!(crashing.crash, Some(Crash { container: "main", is_previous: true }));
        assert_eq!(unscheduled.state, "PodScheduled=False: Unschedulable");
    }
}
