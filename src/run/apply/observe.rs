//! Finds out what the cluster holds for a step's objects.

use std::collections::HashSet;

use serde_json::Value;

use super::attempt::Attempt;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::{ObjectId, SourceId, SourceObject};
use crate::plan::apply::change::ChangeOptions;
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::state::{ObjectState, Observed, Transition};
use crate::run::cluster::client::Client;
use crate::run::cluster::discovery::gvk_of;
use crate::run::cluster::read;
use crate::run::context::{RunContext, StepContext};
use crate::run::pool;

pub fn first(
    ctx: StepContext,
    client: &Client,
    objects: Vec<SourceObject>,
    options: &ChangeOptions,
) -> StepObjects {
    ctx.run.discovery.expect_crds(&objects);
    let observed = observe(ctx.run, client, &Vec::from_iter(objects.iter().map(|object| &object.value)));
    // Comparing is real work where a step has large CRDs.
    let state =
        |(object, (id, observed)): (SourceObject, _)| ObjectState::new(object.with_id(id), observed, options);
    StepObjects(pool::map(pool::cores(), objects.into_iter().zip(observed), state))
}

/// Reads the members again, and decides their changes anew.
pub fn again(attempt: &Attempt, objects: &mut StepObjects, members: &[usize]) {
    let sources: Vec<_> = members.iter().map(|at| &objects[*at].object.value).collect();
    for (at, (id, observed)) in members.iter().zip(observe(attempt.ctx.run, attempt.client, &sources)) {
        objects[*at].observe(id, observed, attempt.options);
    }
}

/// For `--checks-only` and `--delete`, which need to know only where the objects are.
pub fn unread(run: &RunContext, client: &Client, objects: Vec<SourceObject>) -> Vec<ObjectState> {
    run.discovery.expect_crds(&objects);
    let observed = locate(run, client, &Vec::from_iter(objects.iter().map(|object| &object.value)));
    let state = |(object, (id, observed)): (SourceObject, _)| {
        ObjectState::new(object.with_id(id), observed, &ChangeOptions::default())
    };
    objects.into_iter().zip(observed).map(state).collect()
}

fn observe(run: &RunContext, client: &Client, sources: &[&Value]) -> Vec<(ObjectId, Observed)> {
    let mut observed = locate(run, client, sources);
    let served = observed.iter().filter_map(|(id, at)| Some((id, at.resource.as_ref()?)));
    let found = read::objects(client, &served.collect::<Vec<_>>());
    for ((_, observed), live) in observed.iter_mut().filter(|(_, at)| at.resource.is_some()).zip(found) {
        observed.live = live;
    }
    observed
}

/// Finds the id and the resource of each object. An unknown kind is taken to have a namespace.
fn locate(run: &RunContext, client: &Client, sources: &[&Value]) -> Vec<(ObjectId, Observed)> {
    let resources = run.discovery.resolve(client, sources.iter().map(|source| gvk_of(source)).collect());
    let locate = |source: &&Value| {
        let observed = match resources[&gvk_of(source)].clone() {
            Ok(resource) => {
                Observed { resource: Some(resource), live: Live::Unknown(ApiError::other("it was not read")) }
            }
            Err(error) => Observed { resource: None, live: Live::Unserved(error) },
        };
        let is_namespaced = run.discovery.is_namespaced(source.api_version(), source.kind());
        (SourceId::of(source).resolve(is_namespaced.unwrap_or(true), client.namespace()), observed)
    };
    sources.iter().map(locate).collect()
}

/// Whether the object's kind is not served yet, and a CRD of the plan defines it.
pub fn awaits_planned_crd(run: &RunContext, state: &ObjectState) -> bool {
    state.resource().is_none() && run.discovery.expected(&gvk_of(&state.object.value)).is_some()
}

/// For each object, its failure if the read has shown that it cannot be written.
pub fn refusals(run: &RunContext, objects: &[&ObjectState]) -> Vec<Transition> {
    let inventories: Vec<_> =
        run.steps.iter().filter_map(|step| Some(step.inventory.as_ref()?.id())).collect();
    let mut seen = HashSet::new();
    let mut refusal = |state: &ObjectState| {
        let id = &state.object.id;
        match state.live() {
            _ if !seen.insert(id.clone()) => {
                Some(ApiError::other("it is rendered twice, once with its namespace and once without"))
            }
            _ if inventories.contains(id) => {
                Some(ApiError::other("an inventory of the plan has the same name; rename one of them"))
            }
            Live::Unserved(error)
                if error.cause == Cause::UnknownKind && kinds::is_built_in_group(&id.group) =>
            {
                Some(error.clone())
            }
            // A blind write would skip the corrections and the promises of its mode.
            Live::Unknown(error) if error.is_transient() || run.command.is_diff() => Some(error.clone()),
            _ => None,
        }
    };
    objects.iter().map(|state| refusal(state).map_or(Transition::Stay, Transition::Failed)).collect()
}
