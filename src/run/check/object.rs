//! `wait` and `rollout` checks: look at the object, judge it, and look again.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use super::context::CheckContext;
use super::explain;
use crate::model::check::{ResourceRef, WaitFor};
use crate::model::error::{ApiError, Cause};
use crate::model::format::duration;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::plan::check::status::Readiness;
use crate::plan::check::{diagnosis, rollout, wait};
use crate::run::backoff::Backoff;
use crate::run::cluster::client::Client;
use crate::tool::kubectl::{classify, outcome};

/// kubectl's watch sees a change at once, but not a failure, so it is given this long at a time.
const WATCH: Duration = Duration::from_secs(2);

pub struct ObjectCheck<'a> {
    pub shared: CheckContext<'a>,
    pub client: Client<'a>,
    pub target: ResourceRef,
    pub namespace: String,
    /// `None` for a rollout.
    pub wait_for: Option<&'a WaitFor>,
}

enum Answer {
    /// With the lines that kubectl prints.
    Passed(Vec<String>),
    /// With how things stand, and the object if there is one.
    Pending(String, Option<Value>),
    Failed(String, Option<Value>),
}

pub fn job_events(client: &Client, namespace: &str, name: &str) -> Result<Vec<Value>, ApiError> {
    client.kubectl.get(
        "events",
        namespace,
        &[&format!("--field-selector=involvedObject.kind=Job,involvedObject.name={name}")],
    )
}

/// A Job that is gone, as its events describe it.
pub fn finished_job(
    shared: CheckContext,
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<Value>, ApiError> {
    Ok(diagnosis::job_from_events(name, &job_events(client, namespace, name)?, shared.earlier_jobs))
}

impl ObjectCheck<'_> {
    /// The line of a check that the step's own read of the object already passes.
    pub fn passes_as_read(&self) -> Option<String> {
        let is_target = |id: &ObjectId| {
            Some(&id.name) == self.target.name.as_ref()
                && [self.namespace.as_str(), ""].contains(&id.namespace.as_str())
                && kinds::is_called(id, &self.target.kind)
        };
        let object =
            self.shared.objects.iter().find(|applied| is_target(&applied.object.id))?.live().value()?;
        if let Readiness::Ready(line) = self.judge(&object) { Some(line) } else { None }
    }

    fn judge(&self, object: &Value) -> Readiness {
        let Some(wait_for) = self.wait_for else { return rollout::status(object) };
        wait::stale_reason(object, wait_for)
            .map_or_else(|| wait::status(object, wait_for), Readiness::Waiting)
    }

    /// The lines that kubectl prints on success.
    pub fn run(&self, timeout: Duration) -> Result<Vec<String>> {
        let ctx = self.shared.ctx;
        let mut backoff = Backoff::polling(timeout, self.client.cancel());
        let mut watch = Duration::ZERO;
        loop {
            let began = Instant::now();
            let sight = self.evaluate(watch.min(backoff.remaining())).or_else(|error| {
                if error.is_pending() { Ok(Answer::Pending(error.text, None)) } else { Err(error) }
            })?;
            let (reason, object) = match sight {
                Answer::Passed(lines) => return Ok(lines),
                Answer::Failed(reason, object) => (format!("{}: {reason}", self.target), object),
                Answer::Pending(state, object) => {
                    ctx.progress(format!("{}: {state}", self.target));
                    if self.wait_for.is_none() && object.is_some() {
                        ctx.run.events.note(&state);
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
            bail!(explain::with_causes(&self.client, reason, object.as_ref()));
        }
    }

    fn evaluate(&self, watch: Duration) -> Result<Answer, ApiError> {
        let objects = self.client.kubectl.get(&self.target.to_string(), &self.namespace, &[])?;
        if objects.is_empty() {
            return self.evaluate_absent(watch);
        }
        let mut lines = Vec::new();
        for object in objects {
            let state = self.judge(&object);
            let wait_for = self.wait_for.filter(|wait_for| wait::stale_reason(&object, wait_for).is_none());
            let asks_kubectl = match (wait_for, &state) {
                (Some(WaitFor::JsonPath(_)), _) => true,
                (Some(_), Readiness::Waiting(_)) => !watch.is_zero(),
                _ => false,
            };
            let watch = if matches!(state, Readiness::Waiting(_)) { watch } else { Duration::ZERO };
            match (wait_for.filter(|_| asks_kubectl), state) {
                (_, Readiness::Ready(line)) => lines.push(line),
                (Some(wait_for), _) if let Some(said) = self.ask_kubectl(wait_for, watch)? => {
                    lines.extend(said)
                }
                (_, Readiness::Waiting(state)) => return Ok(Answer::Pending(state, Some(object))),
                (_, Readiness::Failed(reason)) => return Ok(Answer::Failed(reason, Some(object))),
            }
        }
        Ok(Answer::Passed(lines))
    }

    fn evaluate_absent(&self, watch: Duration) -> Result<Answer, ApiError> {
        let absent = Answer::Pending(format!("not found in the namespace {}", self.namespace), None);
        let is_job = kinds::is_called(&ObjectId::new("batch", "Job", "", ""), &self.target.kind);
        let wait_for = match self.wait_for {
            Some(WaitFor::Deleted) => return Ok(Answer::Passed(Vec::new())),
            Some(wait_for) => wait_for,
            None => return Ok(absent),
        };
        let name = self.target.name.as_deref().filter(|_| is_job);
        let job = match name.map(|name| finished_job(self.shared, &self.client, &self.namespace, name)) {
            Some(Err(error)) if error.cause == Cause::Forbidden => {
                return Ok(Answer::Pending(
                    format!("not found, and if it has deleted itself: {error}"),
                    None,
                ));
            }
            job => job.transpose()?.flatten(),
        };
        if let Some(job) = job {
            return Ok(match wait::status(&job, &wait::for_finished_job(wait_for)) {
                Readiness::Ready(line) => Answer::Passed(vec![line]),
                Readiness::Waiting(_) => Answer::Failed(
                    format!("it has deleted itself, and its events cannot tell {wait_for}"),
                    None,
                ),
                Readiness::Failed(reason) => Answer::Failed(reason, None),
            });
        }
        // kubectl rejects a malformed path even when the object is not there.
        if matches!(wait_for, WaitFor::JsonPath(_)) && watch.is_zero() {
            self.ask_kubectl(wait_for, watch)?;
        }
        Ok(absent)
    }

    /// kubectl's lines if the condition is met. A condition that it rejects is an error.
    fn ask_kubectl(&self, wait_for: &WaitFor, watch: Duration) -> Result<Option<Vec<String>>, ApiError> {
        let finished = self.client.kubectl.wait(&self.target, wait_for, &self.namespace, watch)?;
        // A user who may get but not watch can still be told how things stand.
        if !watch.is_zero() && !finished.status.is_success() && classify::mentions_forbidden(&finished.stderr)
        {
            return self.ask_kubectl(wait_for, Duration::ZERO);
        }
        match outcome::answer(finished) {
            Ok(stdout) => Ok(Some(stdout.lines().map(Into::into).collect())),
            Err(error) if classify::is_unmet(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
