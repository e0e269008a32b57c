//! Keeps an inventory true through an apply, wherever that is cut off.

use anyhow::Result;
use parking_lot::Mutex;

use super::apply::Item;
use super::inventory::PlannedWorkload;
use super::step::StepContext;
use crate::model::inventory::InventoryEntry;
use crate::model::k8s::live::Live;
use crate::model::k8s::{json, kinds};
use crate::model::options::Intent;
use crate::model::report::ObjectAction;
use crate::plan::prune::ownership;
use crate::plan::references;
use crate::tool::kubectl::PinnedKubectl;

/// Before a write: lists every object that the step may be about to create.
pub fn record_intent(
    StepContext { run, index, .. }: StepContext,
    cluster: &PinnedKubectl,
    items: &[Item],
) -> Result<()> {
    let Some(mut store) = run.inventories.store(index).map(Mutex::lock) else { return Ok(()) };
    for Item { object, live, change, .. } in items.iter().filter(|item| item.resource.is_some()) {
        let earlier = store.entries.remove(&object.id);
        let entry = ownership::before_write(earlier, object, live, change, run.options.recreate_immutable);
        store.entries.extend(entry.map(|entry| (object.id.clone(), entry)));
    }
    store.save(run, cluster)
}

/// After the writes, good or bad: puts uids in place of intents, and notes what the step holds.
pub fn record_outcome(ctx: StepContext, cluster: &PinnedKubectl, items: &[Item]) -> Result<()> {
    let StepContext { run, index, step } = ctx;
    if run.options.selector.is_none() {
        run.rendered_ids
            .lock()
            .insert(step.dir.clone(), items.iter().map(|item| item.object.id.clone()).collect());
    }
    record_workloads(ctx, items);
    if run.options.intent != Intent::Apply {
        return Ok(());
    }
    let Some(mut store) = run.inventories.store(index).map(Mutex::lock) else { return Ok(()) };
    run.cancel.check()?;
    let is_open = |item: &&Item| {
        let has_new_uid =
            |entry: &InventoryEntry| entry.intent.is_some() || item.action() == Some(ObjectAction::Created);
        item.resource.is_some() && store.entries.get(&item.object.id).is_some_and(has_new_uid)
    };
    let open: Vec<_> = items.iter().filter(is_open).collect();
    let found = run.read(cluster, &open.iter().filter_map(|item| item.wanted()).collect::<Vec<_>>());
    for (item, live) in open.into_iter().zip(found) {
        let id = &item.object.id;
        let is_written = item.action().is_some_and(|action| action != ObjectAction::Skipped);
        match &live {
            Live::Present(stored) if is_written || ownership::covers(&store.entries[id], stored) => {
                store.entries.insert(id.clone(), InventoryEntry::on(&stored.metadata.uid));
            }
            // A write that got no answer may yet land.
            Live::Missing if item.error().is_some_and(|error| error.is_transient()) => {}
            Live::Present(_) | Live::Missing => _ = store.entries.remove(id),
            Live::Unserved(_) | Live::Unknown(_) => {}
        }
    }
    store.save(run, cluster)
}

/// Those that the list of live workloads will not show: custom ones, and what a preview would write.
fn record_workloads(StepContext { run, step, .. }: StepContext, items: &[Item]) {
    let is_awaited = run.options.wait || !run.options.skip_checks && !step.checks.is_empty();
    let is_unlisted = |item: &&Item| {
        !kinds::is_built_in_group(&item.object.id.group)
            || run.options.intent.is_preview() && item.change.is_write()
    };
    for Item { object, .. } in items.iter().filter(is_unlisted).filter(|_| run.options.prune) {
        if references::spec(&object.value).is_some() {
            let mut workload = object.value.clone();
            json::set(&mut workload, &["metadata", "namespace"], object.id.namespace.as_str().into());
            run.inventories.planned.lock().push(PlannedWorkload { workload, is_awaited });
        }
    }
}
