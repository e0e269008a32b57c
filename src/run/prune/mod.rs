//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned.

mod candidates;
mod users;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use self::candidates::PruneCandidate;
use super::cluster::client::Client;
use super::cluster::connection::MAX_REQUESTS;
use super::cluster::watch;
use super::context::RunContext;
use super::inventory::store::InventoryStore;
use super::{cascade, pool};
use crate::model::error::{ApiError, Cause, Detail, MultiError};
use crate::model::event::Event;
use crate::model::format::text::{count, indented};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::DeleteParams;
use crate::model::mode::Mode;
use crate::model::options::Intent;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::plan::delete::{self, Cascade};
use crate::plan::drift::managed_fields;
use crate::plan::prune::filters;
use crate::tool::kubectl::lines;

struct Pruner<'a> {
    run: &'a RunContext<'a>,
    client: &'a Client<'a>,
    /// What has been pruned. Its pods no longer count as users.
    pruned: Vec<Value>,
    /// What should have been pruned and is still there, with all that it needs.
    staying: Vec<Value>,
    errors: Vec<String>,
    /// An object that is still being deleted, and may need what would be pruned after it.
    stuck: Option<ObjectId>,
}

pub fn run(run: &RunContext, succeeded: &[bool]) -> Result<()> {
    if run.options.prune && run.options.intent == Intent::ClientDryRun {
        run.events.note("what would be pruned depends on the cluster; use --dry-run=server");
    }
    let Some(client) = &run.connected_client() else { return Ok(()) };
    if run.options.selector.is_some() {
        if run.options.prune {
            run.events.note("nothing is pruned in a run with -l");
        }
        return Ok(());
    }
    let is_whole = !run.events.has_failed() && run.selected_steps().all(|(index, _)| succeeded[index]);
    let mut pruner =
        Pruner { run, client, pruned: Vec::new(), staying: Vec::new(), errors: Vec::new(), stuck: None };
    for index in (0..run.steps.len()).rev().filter(|index| succeeded[*index]) {
        let Some(mut store) = run.inventories.store(index) else { continue };
        let left = hand_over(run, index, succeeded, &mut store);
        if is_whole && !left.is_empty() {
            run.events.progress(run.steps[index].name(), Some("pruning"));
            pruner.step(index, &mut store, &left);
            run.events.progress(run.steps[index].name(), None);
        }
        if run.options.intent == Intent::Apply
            && let Err(error) = store.save(client)
        {
            pruner.errors.push(format!("{error:#}"));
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

impl Pruner<'_> {
    fn step(&mut self, index: usize, store: &mut InventoryStore, left: &[ObjectId]) {
        let Self { run, client, .. } = *self;
        let (candidates, unread) = candidates::find(run, client, store, left);
        for (id, error) in &unread {
            self.fail(index, id, "", error);
        }
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for candidate in candidates {
            match candidate.reason_to_keep() {
                Some(reason) if run.options.prune => {
                    store.keep_and_forget(run.events, &candidate.id, &reason);
                    self.staying.push(candidate.live);
                }
                Some(_) => {}
                None => waves.entry(filters::rank(&candidate.id)).or_default().push(candidate),
            }
        }
        if !run.options.prune {
            return self
                .note_leftovers(index, waves.values().flatten().map(|candidate| &candidate.id).collect());
        }
        while let Some((_, wave)) = waves.pop_first() {
            let later: Vec<_> = waves.values().flatten().collect();
            let mut going = Vec::new();
            for (verdict, candidate) in self.verdicts(&wave, &later).into_iter().zip(wave) {
                match verdict {
                    Ok(cascade) => going.push((candidate, cascade)),
                    // It stays in the inventory, and goes on a later run.
                    Err(reason) => {
                        run.events.note(format!("{} is kept for now: {reason}", candidate.id.located()));
                        self.staying.push(candidate.live);
                    }
                }
            }
            self.delete(index, store, going);
        }
    }

    fn note_leftovers(&self, index: usize, ids: BTreeSet<&ObjectId>) {
        if !ids.is_empty() {
            let (step, objects) = (self.run.steps[index].name(), count(ids.len(), "object"));
            let lines = indented(&ids.into_iter().map(ObjectId::located).collect::<Vec<_>>().join("\n"));
            self.run.events.note(format!("{step}: {objects} left the source; --prune deletes:\n{lines}"));
        }
    }

    /// For each object of `wave`, what its delete involves, or why it has to wait.
    fn verdicts(&self, wave: &[PruneCandidate], later: &[&PruneCandidate]) -> Vec<Result<Cascade, String>> {
        if let Some(stuck) = &self.stuck {
            return vec![Err(format!("{} has to go first", stuck.kubectl_name())); wave.len()];
        }
        let ids: Vec<_> = wave.iter().map(|candidate| &candidate.id).collect();
        let going = wave.iter().chain(later.iter().copied()).map(|candidate| &candidate.live);
        let users = users::Users::find(
            self.run,
            self.client,
            &ids,
            &going.collect::<Vec<_>>(),
            &self.pruned,
            &self.staying,
        );
        let neighbours = cascade::neighbours(self.run, self.client, &ids);
        let verdict = |candidate: &PruneCandidate| {
            if let Some(user) = users
                .of(&candidate.id)
                .map_err(|error| format!("cannot tell whether it is in use: {error}"))?
            {
                return Err(format!("it is still in use by {}", user.kubectl_name()));
            }
            let neighbours =
                neighbours.as_ref().map_err(|error| format!("cannot tell what would go with it: {error}"))?;
            match delete::cascade(&candidate.live, candidate.is_adopted, neighbours) {
                Cascade { loss: Some(loss), .. } => Err(loss.to_string()),
                cascade => Ok(cascade),
            }
        };
        wave.iter().map(verdict).collect()
    }

    fn delete(&mut self, index: usize, store: &mut InventoryStore, wave: Vec<(PruneCandidate, Cascade)>) {
        let Self { run, client, .. } = *self;
        let is_preview = run.options.intent.is_preview();
        let results = pool::map(MAX_REQUESTS, &wave, |(candidate, cascade)| {
            cascade::detach(run, client, &candidate.id, cascade)?;
            let params = DeleteParams {
                uid: Some(candidate.live.uid()),
                dry_run: is_preview,
                ..DeleteParams::default()
            };
            client.backoff().retry(|| client.delete((&candidate.id, &candidate.resource), &params))
        });
        let deleted = wave.iter().zip(&results).filter(|(_, result)| result.is_ok() && !is_preview);
        let deleted: Vec<_> =
            deleted.map(|((candidate, _), _)| (&candidate.id, &candidate.resource)).collect();
        let stuck = watch::await_gone(client, &deleted);
        self.stuck = self.stuck.take().or(stuck.keys().min().cloned());
        for ((PruneCandidate { id, resource, live, .. }, _), result) in wave.into_iter().zip(results) {
            match stuck.get(&id).cloned().map_or(result, Err) {
                Err(error) if error.has(&Detail::UidMismatch) => {
                    store.keep_and_forget(run.events, &id, "someone else has just created it");
                }
                Err(error) if error.cause != Cause::NotFound => {
                    self.fail(index, &id, &resource.api_version, &error);
                    self.staying.push(live);
                }
                _ => {
                    self.report(index, &id, &live);
                    self.pruned.push(live);
                    store.entries.remove(&id);
                }
            }
        }
    }

    fn report(&self, index: usize, id: &ObjectId, live: &Value) {
        let mut report =
            ObjectReport::new(id, live.api_version(), managed_fields::live_mode(live), ObjectAction::Pruned);
        match self.run.options.intent {
            Intent::Diff => _ = self.run.events.attach_diff(&mut report, live.clone(), Value::Null),
            intent => report.line = lines::for_action(id, report.mode, report.action, intent.is_preview()),
        }
        self.run.events.emit(index, Event::Object(report));
    }

    /// The entry stays, so the next run tries again.
    fn fail(&mut self, index: usize, id: &ObjectId, api_version: &str, error: &ApiError) {
        let step = self.run.steps[index].name();
        if !self.run.options.prune {
            return self.run.events.note(format!(
                "{step}: {} left the source and awaits --prune, but cannot be read: {error}",
                id.located()
            ));
        }
        let error = format!("{step}: cannot prune {}: {error}", id.located());
        let report = ObjectReport::new(id, api_version, Mode::Apply, ObjectAction::Failed);
        self.run.events.emit(index, Event::Object(ObjectReport { error: Some(error.clone()), ..report }));
        self.errors.push(error);
    }
}
