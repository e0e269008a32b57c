//! `--wait`: until every object of a step is ready.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::context::CheckContext;
use super::pods::PodMonitor;
use super::readiness::{self, Facts};
use super::{columns, explain, job};
use crate::cluster::client::Client;
use crate::cluster::watch;
use crate::context::StepContext;
use crate::k8s::json::{Json, condition};
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::{ObjectId, split_api_version};
use crate::k8s::status::Readiness;
use crate::model::check::first_line;
use crate::model::duration;
use crate::model::error::{ApiResult, Cause, MultiError};
use crate::model::text::indented;
use crate::plan::state::ObjectState;

/// More would bury the first, and each costs several requests.
const MAX_EXPLAINED: usize = 3;

struct ReadinessCheck<'a> {
    shared: &'a CheckContext<'a>,
    client: &'a Client<'a>,
    /// CRDs and storage classes, each read once.
    lookups: HashMap<ObjectId, Option<Value>>,
}

pub fn await_readiness<'a>(shared: &'a CheckContext<'a>) -> Result<()> {
    let (ctx, client, timeout) = (shared.ctx, shared.client()?, shared.ctx.run.options.timeout);
    let mut check = ReadinessCheck { shared, client: &client, lookups: HashMap::new() };
    let mut pending: Vec<_> = shared.objects.iter().collect();
    if shared.is_fresh.get() {
        pending.retain(|state| !matches!(check.status(state, state.live()), Readiness::Ready(_)));
    }
    if pending.is_empty() {
        return Ok(());
    }
    shared.is_fresh.set(false);
    if let Some(state) = pending.iter().find(|state| state.resource().is_none()) {
        bail!("{}: {} is not ready, as the server does not have its kind", ctx.step.name(), state.object.id);
    }
    let addresses: Vec<_> = pending.iter().filter_map(|state| state.address()).collect();
    let mut pods = PodMonitor::default();
    let (total, mut unready) = (shared.objects.len(), BTreeMap::new());
    let states = watch::until_ready(&client, &addresses, timeout, |at, live| {
        let readiness = pods.explain(&client, live, check.status(pending[at], live));
        match &readiness {
            Readiness::Waiting(state) => unready.insert(at, first_line(state)),
            _ => unready.remove(&at),
        };
        if let Some((first, state)) = unready.first_key_value() {
            ctx.progress(format!(
                "{} of {total} objects ready; {}: {state}",
                total - unready.len(),
                pending[*first].object.id
            ));
        }
        readiness
    })?;
    let has_failure = states.iter().any(|(readiness, _)| matches!(readiness, Readiness::Failed(_)));
    let mut errors = Vec::new();
    for (state, (readiness, live)) in pending.iter().zip(states) {
        let (verdict, reason) = match readiness {
            Readiness::Failed(reason) => ("will not become ready".into(), reason),
            Readiness::Waiting(reason) if !has_failure => {
                (format!("is not ready after {}", duration::show(timeout)), reason)
            }
            _ => continue,
        };
        let object = if errors.len() < MAX_EXPLAINED { live.value() } else { None };
        let causes = explain::with_causes(&client, reason, object.as_ref());
        errors.push(anyhow!("{}: {} {verdict}:\n{}", ctx.step.name(), state.object.id, indented(&causes)));
    }
    MultiError::result(errors)
}

/// The objects that exist and were not ready when they were read, each with its reason.
pub fn unready_objects<'a>(
    ctx: StepContext<'a>,
    objects: &'a [ObjectState],
) -> Result<Vec<(&'a ObjectId, String)>> {
    let shared = CheckContext { ctx, objects, earlier_jobs: &[], is_fresh: &true.into() };
    let mut check = ReadinessCheck { shared: &shared, client: &shared.client()?, lookups: HashMap::new() };
    let reason = |state: &'a ObjectState| match check.status(state, state.live()) {
        Readiness::Ready(_) => None,
        Readiness::Waiting(reason) | Readiness::Failed(reason) => Some((&state.object.id, reason)),
    };
    Ok(objects.iter().filter(|state| state.live().stored().is_some()).filter_map(reason).collect())
}

impl ReadinessCheck<'_> {
    fn status(&mut self, state: &ObjectState, live: &Live) -> Readiness {
        self.try_status(state, live).unwrap_or_else(Readiness::from)
    }

    fn try_status(&mut self, state: &ObjectState, live: &Live) -> ApiResult<Readiness> {
        let id = &state.object.id;
        let object = match live {
            Live::Present(stored) => Some(stored.value()),
            Live::Missing if id.group_kind() == kinds::JOB => job::finished(self.shared, self.client, id)?,
            Live::Missing => None,
            Live::Unserved(error) | Live::Unknown(error) => return Err(error.clone()),
        };
        let Some(object) = object else { return Ok(Readiness::Waiting("it does not exist".into())) };
        let mut facts = Facts::default();
        if id.group_kind() == kinds::PVC && object.phase() == "Pending" {
            facts.binds_on_first_use = self.binds_on_first_use(&object)?;
        }
        if !kinds::is_built_in_group(&id.group)
            && let Some(resource) = state.resource()
            && let Some(crd) = self.look_up(resource.crd_id())?
        {
            facts.columns = columns::of(crd, split_api_version(&resource.api_version).1);
        }
        if !kinds::is_built_in_group(&id.group)
            && !facts.columns.iter().any(|column| column.can_judge(&object))
            && condition(&object, "Ready").is_none()
        {
            self.client.events.note(format!(
                "cannot tell whether a {} is ready, as it has no Ready condition and shows no state",
                id.kind
            ));
        }
        Ok(readiness::status(&object, facts))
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

    /// `None` also for what a user who is confined to a namespace may not read.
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
