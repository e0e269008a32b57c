//! Keeps a step's inventory true through an apply, wherever that is cut off.

use anyhow::Result;
use parking_lot::MutexGuard;

use super::format::InventoryEntry;
use super::store::InventoryStore;
use super::{history, ownership};
use crate::cluster::client::Client;
use crate::cluster::read;
use crate::cluster::writer::Writer;
use crate::context::StepContext;
use crate::error::ApiError;
use crate::plan::outcome::Outcome;
use crate::report::ObjectAction;

/// The step's inventory, but not in a preview, nor for the hooks of a delete, which are not listed.
fn open(StepContext { run, step, .. }: StepContext<'_>) -> Option<(&Writer, MutexGuard<'_, InventoryStore>)> {
    run.writer.as_ref().filter(|_| !run.removal.is_delete()).zip(run.inventories.store(step.index))
}

/// Lists, before a write, every object that the step may be about to create. After the first time, only the objects
/// of the `wave` can have been read again.
pub fn record_intents(
    ctx: StepContext,
    client: &Client,
    objects: &[Outcome],
    wave: Option<usize>,
) -> Result<()> {
    let own_uids = ctx.run.inventories.own_uids();
    let Some((writer, mut store)) = open(ctx) else { return Ok(()) };
    if objects.iter().any(|outcome| outcome.is_pending_write() && !outcome.change().needs_server_comparison())
    {
        history::begin(ctx.run, ctx.step.index, &mut store);
    }
    store.next_hooks.take().into_iter().for_each(|hooks| store.hooks = hooks);
    let is_listable =
        |outcome: &&Outcome| outcome.resource().is_some() && (outcome.may_exist() || !outcome.is_idle_hook());
    let wave = wave.filter(|_| std::mem::replace(&mut store.has_intents, true));
    for outcome in
        objects.iter().filter(|outcome| wave.is_none_or(|wave| outcome.wave == wave)).filter(is_listable)
    {
        let may_recreate = ctx.run.options.recreate_immutable;
        // What comes from another step of the plan must not pass for someone else's that we add to.
        let is_server_side = outcome.object.mode.spec().command.is_server_side();
        let own = outcome.live().uid().filter(|uid| is_server_side && own_uids.contains(*uid));
        let earlier = store.entries.remove(&outcome.object.id).or(own.map(InventoryEntry::with_uid));
        if let Some(entry) = ownership::before_write(
            earlier,
            &outcome.object,
            outcome.live(),
            outcome.change(),
            may_recreate,
            &ctx.run.events.secrets,
        ) {
            store.entries.insert(outcome.object.id.clone(), entry);
        }
    }
    store.save(writer, client)
}

/// Puts uids in place of intents, however the writes have ended.
pub fn record_outcomes(ctx: StepContext, client: &Client, objects: &[Outcome]) -> Result<()> {
    let StepContext { run, step, .. } = ctx;
    let Some((writer, mut store)) = open(ctx) else { return Ok(()) };
    run.cancel.check()?;
    if writer.has_lease(&store.name) {
        store
            .dependencies
            .extend(step.depends_on.iter().filter_map(|earlier| run.steps[*earlier].inventory.clone()));
    }
    let action = |outcome: &Outcome| outcome.done().map(|done| done.action);
    let may_have_new_uid = |outcome: &&Outcome| {
        let entry = store.entries.get(&outcome.object.id);
        outcome.resource().is_some()
            && entry.is_some_and(|entry| {
                entry.intent.is_some()
                    || outcome.is_restored
                    || action(outcome) == Some(ObjectAction::Created)
            })
    };
    let unsure: Vec<_> = objects.iter().filter(may_have_new_uid).collect();
    let found =
        read::objects(client, &unsure.iter().filter_map(|outcome| outcome.address()).collect::<Vec<_>>());
    for (outcome, live) in unsure.into_iter().zip(found) {
        let id = &outcome.object.id;
        let Some(earlier) = store.entries.get(id).cloned() else { continue };
        let is_written =
            outcome.is_restored || action(outcome).is_some_and(|action| action != ObjectAction::Skipped);
        match &live {
            Ok(Some(stored)) if is_written || ownership::entry_matches_live(&earlier, stored) => {
                let entry =
                    ownership::after_write(&earlier, &outcome.object, outcome.live(), &stored.metadata.uid);
                store.entries.insert(id.clone(), entry);
            }
            // A write that got no answer may yet land.
            Ok(None) if outcome.error().is_some_and(ApiError::is_transient) => {}
            // Without these, an install that has failed at its first hook would list nothing that the next render has.
            Ok(None) if !is_written && store.hooks.unfinished.is_some() => {}
            Ok(_) => _ = store.entries.remove(id),
            Err(_) => {}
        }
    }
    store.save(writer, client)
}
