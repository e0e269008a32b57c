//! Finds out what the cluster holds for a step's objects.

use std::collections::HashSet;

use super::attempt::Attempt;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::Object;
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
    mut objects: Vec<Object>,
    options: &ChangeOptions,
) -> StepObjects {
    ctx.run.discovery.expect_crds(&objects);
    let observed = observe(ctx.run, client, objects.iter_mut().collect());
    // Comparing is real work where a step has large CRDs.
    let state = |(object, observed)| ObjectState::new(object, observed, options);
    StepObjects(pool::map(pool::cores(), objects.into_iter().zip(observed), state))
}

/// Reads the members again, and decides their changes anew.
pub fn again(attempt: &Attempt, objects: &mut StepObjects, members: &[usize]) {
    let mut states = objects.states_mut(members);
    let objects = states.iter_mut().map(|state| &mut state.object).collect();
    let observed = observe(attempt.ctx.run, attempt.client, objects);
    for (state, observed) in states.into_iter().zip(observed) {
        state.observe(observed, attempt.options);
    }
}

/// For `--checks-only`, which needs to know only where the objects are.
pub fn unread(ctx: StepContext, client: &Client, mut objects: Vec<Object>) -> Vec<ObjectState> {
    ctx.run.discovery.expect_crds(&objects);
    let observed = locate(ctx.run, client, &mut Vec::from_iter(&mut objects));
    let state = |(object, observed)| ObjectState::new(object, observed, &ChangeOptions::default());
    objects.into_iter().zip(observed).map(state).collect()
}

fn observe(run: &RunContext, client: &Client, mut objects: Vec<&mut Object>) -> Vec<Observed> {
    let mut observed = locate(run, client, &mut objects);
    let served =
        objects.iter().zip(&observed).filter_map(|(object, at)| Some((&object.id, at.resource.as_ref()?)));
    let found = read::objects(client, &served.collect::<Vec<_>>());
    for (observed, live) in observed.iter_mut().filter(|observed| observed.resource.is_some()).zip(found) {
        observed.live = live;
    }
    observed
}

/// Finds the resource of each object, and gives the object its namespace.
fn locate(run: &RunContext, client: &Client, objects: &mut [&mut Object]) -> Vec<Observed> {
    let mut backoff = client.backoff();
    let resources = loop {
        let resources = run.discovery.resolve(client, objects.iter().map(|object| gvk_of(object)).collect());
        let mut errors = resources.values().filter_map(|found| found.as_ref().err());
        if !errors.any(|error| error.cause == Cause::Connection) || !backoff.again().unwrap_or(false) {
            break resources;
        }
    };
    let locate = |object: &mut &mut Object| {
        let gvk = gvk_of(object);
        let observed = match resources[&gvk].clone() {
            Ok(resource) => {
                Observed { resource: Some(resource), live: Live::Unknown(ApiError::other("it was not read")) }
            }
            Err(error) => Observed { resource: None, live: Live::Unserved(error) },
        };
        let namespaced = observed
            .resource
            .clone()
            .or_else(|| run.discovery.expected(&gvk))
            .map(|resource| resource.namespaced);
        object.set_namespace(namespaced.unwrap_or(true), client.namespace());
        observed
    };
    objects.iter_mut().map(locate).collect()
}

/// Whether the object's kind is not served yet, and a CRD of the plan defines it.
pub fn awaits_planned_crd(run: &RunContext, state: &ObjectState) -> bool {
    state.resource().is_none() && run.discovery.expected(&gvk_of(&state.object)).is_some()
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
