//! Tells what is wrong with the pods of a workload, from their status and their events. It does no I/O.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::explain::event_time;
use super::pods::Pods;
use super::restarts::Restarts;
use super::rollout;
use crate::k8s::fields::{self, ContainerStatus, StateDetails, seconds};
use crate::k8s::json::Json;
use crate::k8s::status::{Readiness, false_condition, true_condition};
use crate::kubectl::LogRange;
use crate::run_options::RunOptions;
use crate::text::{self, count};

/// The reasons of the events that alone tell why a pod's containers are not created.
const SETUP_FAILURES: [&str; 5] =
    ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady"];
/// The probes that end a container: the first word of their events, and their field in the spec.
const FATAL_PROBES: [(&str, &str); 2] = [("Liveness", "livenessProbe"), ("Startup", "startupProbe")];
/// Most healthy containers fail a probe or two while they start, for about this many seconds.
const WARM_UP: i64 = 10;
/// For this many seconds after a crash, its log tells more than that of the container which has taken its place.
const RECENT_CRASH: i64 = 600;

const MAX_LINES: usize = 4;

pub const NOT_STAYING_UP: &str = "a container has crashed, and has yet to stay up";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing is known to be wrong.
    NotReady,
    /// A probe has only just begun to fail.
    WarmingUp,
    FailingProbe,
    Unscheduled,
    CannotStart,
    Crashed,
    /// Unlike a pull or a crash, this problem cannot pass by itself.
    Final,
}

#[derive(Clone)]
pub struct PodProblem {
    pub pod: String,
    /// Empty if the problem is with the whole pod.
    pub container: String,
    /// A word that stays the same while the text changes, so that the problem is named once.
    pub reason: String,
    pub text: String,
    pub severity: Severity,
    /// The log that may tell more.
    pub log: Option<LogRange>,
}

impl PodProblem {
    fn of_pod(pod: &Value, severity: Severity, reason: &str, text: String) -> Self {
        Self {
            pod: pod.name().into(),
            container: String::new(),
            reason: reason.into(),
            text,
            severity,
            log: None,
        }
    }
}

impl fmt::Display for PodProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}: {}", self.pod, self.text)
    }
}

/// What a diagnosis goes by, besides the pods.
pub struct Evidence<'a> {
    /// The warning events of the namespace.
    pub events: &'a [Value],
    pub restarts: &'a mut Restarts,
    pub now: Timestamp,
    pub options: &'a RunOptions,
}

/// Finds the problem of a container, if it has one. One pod for each problem of each container. The worst comes
/// first, from the newest pod that has it.
pub fn diagnose(workload: &Value, pods: &Pods, evidence: &mut Evidence) -> Vec<PodProblem> {
    let (mut problems, mut relevant) = (Vec::new(), Vec::from_iter(&pods.current));
    for pod in pods.earlier.iter().filter(|pod| !pod.is_being_deleted()) {
        if blocks_rollout(workload, pod) {
            let command =
                text::kubectl(evidence.options, &["-n", pod.namespace(), "delete", "pod", pod.name()]);
            let text = format!(
                "it is of an earlier revision and not ready, which holds up the rollout; run: {command}"
            );
            problems.push(PodProblem::of_pod(pod, Severity::CannotStart, pod.name(), text));
        }
        // Any other old pod is on its way out, and its problem would be taken for that of the new revision.
        if rollout::is_on_delete(workload) || is_below_partition(workload, pod) {
            relevant.push(pod);
        }
    }
    // A failed Job deletes its pods. Those of other workloads are deleted because they are not wanted.
    let is_job = workload.kind() == "Job";
    relevant.retain(|pod| if pod.is_being_deleted() { is_job } else { pod.phase() != "Succeeded" });
    relevant.sort_by_key(|pod| Reverse(pod.text("/metadata/creationTimestamp")));
    problems.extend(relevant.into_iter().flat_map(|pod| diagnose_pod(pod, is_job, evidence)));
    problems.sort_by_key(|problem| Reverse(problem.severity));
    let has_cause = problems.iter().any(|problem| problem.severity > Severity::NotReady);
    let mut seen = HashSet::new();
    problems.retain(|problem| {
        (problem.severity > Severity::NotReady || !has_cause)
            && seen.insert((problem.container.clone(), problem.reason.clone()))
    });
    problems
}

/// How a workload stands, given what its own status says and the problems of its pods.
pub fn verdict(readiness: Readiness, problems: &[PodProblem]) -> Readiness {
    match (readiness, problems.first()) {
        (Readiness::Waiting(_), Some(worst)) if worst.severity == Severity::Final => {
            Readiness::Failed(worst.to_string())
        }
        (Readiness::Ready(_), Some(worst)) if worst.severity == Severity::Crashed => {
            Readiness::Waiting(NOT_STAYING_UP.into())
        }
        (readiness, _) => readiness,
    }
}

/// An ordered StatefulSet replaces no pod until all are ready, and OnDelete replaces none at all.
fn blocks_rollout(workload: &Value, old_pod: &Value) -> bool {
    let is_ordered =
        workload.kind() == "StatefulSet" && workload.text("/spec/podManagementPolicy") != "Parallel";
    (is_ordered || rollout::is_on_delete(workload))
        && !is_below_partition(workload, old_pod)
        && true_condition(old_pod, "Ready").is_none()
}

/// Whether a StatefulSet's partition keeps the pod from an update. Such a pod would come back at its old revision.
fn is_below_partition(workload: &Value, pod: &Value) -> bool {
    let ordinal = pod.name().rsplit('-').next().and_then(|ordinal| ordinal.parse::<i64>().ok());
    let first = workload.number("/spec/ordinals/start");
    ordinal.zip(rollout::partition(workload)).is_some_and(|(ordinal, partition)| ordinal - first < partition)
}

fn diagnose_pod(pod: &Value, is_job: bool, evidence: &mut Evidence) -> Vec<PodProblem> {
    let mut events: Vec<_> =
        evidence.events.iter().filter(|event| event.text("/involvedObject/uid") == pod.uid()).collect();
    events.sort_by_key(|event| Reverse(event_time(event)));
    let mut problems = Vec::new();
    // An evicted pod lingers beside its replacement, and its containers did nothing wrong.
    let is_replaced = pod.phase() == "Failed" && restarts_always(pod);
    for container in containers(pod).filter(|_| !is_replaced) {
        let required_uptime = evidence.restarts.observe(pod, &container.status, evidence.now);
        problems.extend(container.diagnose(&events, required_uptime, is_job, evidence.now));
    }
    let setup_failure = events.iter().find(|event| SETUP_FAILURES.contains(&event.text("/reason")));
    let is_set_up = pod.phase() != "Pending" || true_condition(pod, "PodReadyToStartContainers").is_some();
    let (reason, message) = (pod.text("/status/reason"), pod.text("/status/message"));
    if !reason.is_empty() {
        let severity = if is_replaced { Severity::NotReady } else { Severity::CannotStart };
        problems.push(PodProblem::of_pod(pod, severity, reason, joined(reason, message)));
    } else if let Some(scheduled) = false_condition(pod, "PodScheduled") {
        problems.push(PodProblem::of_pod(pod, Severity::Unscheduled, "Unschedulable", scheduled.to_string()));
    } else if let Some(event) = setup_failure.filter(|_| !is_set_up && problems.is_empty()) {
        let (reason, message) = (event.text("/reason"), event.text("/message"));
        problems.push(PodProblem::of_pod(pod, Severity::CannotStart, reason, joined(reason, message)));
    } else if problems.is_empty() && true_condition(pod, "Ready").is_none() {
        problems.push(PodProblem::of_pod(pod, Severity::NotReady, "", format!("{}, not ready", pod.phase())));
    }
    problems
}

fn joined(reason: &str, message: &str) -> String {
    format!("{}: {}", reason.trim(), message.trim()).trim_matches([':', ' ']).into()
}

/// A container that is told to stop mostly exits cleanly, or with the code of SIGKILL or SIGTERM.
fn is_orderly(end: &StateDetails) -> bool {
    [0, 137, 143].contains(&end.exit_code) && end.reason != "OOMKilled"
}

fn restarts_always(pod: &Value) -> bool {
    !["Never", "OnFailure"].contains(&pod.text("/spec/restartPolicy"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum ContainerRole {
    Init,
    /// An init container that keeps running beside the others.
    Sidecar,
    Main,
}

pub struct Container<'a> {
    pod: &'a Value,
    spec: &'a Value,
    pub role: ContainerRole,
    pub status: ContainerStatus<'a>,
}

pub fn containers(pod: &Value) -> impl Iterator<Item = Container<'_>> {
    let lists = [
        ("/spec/initContainers", "/status/initContainerStatuses", ContainerRole::Init),
        ("/spec/containers", "/status/containerStatuses", ContainerRole::Main),
    ];
    lists.into_iter().flat_map(move |(specs, statuses, role)| {
        pod.list(statuses).iter().map(move |status| {
            let spec =
                pod.list(specs).iter().find(|spec| spec["name"] == status["name"]).unwrap_or(&Value::Null);
            let is_sidecar = role == ContainerRole::Init && spec["restartPolicy"] == "Always";
            Container {
                pod,
                spec,
                role: if is_sidecar { ContainerRole::Sidecar } else { role },
                status: fields::read(status),
            }
        })
    })
}

impl Container<'_> {
    /// `events` are the pod's, with the newest first. `required_uptime` is the answer of `Restarts::observe`.
    fn diagnose(
        &self,
        events: &[&Value],
        required_uptime: Option<i64>,
        is_job: bool,
        now: Timestamp,
    ) -> Option<PodProblem> {
        let ContainerStatus { name, ready, state, last_state, restart_count, .. } = &self.status;
        let (waiting, last) = (&state.waiting, last_state.terminated.as_ref());
        let path = format!("{{{name}}}");
        let is_failed_probe = |event: &&Value| {
            event["reason"] == "Unhealthy" && event.text("/involvedObject/fieldPath").ends_with(&path)
        };
        let probes: Vec<_> = events.iter().copied().filter(is_failed_probe).collect();
        let is_stopped = state.terminated.as_ref().is_some_and(|end| self.was_stopped(end));
        if let Some(end) = state.terminated.as_ref().filter(|_| !is_stopped) {
            let may_end = self.role == ContainerRole::Init
                || self.role == ContainerRole::Main && !restarts_always(self.pod);
            return (end.exit_code != 0 || !may_end).then(|| self.crash("", Some(end), false, &probes));
        }
        match waiting.reason {
            "CrashLoopBackOff" | "RunContainerError" => {
                return Some(self.crash(&format!("{} after ", waiting.reason), last, true, &probes));
            }
            "ContainerCreating" | "PodInitializing" => return None,
            "" => {}
            reason => {
                let severity =
                    if reason == "InvalidImageName" { Severity::Final } else { Severity::CannotStart };
                let word = if reason == "ErrImagePull" { "ImagePullBackOff" } else { reason };
                return Some(self.problem(severity, word, joined(reason, waiting.message), None));
            }
        }
        let is_out_of_memory = !ready && last.is_some_and(|last| last.reason == "OOMKilled");
        if *restart_count > 0 && (required_uptime.is_some() || is_job || is_out_of_memory) {
            let mut problem = self.crash("restarted after ", last, last.is_some(), &probes);
            if let Some(needed) = required_uptime.filter(|_| *ready && !is_job) {
                problem.text += &format!("; it has to stay up for {needed}s");
            }
            return Some(problem);
        }
        if *ready && !is_job || self.role == ContainerRole::Sidecar && (*ready || is_stopped) {
            return None;
        }
        let crash = last.filter(|last| last.exit_code != 0).and_then(|last| seconds(last.finished_at));
        let is_previous = crash.is_some_and(|time| now.as_second() - time < RECENT_CRASH);
        let log = Some(LogRange::Tail { is_previous });
        let is_past = |event: &Value| self.status.started && event.text("/message").starts_with("Startup");
        Some(match probes.iter().find(|event| !ready && !is_stopped && !is_past(event)) {
            Some(event) => {
                let first = probes.iter().filter_map(|event| seconds(event.text("/firstTimestamp"))).min();
                let is_new = first.is_some_and(|first| (now.as_second() - first).abs() < WARM_UP);
                let severity = if is_new { Severity::WarmingUp } else { Severity::FailingProbe };
                self.problem(severity, "probe", event.text("/message").trim().into(), log)
            }
            None if is_job || self.role == ContainerRole::Init => {
                self.problem(Severity::NotReady, "", "last seen running".into(), log)
            }
            None => self.problem(
                Severity::NotReady,
                "",
                format!("running{}, but not ready", if is_previous { " again after a crash" } else { "" }),
                log,
            ),
        })
    }

    /// Whether the kubelet ended the container because its pod was over.
    fn was_stopped(&self, end: &StateDetails) -> bool {
        if self.role != ContainerRole::Sidecar {
            let is_done = self.role == ContainerRole::Init && end.exit_code == 0;
            return self.pod.is_being_deleted() && is_orderly(end) && !is_done;
        }
        let is_running =
            |main: &Container| main.role == ContainerRole::Main && main.status.state.terminated.is_none();
        self.pod.is_being_deleted()
            || self.pod.phase() == "Failed"
            || !restarts_always(self.pod) && !containers(self.pod).any(|main| is_running(&main))
    }

    /// Describes a crash. `end` is how the container ended, if the kubelet still knows. `prefix` says what has
    /// happened since.
    fn crash(
        &self,
        prefix: &str,
        end: Option<&StateDetails>,
        is_previous: bool,
        probes: &[&Value],
    ) -> PodProblem {
        let log = Some(LogRange::Tail { is_previous });
        let exit = end.map(|end| format!(" (exit code {})", end.exit_code)).unwrap_or_default();
        let is_orderly = end.is_none_or(is_orderly);
        let is_fatal = |(word, field): &(&str, &str), event: &Value| {
            let of_probe = probes.iter().filter(|event| event.text("/message").starts_with(word));
            let failures: i64 = of_probe.map(|event| event.number("/count").max(1)).sum();
            // The events add up over all runs, so the last one must also have lasted long enough for a kill.
            let (probe, start) = (&self.spec[field], end.and_then(StateDetails::start));
            let earliest = probe.number("/initialDelaySeconds")
                + probe.number("/periodSeconds") * (probe.number("/failureThreshold") - 1);
            let length =
                start.zip(end.and_then(|end| seconds(end.finished_at))).map(|(start, end)| end - start);
            let is_of_run =
                seconds(event_time(event)) >= start && length.is_none_or(|length| length >= earliest);
            event.text("/message").starts_with(word)
                && (is_orderly || is_of_run)
                && failures >= probe.number("/failureThreshold")
        };
        let probe = probes.iter().find(|event| FATAL_PROBES.iter().any(|probe| is_fatal(probe, event)));
        let (reason, cause, log) = match (end, probe) {
            (Some(end), _) if end.reason == "OOMKilled" => ("OOMKilled", format!("OOMKilled{exit}"), log),
            (Some(end), _) if end.reason == "StartError" => ("crash", joined(end.reason, end.message), None),
            (_, Some(event)) => {
                let exit = if is_orderly { "" } else { &exit };
                ("fatal probe", format!("{}{exit}", event.text("/message").trim()), log)
            }
            (Some(end), None) => {
                let repeats_log = self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError";
                (
                    "crash",
                    joined(&format!("{}{exit}", end.reason), if repeats_log { "" } else { end.message }),
                    log,
                )
            }
            (None, None) => ("crash", count(self.status.restart_count.max(1) as usize, "failure"), log),
        };
        self.problem(Severity::Crashed, reason, format!("{prefix}{cause}"), log)
    }

    fn problem(&self, severity: Severity, reason: &str, text: String, log: Option<LogRange>) -> PodProblem {
        // A termination message and the output of a probe are the container's own words.
        let plain = anstream::adapter::strip_str(&text).to_string();
        let text = format!(
            "container {}: {}",
            self.status.name,
            Vec::from_iter(plain.lines().take(MAX_LINES)).join("\n  ")
        );
        PodProblem {
            container: self.status.name.into(),
            log,
            ..PodProblem::of_pod(self.pod, severity, reason, text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    fn texts(workload: &str, pods: Pods, events: &[Value]) -> Vec<String> {
        let (now, options) = (Timestamp::UNIX_EPOCH, &RunOptions::default());
        let mut evidence = Evidence { events, restarts: &mut Restarts::new(now), now, options };
        diagnose(&yaml(workload), &pods, &mut evidence).into_iter().map(|problem| problem.text).collect()
    }

    #[test]
    fn each_container_is_blamed_and_a_probe_only_past_its_threshold() {
        let pod = "{metadata: {uid: p}, spec: {containers: [{name: a, startupProbe: {failureThreshold: 3}}]},
            status: {containerStatuses: [{name: a, state: {terminated: {reason: Completed}}},
                                         {name: b, state: {terminated: {reason: Error, exitCode: 2}}}]}}";
        for (count, cause) in [(2, "Completed (exit code 0)"), (3, "Startup probe failed")] {
            let event = yaml(&format!(
                "{{reason: Unhealthy, message: Startup probe failed, count: {count},
                   involvedObject: {{uid: p, fieldPath: 'spec.containers{{a}}'}}}}"
            ));
            let found =
                texts("kind: Deployment", Pods { current: vec![yaml(pod)], earlier: vec![] }, &[event]);
            assert_eq!(found, [&format!("container a: {cause}"), "container b: Error (exit code 2)"]);
        }
    }

    #[test]
    fn a_run_that_is_too_short_for_its_probe_has_ended_by_itself() {
        let pod = r#"{metadata: {uid: p}, spec: {containers: [{name: a, startupProbe: {failureThreshold: 8, periodSeconds: 3}}]},
            status: {containerStatuses: [{name: a, state: {terminated: {reason: Error, exitCode: 1, message: "\e[31m1\n2\n3\n4\n5",
                     startedAt: '2026-01-01T00:00:00Z', finishedAt: '2026-01-01T00:00:08Z'}}}]}}"#;
        let event = "{reason: Unhealthy, message: Startup probe failed, count: 9, lastTimestamp: '2026-01-01T00:00:06Z',
                      involvedObject: {uid: p, fieldPath: 'spec.containers{a}'}}";
        let pods = Pods { current: vec![], earlier: vec![yaml(pod)] };
        let found =
            texts("{kind: StatefulSet, spec: {updateStrategy: {type: OnDelete}}}", pods, &[yaml(event)]);
        assert_eq!(found[0], "container a: Error (exit code 1): 1\n  2\n  3\n  4");
        assert!(found[1].contains("delete pod"));
    }

    #[test]
    fn an_old_pod_is_to_be_deleted_only_where_that_helps() {
        for (workload, helps) in [
            ("{kind: StatefulSet}", true),
            ("{kind: StatefulSet, spec: {podManagementPolicy: Parallel}}", false),
            ("{kind: StatefulSet, spec: {updateStrategy: {rollingUpdate: {partition: 2}}}}", false),
            ("{kind: DaemonSet, spec: {updateStrategy: {type: OnDelete}}}", true),
            ("{kind: DaemonSet}", false),
        ] {
            let pods = Pods { current: vec![], earlier: vec![yaml("metadata: {name: db-1}")] };
            assert_eq!(texts(workload, pods, &[]).concat().contains("delete pod db-1"), helps, "{workload}");
        }
    }
}
