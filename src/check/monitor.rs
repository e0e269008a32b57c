//! Keeps an eye on the pods of the objects that a wait is for: it reads them, names each problem once with
//! its log, and explains a failure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::definition::first_line;
use super::diagnosis::{self, ContainerRole, Evidence, PodProblem, Severity};
use super::logs::{ContainerId, Logs, Streams};
use super::pods::Pods;
use super::restarts::Restarts;
use super::{explain, rollout};
use crate::cluster::client::Client;
use crate::cluster::{read, watch};
use crate::error::{ApiError, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::ObjectId;
use crate::k8s::resource::Address;
use crate::k8s::status::{Readiness, staleness};
use crate::kubectl::LogRange;
use crate::plan::references;
use crate::sys::cancel::Cancelled;
use crate::sys::pool;
use crate::text::indented;

/// Between two reads of one workload's pods. With many workloads it is longer.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_WORKLOAD: Duration = Duration::from_millis(250);

/// What the pods mean to a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum PodPolicy {
    /// They only explain a failure, as the wait may be for the very problem that they are in.
    AtFailure,
    /// Their problems are named during the wait too.
    WhileWaiting,
    /// A workload that was not ready at first also has to get over its crashes.
    CrashesAfterWaiting,
    /// Every workload has to get over its crashes.
    Crashes,
}

pub struct PodMonitor<'a> {
    client: &'a Client<'a>,
    policy: PodPolicy,
    began: Timestamp,
    workloads: HashMap<ObjectId, Workload>,
    logs: Arc<Logs>,
}

/// What the monitor knows of one object.
struct Workload {
    /// The object as it was last seen, since a Job may delete itself.
    object: Value,
    pods: Pods,
    events: Vec<Value>,
    restarts: Restarts,
    problems: Vec<PodProblem>,
    read_error: Option<ApiError>,
    last_read: Instant,
    /// The resourceVersion at which the object was ready when its pods were last read.
    ready_at: Option<String>,
    has_waited: bool,
    /// The container and the reason of each problem that has been named.
    named: HashSet<(String, String)>,
    /// The Secrets that have been read for masking.
    secrets: HashSet<ObjectId>,
    /// No log is shown while it could have a value that is not masked.
    has_unread_secret: bool,
}

impl<'a> PodMonitor<'a> {
    pub fn new(client: &'a Client<'a>, policy: PodPolicy) -> Self {
        Self { client, policy, began: client.server_time(), workloads: HashMap::new(), logs: Arc::default() }
    }

    /// Reads the pods of workloads whose own status is ready, side by side. Gives those that may have crashes.
    pub fn find_crashing(&mut self, ready: impl IntoIterator<Item = Value>) -> HashSet<ObjectId> {
        let fresh = ready.into_iter().map(|object| {
            let id = ObjectId::of(&object);
            let known = self.workloads.remove(&id);
            (id, Workload::updated(known, object, self.began))
        });
        let read = pool::REQUESTS.map(Vec::from_iter(fresh), |(id, mut workload)| {
            workload.read(self.client, true);
            (id, workload)
        });
        if let Some(error) = read.iter().find_map(|(_, workload)| workload.read_error.as_ref()) {
            self.client.events.note(format!("cannot tell whether pods are in a crash loop: {error}"));
        }
        let crashing = read
            .iter()
            .filter(|(_, workload)| workload.has_crash() || workload.unread_pods().is_some())
            .map(|(id, _)| id.clone())
            .collect();
        self.workloads.extend(read);
        crashing
    }

    /// As `watch::until_ready`, with the pods taken into account. `on_progress` gets the number of objects
    /// that are not ready, and the position and state of the one that is worst off.
    pub fn until_ready(
        &mut self,
        objects: &[Address],
        timeout: Duration,
        mut status: impl FnMut(usize, &Live) -> Readiness,
        on_progress: impl Fn(usize, usize, &str),
    ) -> Result<Vec<(Readiness, Live)>, Cancelled> {
        let (client, deadline) = (self.client, Instant::now() + timeout);
        let (logs, streaming) = (Arc::clone(&self.logs), client.stopped_by(&client.cancel.child()));
        thread::scope(|scope| {
            let (mut unready, mut streams) = (BTreeMap::new(), Streams::new(scope, &streaming, &logs));
            loop {
                let (began, remaining) = (Instant::now(), deadline.saturating_duration_since(Instant::now()));
                let states = watch::until_ready(client, objects, remaining, |at, live| {
                    let readiness = self.judge(objects[at].0, live, status(at, live), unready.len());
                    let workload = self.workloads.get(objects[at].0);
                    workload.into_iter().flat_map(Workload::logs_at_risk).for_each(|run| streams.follow(run));
                    match (&readiness, workload.and_then(Workload::cause)) {
                        (Readiness::Waiting(_), Some(cause)) => {
                            unready.insert(at, (cause.severity, cause.text.clone()))
                        }
                        (Readiness::Waiting(state), None) => {
                            unready.insert(at, (Severity::NotReady, state.clone()))
                        }
                        _ => unready.remove(&at),
                    };
                    if let Some((at, (_, state))) =
                        unready.iter().rev().max_by_key(|(_, (severity, _))| severity)
                    {
                        on_progress(unready.len(), *at, &first_line(rollout::without_preamble(state)));
                    }
                    readiness
                })?;
                if states.iter().any(|(readiness, _)| matches!(readiness, Readiness::Failed(_))) {
                    streams.await_last_lines();
                }
                if began.elapsed() < MIN_PAUSE || !self.crashed_after_ready(&states) {
                    return Ok(states);
                }
            }
        })
    }

    /// Whether a workload that was ready early has crashed while the wait went on for others.
    fn crashed_after_ready(&mut self, states: &[(Readiness, Live)]) -> bool {
        if !states.iter().all(|(readiness, _)| matches!(readiness, Readiness::Ready(_))) {
            return false;
        }
        let is_due = |workload: &&Workload| {
            workload.must_stay_up(self.policy) && workload.last_read.elapsed() >= MIN_PAUSE
        };
        let early: Vec<_> =
            self.workloads.values().filter(is_due).map(|workload| workload.object.clone()).collect();
        !self.find_crashing(early).is_empty()
    }

    /// Tells how an object stands, going by its pods too. `readiness` is what the object's own status says, and
    /// `others` counts the objects that are not ready.
    fn judge(&mut self, id: &ObjectId, live: &Live, readiness: Readiness, others: usize) -> Readiness {
        let (client, logs, known) = (self.client, &self.logs, self.workloads.remove(id));
        let workload = match live.value().filter(Pods::may_belong_to) {
            Some(object) => Some(Workload::updated(known, object, self.began)),
            None => known.filter(|_| id.group_kind() == kinds::JOB || !matches!(live, Live::Missing)),
        };
        let Some(workload) = workload.filter(|_| self.policy != PodPolicy::AtFailure) else {
            return readiness;
        };
        let workload = self.workloads.entry(id.clone()).or_insert(workload);
        let is_due = workload.last_read.elapsed() >= MIN_PAUSE.max(PAUSE_PER_WORKLOAD * others as u32);
        match readiness {
            Readiness::Waiting(_) => {
                workload.has_waited = true;
                if is_due && staleness(&workload.object, |_| false).is_none() {
                    workload.read(client, false);
                }
            }
            Readiness::Ready(_) if workload.must_stay_up(self.policy) => {
                let is_known = workload.ready_at.as_deref() == Some(workload.object.resource_version());
                if !is_known || is_due && (workload.has_crash() || workload.unread_pods().is_some()) {
                    workload.read(client, true);
                }
                if let Some(error) = workload.unread_pods() {
                    return Readiness::Waiting(format!("cannot tell whether its pods stay up: {error}"));
                }
            }
            Readiness::Ready(_)
                if id.group_kind() == kinds::JOB && tracing::enabled!(tracing::Level::DEBUG) =>
            {
                workload.trace_last_lines(client, logs);
                return readiness;
            }
            _ => return readiness,
        }
        let readiness = diagnosis::verdict(readiness, &workload.problems);
        if let Readiness::Waiting(_) = readiness {
            workload.name_new_problems(client, logs);
        }
        readiness
    }

    /// Gives `reason`, followed by what the object's conditions, pods, logs and events add to it.
    pub fn explain(&mut self, id: &ObjectId, live: &Live, reason: String) -> String {
        let known = self.workloads.remove(id);
        let updated = match live.value() {
            Some(object) => Some(Workload::updated(known, object, self.began)),
            None => known,
        };
        let Some(mut workload) = updated else { return reason };
        workload.read(self.client, false);
        workload.learn_secrets(self.client);
        if workload.problems.is_empty() {
            workload.read_events(self.client);
        }
        let mut causes = Vec::from_iter(
            workload.read_error.as_ref().map(|error| format!("cannot read its pods: {error}")),
        );
        for problem in &workload.problems {
            causes.extend(Some(problem.to_string()).filter(|line| !reason.contains(line)));
            causes.extend(workload.log_of(problem, self.client, &self.logs));
        }
        if causes.is_empty()
            && workload.pods.current.is_empty()
            && workload.object.number("/status/failed") > 0
        {
            causes.push("there is no log to show, as its pods are gone".into());
        }
        explain::describe(reason, &workload.object, causes, &workload.pods.current, &workload.events)
    }
}

/// Whether the object's containers are meant to run for good.
pub fn keeps_running(id: &ObjectId) -> bool {
    id.group_kind() != kinds::JOB && kinds::WORKLOADS.contains(&id.group_kind())
}

impl Workload {
    /// What is known of another object of the same name does not carry over.
    fn updated(known: Option<Self>, object: Value, began: Timestamp) -> Self {
        match known.filter(|known| known.object.uid() == object.uid()) {
            Some(known) => Self { object, ..known },
            None => Self {
                object,
                pods: Pods::default(),
                events: Vec::new(),
                restarts: Restarts::new(began),
                problems: Vec::new(),
                read_error: None,
                last_read: Instant::now(),
                ready_at: None,
                has_waited: false,
                named: HashSet::new(),
                secrets: HashSet::new(),
                has_unread_secret: false,
            },
        }
    }

    fn must_stay_up(&self, policy: PodPolicy) -> bool {
        keeps_running(&ObjectId::of(&self.object))
            && (policy == PodPolicy::Crashes || policy == PodPolicy::CrashesAfterWaiting && self.has_waited)
    }

    fn cause(&self) -> Option<&PodProblem> {
        self.problems.first().filter(|worst| worst.severity > Severity::NotReady)
    }

    /// A user who may not list pods goes by the workload's own status, as kubectl does.
    fn unread_pods(&self) -> Option<&ApiError> {
        self.read_error.as_ref().filter(|error| error.cause != Cause::Forbidden)
    }

    fn has_crash(&self) -> bool {
        self.cause().is_some_and(|worst| worst.severity == Severity::Crashed)
    }

    /// Events are read only if the pods' status shows that they may have something to tell.
    fn read(&mut self, client: &Client, is_ready: bool) {
        let read = Pods::read(client, &self.object, is_ready);
        self.read_error = read.as_ref().err().cloned();
        if let Ok(pods) = read {
            self.pods.update(pods, &self.object);
        }
        self.diagnose(client);
        if !self.problems.is_empty() {
            self.read_events(client);
            self.diagnose(client);
        }
        if self.problems.iter().any(|problem| problem.severity > Severity::NotReady && problem.log.is_some())
        {
            self.learn_secrets(client);
        }
        self.ready_at = is_ready.then(|| self.object.resource_version().into());
        self.last_read = Instant::now();
    }

    /// A log or a probe may print a Secret that the run has not rendered. The read learns its values.
    fn learn_secrets(&mut self, client: &Client) {
        let needs = self
            .pods
            .current
            .iter()
            .chain(&self.pods.earlier)
            .flat_map(|pod| references::of(pod, pod.namespace()));
        let new: Vec<_> =
            needs.filter(|id| id.group_kind() == kinds::SECRET && self.secrets.insert(id.clone())).collect();
        let resource = kinds::resource(kinds::SECRET);
        let found = read::objects(client, &Vec::from_iter(new.iter().map(|id| (id, &resource))));
        let unread = new
            .iter()
            .zip(found)
            .filter(|(_, read)| read.as_ref().is_err_and(|it| it.cause != Cause::Forbidden));
        self.has_unread_secret = unread.inspect(|(id, _)| _ = self.secrets.remove(id)).count() > 0;
    }

    fn read_events(&mut self, client: &Client) {
        let namespace = Some(self.object.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
        let warnings = [("fieldSelector", "type=Warning")];
        if let Ok(events) = client.list(&kinds::resource(kinds::EVENT), namespace, &warnings) {
            self.events = events;
        }
    }

    fn diagnose(&mut self, client: &Client) {
        let (events, restarts) = (&self.events, &mut self.restarts);
        let mut evidence = Evidence { events, restarts, now: client.server_time(), options: client.options };
        self.problems = diagnosis::diagnose(&self.object, &self.pods, &mut evidence);
    }

    fn name_new_problems(&mut self, client: &Client, logs: &Logs) {
        let name = ObjectId::of(&self.object).kubectl_name();
        for problem in self.problems.iter().filter(|problem| problem.severity > Severity::WarmingUp) {
            if !self.named.insert((problem.container.clone(), problem.reason.clone())) {
                continue;
            }
            let what = if self.object.kind() == "Pod" { problem.text.clone() } else { problem.to_string() };
            if problem.severity >= Severity::CannotStart {
                client.events.warn(format!("{name}: {what}"));
            } else {
                client.events.note(format!("{name}: {what}"));
            }
            if let Some(log) = self.log_of(problem, client, logs).filter(|_| !client.cancel.is_raised()) {
                client.events.note(indented(&log));
            }
        }
    }

    fn source(&self, pod: &str, container: &str) -> ContainerId {
        (ObjectId::new("", "Pod", self.object.namespace(), pod), container.into())
    }

    fn log_of(&self, problem: &PodProblem, client: &Client, logs: &Logs) -> Option<String> {
        Some(logs.show(
            client,
            &self.source(&problem.pod, &problem.container),
            problem.log.filter(|_| !self.has_unread_secret)?,
        ))
    }

    /// The running containers of a Job that deletes its pods when it fails, each with its restart count.
    fn logs_at_risk(&self) -> Vec<(ContainerId, i64)> {
        let spec = &self.object["spec"];
        let deletes_pods = spec["activeDeadlineSeconds"].is_number()
            || spec["ttlSecondsAfterFinished"].is_number()
            || spec.text("/template/spec/restartPolicy") == "OnFailure";
        let pods = self.pods.current.iter().filter(|_| self.object.kind() == "Job" && deletes_pods);
        let containers =
            pods.flat_map(|pod| diagnosis::containers(pod).map(move |container| (pod, container)));
        containers
            .filter(|(_, container)| container.role != ContainerRole::Sidecar)
            .filter(|(_, container)| !container.status.state.running.started_at.is_empty())
            .map(|(pod, container)| {
                (self.source(pod.name(), container.status.name), container.status.restart_count)
            })
            .collect()
    }

    /// Prints, under `-v`, the log of the newest pod of a Job that has succeeded.
    fn trace_last_lines(&mut self, client: &Client, logs: &Logs) {
        self.read(client, true);
        self.learn_secrets(client);
        let pods = self.pods.current.iter().filter(|pod| pod.phase() != "Failed");
        let Some(pod) = pods.max_by_key(|pod| pod.text("/metadata/creationTimestamp")) else { return };
        for container in pod.list("/spec/containers") {
            let source = self.source(pod.name(), container.text("/name"));
            tracing::debug!("{}", logs.show(client, &source, LogRange::Tail { is_previous: false }));
        }
    }
}
