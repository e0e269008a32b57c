//! Keeps an inventory true through an apply, wherever that is cut off.

use anyhow::Result;
use parking_lot::Mutex;

use crate::model::inventory::Claim;
use crate::model::json;
use crate::model::live::Live;
use crate::model::object::mode_label;
use crate::model::options::Intent;
use crate::model::report::ObjectAction;
use crate::plan::change::Change;
use crate::plan::{pods, prune};
use crate::run::apply::Item;
use crate::run::step::Turn;
use crate::tool::kubectl::Cluster;

fn is_ours(claim: Option<&Claim>, live: &Live) -> bool {
    claim.is_some_and(|claim| {
        claim.uid.is_some() && claim.uid.as_deref() == live.uid()
            || live.value().is_some_and(|live| prune::is_ours(claim, &live))
    })
}

/// Before a write: lists every object that the step may be about to create.
pub fn record_intent(Turn { run, index, .. }: Turn, cluster: &Cluster, items: &[Item]) -> Result<()> {
    let Some(mut book) = run.ledger.book(index).map(Mutex::lock) else { return Ok(()) };
    for item in items.iter().filter(|item| item.resource.is_some()) {
        let id = &item.object.id;
        let earlier = book.entries.get(id);
        let uid = item.live.uid().map(String::from);
        let is_ours = is_ours(earlier, &item.live);
        let claim = match &item.change {
            Change::Unchanged => Claim { uid, intent: None },
            Change::Leave if is_ours || item.live.value().is_some_and(|live| mode_label(&live).is_some()) => {
                Claim { uid, intent: None }
            }
            // Someone else made it, and we never will touch it.
            Change::Leave => {
                book.entries.remove(id);
                continue;
            }
            Change::Send(_) | Change::Store(_) if is_ours && !run.options.recreate_immutable => {
                Claim { uid, intent: None }
            }
            _ => Claim {
                uid: if is_ours { uid } else { earlier.and_then(|claim| claim.uid.clone()) },
                intent: Some(prune::intent(&item.object)),
            },
        };
        book.entries.insert(id.clone(), claim);
    }
    book.save(run, cluster)
}

/// After the writes, good or bad: puts uids in place of intents, and notes what the step holds.
pub fn record_outcome(Turn { run, index, step }: Turn, cluster: &Cluster, items: &[Item]) -> Result<()> {
    if run.options.selector.is_none() {
        run.holdings
            .lock()
            .insert(step.dir.clone(), items.iter().map(|item| item.object.id.clone()).collect());
    }
    if run.options.intent != Intent::Apply {
        let workloads = items.iter().filter(|item| {
            run.options.prune && item.change.is_write() && pods::spec(&item.object.value).is_some()
        });
        run.ledger.previewed_workloads.lock().extend(workloads.map(|Item { object, .. }| {
            let mut workload = object.value.clone();
            json::set(&mut workload, &["metadata", "namespace"], object.id.namespace.as_str().into());
            workload
        }));
        return Ok(());
    }
    let Some(mut book) = run.ledger.book(index).map(Mutex::lock) else { return Ok(()) };
    run.cancel.check()?;
    let is_written =
        |item: &Item| matches!(&item.outcome, Some(Ok(done)) if done.action != ObjectAction::Skipped);
    let is_open = |item: &&Item| {
        let is_created = matches!(&item.outcome, Some(Ok(done)) if done.action == ObjectAction::Created);
        item.resource.is_some()
            && book.entries.get(&item.object.id).is_some_and(|claim| claim.intent.is_some() || is_created)
    };
    let open: Vec<_> = items.iter().filter(is_open).collect();
    let found = run.read(cluster, &open.iter().filter_map(|item| item.wanted()).collect::<Vec<_>>());
    for (item, live) in open.into_iter().zip(found) {
        let id = &item.object.id;
        match &live {
            Live::Present(_) if is_written(item) || is_ours(book.entries.get(id), &live) => {
                book.entries.insert(id.clone(), Claim { uid: live.uid().map(Into::into), intent: None });
            }
            // A write that got no answer may yet land.
            Live::Missing if item.fault().is_some_and(|fault| fault.is_transient()) => {}
            Live::Present(_) | Live::Missing => _ = book.entries.remove(id),
            Live::Unserved(_) | Live::Unknown(_) => {}
        }
    }
    book.save(run, cluster)
}
