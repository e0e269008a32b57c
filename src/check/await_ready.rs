//! Waits until objects of a step are ready.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::context::CheckContext;
use super::monitor::{self, PodMonitor, PodPolicy};
use super::readiness::{self, ReadinessHints};
use super::{columns, diagnosis, job};
use crate::cluster::client::Client;
use crate::error::{ApiResult, Cause, MultiError};
use crate::hooks::hook;
use crate::k8s::json::{Json, condition};
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, split_api_version};
use crate::k8s::status::Readiness;
use crate::plan::outcome::Outcome;
use crate::sys::pool;
use crate::text::{duration, indented};

/// More would bury the first, and each costs several requests.
const MAX_EXPLAINED: usize = 3;

struct ReadinessCheck<'a> {
    shared: &'a CheckContext<'a>,
    client: &'a Client<'a>,
    /// CRDs and storage classes, each read once.
    lookups: HashMap<ObjectId, Option<Value>>,
}

/// Waits until the step's objects at these positions are ready.
pub fn await_readiness<'a>(shared: &'a CheckContext<'a>, members: &[usize]) -> Result<()> {
    let (step, client, timeout) = (shared.step, shared.client()?, shared.step.timeout);
    let mut check = ReadinessCheck { shared, client: &client, lookups: HashMap::new() };
    let mut monitor = PodMonitor::new(&client, PodPolicy::Crashes);
    let mut pending: Vec<_> = members.iter().map(|at| &shared.objects[*at]).collect();
    // The pods of the workloads that the step leaves alone are read side by side, and not one by one below.
    let is_ready_as_read = |state: &&&Outcome| {
        (shared.is_fresh.get() || is_workload(state) && !state.change().is_write())
            && matches!(check.status(state, state.live()), Readiness::Ready(_))
    };
    let ready: Vec<_> = pending.iter().filter(is_ready_as_read).copied().collect();
    let crashing = monitor.find_crashing(workloads(&ready));
    if shared.is_fresh.get() {
        let is_done = ready.len() == pending.len() && crashing.is_empty();
        // A workload stays in a wait that goes on, as it may yet crash.
        let passed = ready.iter().filter(|state| is_done || !is_workload(state));
        let passed: HashSet<_> = passed.map(|state| &state.object.id).collect();
        pending.retain(|state| !passed.contains(&state.object.id));
    }
    if pending.is_empty() {
        workloads(&ready).for_each(|object| shared.note_outdated_pods(&object));
        return Ok(());
    }
    shared.is_fresh.set(false);
    if let Some(state) = pending.iter().find(|state| state.resource().is_none()) {
        bail!("{}: {} is not ready, as the server does not have its kind", step.name(), state.object.id);
    }
    let addresses: Vec<_> = pending.iter().filter_map(|state| state.address()).collect();
    let total = members.len();
    let states = monitor.until_ready(
        &addresses,
        timeout,
        |at, live| check.status(pending[at], live),
        |unready, at, state| {
            let name = pending[at].object.id.kubectl_name();
            shared.progress(format!("{}/{total} ready; {name}: {state}", total - unready));
        },
    )?;
    let has_failure = states.iter().any(|(readiness, _)| matches!(readiness, Readiness::Failed(_)));
    let mut errors = Vec::new();
    for (state, (readiness, live)) in pending.iter().zip(states) {
        let (verdict, reason) = match readiness {
            Readiness::Failed(reason) if state.is_hook_job() => ("has failed".into(), reason),
            Readiness::Failed(reason) => ("will not become ready".into(), reason),
            Readiness::Waiting(reason) if !has_failure => {
                (format!("is not ready after {}", duration::show(timeout)), reason)
            }
            Readiness::Waiting(_) => continue,
            Readiness::Ready(_) => {
                live.value().inspect(|object| shared.note_outdated_pods(object));
                continue;
            }
        };
        let is_explained = errors.len() < MAX_EXPLAINED;
        let causes = if is_explained { monitor.explain(&state.object.id, &live, reason) } else { reason };
        let role = if state.hook.is_some() { "the hook " } else { "" };
        errors.push(anyhow!("{}: {role}{} {verdict}:\n{}", step.name(), state.object.id, indented(&causes)));
    }
    MultiError::result(errors)
}

/// The objects that exist and were not ready when they were read, each with its reason.
pub fn unready_objects<'a>(shared: &CheckContext<'a>) -> Result<Vec<(&'a ObjectId, String)>> {
    let client = &shared.client()?;
    let mut check = ReadinessCheck { shared, client, lookups: HashMap::new() };
    let existing = shared.objects.iter().filter(|state| {
        state.hook.as_ref().map_or(state.live().stored().is_some(), |hook| hook.due.is_some())
    });
    let states: Vec<_> = existing.map(|state| (state, check.status(state, state.live()))).collect();
    let reasons = pool::REQUESTS.map(states, |(state, readiness)| {
        let (id, mut monitor) = (&state.object.id, PodMonitor::new(client, PodPolicy::Crashes));
        let reason = match readiness {
            _ if state.hook.is_some() && !state.live().value().is_some_and(|job| hook::has_failed(&job)) => {
                return Some((id, "this hook has yet to run".into()));
            }
            Readiness::Ready(_) if monitor.find_crashing(workloads(&[state])).is_empty() => return None,
            Readiness::Ready(_) => diagnosis::NOT_STAYING_UP.into(),
            Readiness::Waiting(reason) | Readiness::Failed(reason) => reason,
        };
        Some((id, monitor.explain(id, state.live(), reason)))
    });
    Ok(reasons.into_iter().flatten().collect())
}

fn is_workload(state: &Outcome) -> bool {
    monitor::keeps_running(&state.object.id) && !state.is_hook_job()
}

fn workloads(states: &[&Outcome]) -> impl Iterator<Item = Value> {
    states.iter().filter(|state| is_workload(state)).filter_map(|state| state.live().value())
}

impl ReadinessCheck<'_> {
    fn status(&mut self, state: &Outcome, live: &Live) -> Readiness {
        self.try_status(state, live).unwrap_or_else(Readiness::from)
    }

    fn try_status(&mut self, state: &Outcome, live: &Live) -> ApiResult<Readiness> {
        let id = &state.object.id;
        if state.is_hook_job() && matches!(live, Live::Present(_) | Live::Missing) {
            return self.status_of_hook(state, live);
        }
        let object = match live {
            Live::Present(stored) => Some(self.shared.without_outdated_deadline(stored.value())),
            Live::Missing if id.group_kind() == kinds::JOB => job::finished(self.shared, self.client, id)?,
            Live::Missing => None,
            Live::Unserved(error) | Live::Unknown(error) => return Err(error.clone()),
        };
        let Some(object) = object else { return Ok(Readiness::Waiting("it does not exist".into())) };
        let mut hints = ReadinessHints::default();
        if id.group_kind() == kinds::PVC && object.phase() == "Pending" {
            hints.binds_on_first_use = self.binds_on_first_use(&object)?;
        }
        if !kinds::is_built_in_group(&id.group)
            && let Some(resource) = state.resource()
            && let Some(crd) = self.look_up(resource.crd_id())?
        {
            hints.columns = columns::of(crd, split_api_version(&resource.api_version).1);
        }
        if !kinds::is_built_in_group(&id.group)
            && !hints.columns.iter().any(|column| column.can_judge(&object))
            && condition(&object, "Ready").is_none()
        {
            self.client.events.note(format!(
                "cannot tell whether a {} is ready, as it has no Ready condition and shows no state",
                id.kind
            ));
        }
        Ok(readiness::status(&object, hints))
    }

    /// Tells how a hook's Job stands. Only the Job that this run has started counts, and not another run's of the
    /// same name.
    fn status_of_hook(&self, state: &Outcome, live: &Live) -> ApiResult<Readiness> {
        let (id, uid) = (&state.object.id, state.hook_job_uid().or(live.uid()).unwrap_or_default());
        let has_events = id.group_kind() == kinds::JOB;
        let job = match live.value().filter(|job| job.uid() == uid) {
            None if has_events => job::finished_as(self.client, id, uid)?,
            job => job,
        };
        Ok(match job {
            Some(job) if hook::has_succeeded(&job) => Readiness::Ready("ready".into()),
            Some(job) if hook::has_failed(&job) => {
                Readiness::Failed(readiness::failure(&job).unwrap_or_else(|| {
                    format!("its phase is {}. {}", job.phase(), job.text("/status/message")).trim_end().into()
                }))
            }
            Some(_) => Readiness::Waiting("it has not ended yet".into()),
            None if live.stored().is_some() => {
                Readiness::Failed("something else has replaced it before it ended".into())
            }
            // The last event of a Job can come after the Job has deleted itself.
            None if has_events => Readiness::Waiting("it is gone, and no event tells how it ended".into()),
            None => Readiness::Failed("it was deleted before it ended".into()),
        })
    }

    fn binds_on_first_use(&mut self, claim: &Value) -> ApiResult<bool> {
        const MODE: &str = "WaitForFirstConsumer";
        let class = claim.text("/spec/storageClassName");
        if !class.is_empty()
            && let Some(class) = self.look_up(kinds::resource(kinds::STORAGE_CLASS).id("", class))?
        {
            return Ok(class["volumeBindingMode"] == MODE);
        }
        let selector = format!("involvedObject.uid={},reason={MODE}", claim.uid());
        let events = self.client.list(
            &kinds::resource(kinds::EVENT),
            claim.namespace(),
            &[("fieldSelector", &selector)],
        );
        Ok(events.is_ok_and(|events| !events.is_empty()))
    }

    /// Reads an object once, and gives `None` also for what a confined user may not read.
    fn look_up(&mut self, id: ObjectId) -> ApiResult<Option<&Value>> {
        if !self.lookups.contains_key(&id) {
            let found = match self.client.get((&id, &kinds::resource(id.group_kind()))) {
                Err(error) if error.cause == Cause::Forbidden => None,
                found => found?,
            };
            self.lookups.insert(id.clone(), found);
        }
        Ok(self.lookups[&id].as_ref())
    }
}
