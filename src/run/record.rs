//! Keeps a step's inventory true through an apply, wherever that is cut off.

use anyhow::Result;

use super::cluster::client::Client;
use super::cluster::read;
use super::context::StepContext;
use crate::model::error::ApiError;
use crate::model::inventory::InventoryEntry;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::options::Intent;
use crate::model::report::ObjectAction;
use crate::plan::apply::state::ObjectState;
use crate::plan::prune::filters::PlannedWorkload;
use crate::plan::prune::ownership;
use crate::plan::references;

/// Before a write: lists every object that the step may be about to create.
pub fn intent(ctx: StepContext, client: &Client, objects: &[ObjectState]) -> Result<()> {
    let Some(mut store) = ctx.run.inventories.store(ctx.index) else { return Ok(()) };
    let may_recreate = ctx.run.options.recreate_immutable;
    for state in objects.iter().filter(|state| state.resource().is_some()) {
        let earlier = store.entries.remove(&state.object.id);
        if let Some(entry) =
            ownership::before_write(earlier, &state.object, state.live(), state.change(), may_recreate)
        {
            store.entries.insert(state.object.id.clone(), entry);
        }
    }
    store.save(client)
}

/// After the writes, good or bad: notes what the step holds, and puts uids in place of intents.
pub fn outcome(ctx: StepContext, client: &Client, objects: &[ObjectState]) -> Result<()> {
    let StepContext { run, index, step } = ctx;
    if run.options.selector.is_none() {
        let ids = objects.iter().map(|state| state.object.id.clone());
        run.rendered_ids.lock().insert(step.dir.clone(), ids.collect());
    }
    if run.options.prune {
        note_workloads(ctx, objects);
    }
    if run.options.intent != Intent::Apply {
        return Ok(());
    }
    let Some(mut store) = run.inventories.store(index) else { return Ok(()) };
    run.cancel.check()?;
    let action = |state: &ObjectState| state.done().map(|done| done.action);
    let may_have_new_uid = |state: &&ObjectState| {
        let entry = store.entries.get(&state.object.id);
        state.resource().is_some()
            && entry
                .is_some_and(|entry| entry.intent.is_some() || action(state) == Some(ObjectAction::Created))
    };
    let unsure: Vec<_> = objects.iter().filter(may_have_new_uid).collect();
    let found = read::objects(client, &unsure.iter().filter_map(|state| state.address()).collect::<Vec<_>>());
    for (state, live) in unsure.into_iter().zip(found) {
        let id = &state.object.id;
        let is_written = action(state).is_some_and(|action| action != ObjectAction::Skipped);
        match &live {
            Live::Present(stored) if is_written || ownership::covers(&store.entries[id], stored) => {
                store.entries.insert(id.clone(), InventoryEntry::on(&stored.metadata.uid));
            }
            // A write that got no answer may yet land.
            Live::Missing if state.error().is_some_and(ApiError::is_transient) => {}
            Live::Present(_) | Live::Missing => _ = store.entries.remove(id),
            Live::Unserved(_) | Live::Unknown(_) => {}
        }
    }
    store.save(client)
}

/// Notes the workloads that a prune's list will not show: custom ones, and what a preview would write.
fn note_workloads(StepContext { run, step, .. }: StepContext, objects: &[ObjectState]) {
    let is_awaited = run.options.wait || !run.options.skip_checks && !step.checks.is_empty();
    for state in objects.iter().filter(|state| references::pod_spec(&state.object.value).is_some()) {
        let is_custom = !kinds::is_built_in_group(&state.object.id.group);
        if is_custom || run.options.intent.is_preview() && state.change().is_write() {
            let workload = state.object.with_namespace(state.object.value.clone());
            run.planned_workloads.lock().push(PlannedWorkload { workload, is_awaited });
        }
    }
}
