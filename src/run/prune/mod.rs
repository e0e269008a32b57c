//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned. `--delete` does the same with all that its targets have.

mod candidates;
mod contents;
mod pruner;
mod users;

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use self::pruner::Pruner;
use super::cluster::client::Client;
use super::context::{RunContext, StepContext};
use super::inventory::store::InventoryStore;
use crate::model::error::MultiError;
use crate::model::format::text::shown;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;

pub fn run(run: &RunContext, succeeded: &[bool]) -> Result<()> {
    if run.command.has_prune() && run.command.is_lint() {
        run.events.note("what would be pruned depends on the cluster; use --dry-run=server");
    }
    let Some(client) = &run.connected_client() else { return Ok(()) };
    if run.options.selector.is_some() {
        if run.command.has_prune() {
            run.events.note("nothing is pruned in a run with -l");
        }
        return Ok(());
    }
    let is_whole = !run.events.has_failed() && run.selected_steps().all(|(index, _)| succeeded[index]);
    let mut pruner = Pruner::new(run, client);
    for index in (0..run.steps.len()).rev().filter(|index| succeeded[*index]) {
        let Some(mut store) = run.inventories.store(index) else { continue };
        let left = hand_over(run, index, succeeded, &mut store);
        if (is_whole || run.command.is_status()) && !left.is_empty() {
            pruner.step(index, &mut store, &left, &HashSet::new());
        }
        pruner.save(&mut store);
    }
    MultiError(pruner.errors).into_result()
}

/// `rendered` has the ids of each step's objects.
pub fn delete_targets(run: &RunContext, client: &Client, rendered: &[Vec<ObjectId>]) -> Result<()> {
    let mut pruner = Pruner::new(run, client);
    for (index, step) in run.steps.iter().enumerate().rev().filter(|(_, step)| step.is_target) {
        StepContext { run, index, step }.announce();
        run.planned.lock().entry(step.dir.clone()).or_default().retain(|object| !object.is_selected);
        let (mut stored, mut empty) =
            (run.inventories.store(index), InventoryStore::empty(client.namespace()));
        let store = stored.as_deref_mut().unwrap_or(&mut empty);
        let mut ids: BTreeSet<_> = rendered[index].iter().chain(store.entries.keys()).cloned().collect();
        for (dir, objects) in run.planned.lock().iter() {
            for id in objects.iter().map(|object| kinds::placed(&object.id, client.namespace())) {
                if ids.remove(&id) && *dir != step.dir {
                    store.keep_and_forget(run.events, &id, &format!("{} holds it too", shown(dir)));
                }
            }
        }
        pruner.step(index, store, &Vec::from_iter(ids), &rendered[index].iter().collect());
        if let Some(store) = &mut stored {
            pruner.save(store);
        }
        // What failed to go may need the steps before it.
        if !pruner.errors.is_empty() && !run.command.is_preview() {
            break;
        }
    }
    MultiError(pruner.errors).into_result()
}

/// Drops the entries that another step now holds, and gives those that none does.
fn hand_over(
    run: &RunContext,
    index: usize,
    succeeded: &[bool],
    store: &mut InventoryStore,
) -> Vec<ObjectId> {
    let planned = run.planned.lock();
    let held_by =
        |index: usize| planned.get(&run.steps[index].dir).into_iter().flatten().map(|object| &object.id);
    let own: HashSet<_> = held_by(index).collect();
    let mut left: BTreeSet<_> = store.entries.keys().filter(|id| !own.contains(id)).cloned().collect();
    if left.is_empty() {
        return Vec::new();
    }
    for id in
        (0..run.steps.len()).filter(|other| succeeded[*other] || !run.selected[*other]).flat_map(held_by)
    {
        if left.remove(id) {
            store.entries.remove(id);
        }
    }
    left.into_iter().collect()
}
