//! `wait` and `rollout` checks.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::context::CheckContext;
use super::definition::{Check, ResourceRef, WaitFor};
use super::job::{self, finished as finished_job};
use super::monitor::{PodMonitor, PodPolicy};
use super::wait::{self, JsonPathCondition};
use super::{rollout, target};
use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::ObjectId;
use crate::k8s::resource::ApiResource;
use crate::k8s::status::Readiness;
use crate::steps::step::Declared;
use crate::text::duration;

struct ObjectCheck<'a> {
    shared: &'a CheckContext<'a>,
    client: Client<'a>,
    target: ResourceRef,
    namespace: String,
    /// `None` for a rollout.
    wait_for: Option<&'a WaitFor>,
    /// The resourceVersion that a jsonpath was last found unmet at, so that it is not run again.
    unmet_at: RefCell<String>,
}

pub fn run<'a>(
    shared: &'a CheckContext<'a>,
    declared: &Declared<Check>,
    target: &ResourceRef,
    wait_for: Option<&'a WaitFor>,
) -> Result<()> {
    let client = shared.client()?;
    // With -l, the check's object may be one that was left out.
    let unselected =
        shared.summary.iter().flat_map(|summary| &summary.objects).filter(|object| !object.is_selected);
    let unselected: Vec<_> =
        unselected.map(|object| kinds::guess_id(&object.id, client.namespace())).collect();
    let rendered: Vec<_> = shared.objects.iter().map(|state| &state.object.id).chain(&unselected).collect();
    let (target, namespace) = target::follow(declared, target, &rendered, client.namespace());
    let check = ObjectCheck { shared, client, target, namespace, wait_for, unmet_at: RefCell::default() };
    let lines = match check.passes_as_read() {
        Some(line) => vec![line],
        None => {
            shared.is_fresh.set(false);
            check.run(declared.item.timeout)?
        }
    };
    for line in lines.into_iter().filter(|line| !line.is_empty()) {
        shared.cluster.events.emit_line(shared.step.index, line);
    }
    Ok(())
}

impl ObjectCheck<'_> {
    /// The line of a check that the step's own read of the object already passes.
    fn passes_as_read(&self) -> Option<String> {
        if !self.shared.is_fresh.get() || self.target.name.is_none() {
            return None;
        }
        let (id, _) = self.locate().ok()?.pop()?;
        let object = self.shared.rendered(&id)?.live().value()?;
        if let Ok(Readiness::Ready(line)) = self.status_of(&object) { Some(line) } else { None }
    }

    /// The lines that kubectl prints on success.
    fn run(&self, timeout: Duration) -> Result<Vec<String>> {
        let timed_out = |state: &str| {
            format!("timed out after {} waiting for {}: {state}", duration::show(timeout), self.target)
        };
        let mut backoff = Backoff::polling(timeout, &self.client.cancel);
        let located = loop {
            match self.locate() {
                Err(error) if error.is_pending() => {
                    self.shared.progress(format!("{}: {error}", self.target));
                    if !backoff.sleep_before_retry()? {
                        bail!(timed_out(&error.text));
                    }
                }
                found => break found?,
            }
        };
        let addresses: Vec<_> = located.iter().map(|(id, resource)| (id, resource)).collect();
        let policy = match self.wait_for {
            None => PodPolicy::CrashesAfterWaiting,
            Some(wait_for) if wait::awaits_success(wait_for) => PodPolicy::WhileWaiting,
            Some(_) => PodPolicy::AtFailure,
        };
        let mut monitor = PodMonitor::new(&self.client, policy);
        let states = monitor.until_ready(
            &addresses,
            backoff.remaining(),
            |at, live| self.status(&located[at].0, live),
            |_, at, state| self.shared.progress(format!("{}: {state}", located[at].0.kubectl_name())),
        )?;
        let mut lines = Vec::new();
        let has_failure = states.iter().any(|(readiness, _)| matches!(readiness, Readiness::Failed(_)));
        for ((id, _), (readiness, live)) in located.iter().zip(states) {
            let reason = match readiness {
                Readiness::Ready(line) => {
                    lines.push(line);
                    continue;
                }
                Readiness::Waiting(_) if has_failure => continue,
                Readiness::Waiting(state) => timed_out(&state),
                Readiness::Failed(reason) => format!("{}: {reason}", self.target),
            };
            bail!(monitor.explain(id, &live, reason));
        }
        Ok(lines)
    }

    /// The objects that the check is about. A type without a name means all that it has.
    fn locate(&self) -> ApiResult<Vec<(ObjectId, ApiResource)>> {
        let mut located = Vec::new();
        for typed in self.target.kind.split(',') {
            let resource = discovery::find_type(&self.client, typed)?;
            let namespace = if resource.namespaced { &self.namespace } else { "" };
            let ids = match &self.target.name {
                Some(name) => vec![resource.id(namespace, name)],
                None => self.client.list(&resource, namespace, &[])?.iter().map(ObjectId::of).collect(),
            };
            located.extend(ids.into_iter().map(|id| (id, resource.clone())));
        }
        if located.is_empty() {
            self.client
                .events
                .note(format!("there is no {} in the namespace {}", self.target, self.namespace));
        }
        Ok(located)
    }

    fn status(&self, id: &ObjectId, live: &Live) -> Readiness {
        let readiness = match live {
            Live::Present(stored) => self.status_of(&self.shared.without_outdated_deadline(stored.value())),
            Live::Missing => self.status_of_missing(id),
            Live::Unserved(error) | Live::Unknown(error) => Err(error.clone()),
        };
        let readiness = readiness.unwrap_or_else(Readiness::from);
        if let (Readiness::Waiting(state), None, Some(_)) = (&readiness, self.wait_for, live.stored()) {
            self.client.events.note_rollout(state);
        }
        readiness
    }

    fn status_of_finished_job(
        &self,
        id: &ObjectId,
        mut job: Value,
        wait_for: &WaitFor,
    ) -> ApiResult<Readiness> {
        job::add_implied_status(
            &mut job,
            self.shared.rendered(id).map(|state| &state.object.value),
            wait_for,
        );
        Ok(if self.meets_jsonpath(&job)? { wait::met(&job) } else { job::status(&job, wait_for) })
    }

    fn status_of(&self, object: &Value) -> ApiResult<Readiness> {
        let Some(wait_for) = self.wait_for else {
            let readiness = rollout::status(object);
            if let Readiness::Ready(_) = readiness {
                self.shared.note_outdated_pods(object);
            }
            return Ok(readiness);
        };
        if let Some(reason) = wait::stale_reason(object, wait_for) {
            return Ok(Readiness::Waiting(reason));
        }
        Ok(if self.meets_jsonpath(object)? { wait::met(object) } else { wait::status(object, wait_for) })
    }

    fn status_of_missing(&self, id: &ObjectId) -> ApiResult<Readiness> {
        let not_found = match id.namespace.as_str() {
            "" => Readiness::Waiting("not found".into()),
            namespace => Readiness::Waiting(format!("not found in the namespace {namespace}")),
        };
        // Checks come after the hooks, so one that is gone has passed or was not due.
        if self.shared.changed.is_some() && self.shared.rendered(id).is_some_and(|state| state.hook.is_some())
        {
            self.client.events.note(format!("{} is a hook that is gone, so its check passes", id.located()));
            return Ok(Readiness::Ready(String::new()));
        }
        let wait_for = match self.wait_for {
            Some(WaitFor::Deleted) => return Ok(Readiness::Ready(String::new())),
            Some(wait_for) => wait_for,
            None => return Ok(not_found),
        };
        if id.group_kind() == kinds::JOB {
            match finished_job(self.shared, &self.client, id) {
                Ok(Some(job)) => return self.status_of_finished_job(id, job, wait_for),
                Ok(None) => {}
                Err(error) if error.cause == Cause::Forbidden => {
                    return Ok(Readiness::Waiting(format!(
                        "not found, and if it has deleted itself: {error}"
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        // A malformed path is an error even when the object is not there.
        let metadata = json!({"name": "none", "resourceVersion": "none"});
        self.meets_jsonpath(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
        Ok(not_found)
    }

    /// Always false for a wait of another form.
    fn meets_jsonpath(&self, object: &Value) -> ApiResult<bool> {
        let Some(WaitFor::JsonPath(text)) = self.wait_for else { return Ok(false) };
        let version = object.resource_version();
        if !version.is_empty() && *self.unmet_at.borrow() == version {
            return Ok(false);
        }
        let condition = JsonPathCondition::parse(text).map_err(ApiError::other)?;
        let Client { connection, info, cancel, .. } = &self.client;
        let found = connection.kubectl.jsonpath(&condition.template, object, &info.context, cancel)?;
        let holds = condition.holds(&found).map_err(ApiError::other)?;
        if !holds || object.uid().is_empty() {
            self.unmet_at.replace(version.into());
        }
        Ok(holds)
    }
}
