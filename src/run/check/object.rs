//! `wait` and `rollout` checks: look at the object, judge it, and look again.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use super::{Applied, explain};
use crate::model::check::{Target, Until};
use crate::model::error::{Cause, Fault};
use crate::model::format::duration;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::check::readiness::{self, Readiness};
use crate::plan::check::{diagnosis, rollout};
use crate::run::backoff::Backoff;
use crate::tool::kubectl::{Cluster, outcome};

/// kubectl's watch sees a change at once, but not a failure, so it is given this long at a time.
const WATCH: Duration = Duration::from_secs(2);

pub struct ObjectCheck<'a> {
    pub applied: Applied<'a>,
    pub cluster: Cluster,
    pub target: Target,
    pub namespace: String,
    /// `None` for a rollout.
    pub until: Option<&'a Until>,
}

enum Sight {
    /// With the lines that kubectl prints.
    Passed(Vec<String>),
    /// With how things stand, and the object if there is one.
    Pending(String, Option<Value>),
    Hopeless(String, Option<Value>),
}

pub fn job_events(cluster: &Cluster, namespace: &str, name: &str) -> Result<Vec<Value>, Fault> {
    cluster.get(
        "events",
        namespace,
        &[&format!("--field-selector=involvedObject.kind=Job,involvedObject.name={name}")],
    )
}

/// A Job that is gone, as its events describe it.
pub fn finished_job(
    applied: Applied,
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Option<Value>, Fault> {
    Ok(diagnosis::job_from_events(name, &job_events(cluster, namespace, name)?, applied.earlier_jobs))
}

impl ObjectCheck<'_> {
    /// The line of a check that the step's own read of the object already passes.
    pub fn passes_as_read(&self) -> Option<String> {
        let is_target = |id: &ObjectId| {
            Some(&id.name) == self.target.name.as_ref()
                && [self.namespace.as_str(), ""].contains(&id.namespace.as_str())
                && kinds::is_called(id, &self.target.kind)
        };
        let object = self.applied.items.iter().find(|item| is_target(&item.object.id))?.live.value()?;
        if let Readiness::Ready(line) = self.judge(&object) { Some(line) } else { None }
    }

    fn judge(&self, object: &Value) -> Readiness {
        let Some(until) = self.until else { return rollout::status(object) };
        readiness::wait_is_early(object, until)
            .map_or_else(|| readiness::wait_status(object, until), Readiness::Waiting)
    }

    /// The lines that kubectl prints on success.
    pub fn run(&self, timeout: Duration) -> Result<Vec<String>> {
        let turn = self.applied.turn;
        let mut backoff = Backoff::polling(timeout, self.cluster.cancel());
        let mut watch = Duration::ZERO;
        loop {
            let began = Instant::now();
            let sight = self.look(watch.min(backoff.remaining())).or_else(|fault| {
                if fault.is_pending() { Ok(Sight::Pending(fault.text, None)) } else { Err(fault) }
            })?;
            let (reason, object) = match sight {
                Sight::Passed(lines) => return Ok(lines),
                Sight::Hopeless(reason, object) => (format!("{}: {reason}", self.target), object),
                Sight::Pending(state, object) => {
                    turn.progress(format!("{}: {state}", self.target));
                    if self.until.is_none() && object.is_some() {
                        turn.run.out.note(&state);
                    }
                    let has_watched =
                        !watch.is_zero() && began.elapsed() > watch && !backoff.remaining().is_zero();
                    watch = WATCH;
                    if has_watched || backoff.again()? {
                        continue;
                    }
                    let timeout = duration::show(timeout);
                    (format!("timed out after {timeout} waiting for {}: {state}", self.target), object)
                }
            };
            bail!(explain::with_causes(&self.cluster, reason, object.as_ref()));
        }
    }

    fn look(&self, watch: Duration) -> Result<Sight, Fault> {
        let objects = self.cluster.get(&self.target.to_string(), &self.namespace, &[])?;
        if objects.is_empty() {
            return self.look_for_absent(watch);
        }
        let mut lines = Vec::new();
        for object in objects {
            let state = self.judge(&object);
            let until = self.until.filter(|until| readiness::wait_is_early(&object, until).is_none());
            let asks_kubectl = match (until, &state) {
                (Some(Until::JsonPath(_)), _) => true,
                (Some(_), Readiness::Waiting(_)) => !watch.is_zero(),
                _ => false,
            };
            let watch = if matches!(state, Readiness::Waiting(_)) { watch } else { Duration::ZERO };
            match (until.filter(|_| asks_kubectl), state) {
                (_, Readiness::Ready(line)) => lines.push(line),
                (Some(until), _) if let Some(said) = self.ask_kubectl(until, watch)? => lines.extend(said),
                (_, Readiness::Waiting(state)) => return Ok(Sight::Pending(state, Some(object))),
                (_, Readiness::Failed(reason)) => return Ok(Sight::Hopeless(reason, Some(object))),
            }
        }
        Ok(Sight::Passed(lines))
    }

    fn look_for_absent(&self, watch: Duration) -> Result<Sight, Fault> {
        let absent = Sight::Pending(format!("not found in the namespace {}", self.namespace), None);
        let is_job = kinds::is_called(&ObjectId::new("batch", "Job", "", ""), &self.target.kind);
        let until = match self.until {
            Some(Until::Deleted) => return Ok(Sight::Passed(Vec::new())),
            Some(until) => until,
            None => return Ok(absent),
        };
        let name = self.target.name.as_deref().filter(|_| is_job);
        let job = match name.map(|name| finished_job(self.applied, &self.cluster, &self.namespace, name)) {
            Some(Err(fault)) if fault.cause == Cause::Forbidden => {
                return Ok(Sight::Pending(format!("not found, and if it has deleted itself: {fault}"), None));
            }
            job => job.transpose()?.flatten(),
        };
        if let Some(job) = job {
            return Ok(match readiness::wait_status(&job, &readiness::for_finished_job(until)) {
                Readiness::Ready(line) => Sight::Passed(vec![line]),
                Readiness::Waiting(_) => Sight::Hopeless(
                    format!("it has deleted itself, and its events cannot tell {until}"),
                    None,
                ),
                Readiness::Failed(reason) => Sight::Hopeless(reason, None),
            });
        }
        // kubectl rejects a malformed path even when the object is not there.
        if matches!(until, Until::JsonPath(_)) && watch.is_zero() {
            self.ask_kubectl(until, watch)?;
        }
        Ok(absent)
    }

    /// kubectl's lines if the condition is met. A condition that it rejects is an error.
    fn ask_kubectl(&self, until: &Until, watch: Duration) -> Result<Option<Vec<String>>, Fault> {
        let finished = self.cluster.wait(&self.target, until, &self.namespace, watch)?;
        // A user who may get but not watch can still be told how things stand.
        if !watch.is_zero() && !finished.status.is_success() && finished.stderr.contains("forbidden") {
            return self.ask_kubectl(until, Duration::ZERO);
        }
        let is_unmet = |fault: &Fault| {
            let signs = ["timed out waiting", "condition not met", "is not found", "index out of bounds"];
            fault.cause == Cause::NotFound
                || fault.is_transient()
                || signs.iter().any(|sign| fault.text.contains(sign))
        };
        match outcome::answer(finished) {
            Ok(stdout) => Ok(Some(stdout.lines().map(Into::into).collect())),
            Err(fault) if is_unmet(&fault) => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}
