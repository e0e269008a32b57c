//! Deletes the objects of one step at a time, in waves, and keeps those that have to stay.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::candidates::{self, PruneCandidate};
use super::contents;
use super::users::Users;
use crate::model::error::{ApiError, Cause, Detail};
use crate::model::event::Event;
use crate::model::format::text::{count, indented};
use crate::model::inventory::InventoryName;
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::DeleteParams;
use crate::model::mode::Mode;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::model::status::Problem;
use crate::plan::delete::{self, Cascade};
use crate::plan::drift::managed_fields;
use crate::plan::prune::removal::Removal;
use crate::plan::prune::{containers, filters};
use crate::run::cluster::client::Client;
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::cluster::watch;
use crate::run::context::RunContext;
use crate::run::inventory::others::OtherInventories;
use crate::run::inventory::store::InventoryStore;
use crate::run::{cascade, pool};
use crate::tool::kubectl::lines;

pub struct Pruner<'a> {
    run: &'a RunContext<'a>,
    client: &'a Client<'a>,
    removal: Removal,
    /// What has been pruned. Its pods no longer count as users.
    pruned: Vec<Value>,
    /// What should have been pruned and is still there, with all that it needs.
    staying: Vec<Value>,
    pub errors: Vec<String>,
    /// An object that is still being deleted, and may need what would be pruned after it.
    stuck: Option<ObjectId>,
}

impl<'a> Pruner<'a> {
    pub fn new(run: &'a RunContext<'a>, client: &'a Client<'a>) -> Self {
        let removal = Removal::of(run.command);
        Self {
            run,
            client,
            removal,
            pruned: Vec::new(),
            staying: Vec::new(),
            errors: Vec::new(),
            stuck: None,
        }
    }

    pub fn save(&mut self, store: &mut InventoryStore) {
        if let Some(writer) = &self.run.writer
            && let Err(error) = store.save(writer, self.client)
        {
            self.errors.push(format!("{error:#}"));
        }
    }

    pub fn step(
        &mut self,
        index: usize,
        store: &mut InventoryStore,
        left: &[ObjectId],
        rendered: &HashSet<&ObjectId>,
    ) {
        let Self { run, client, .. } = *self;
        let (candidates, unread) = candidates::find(run, client, store, left, rendered);
        for (id, error) in &unread {
            self.fail(index, id, "", error);
        }
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for candidate in candidates {
            match self.removal.reason_to_keep(&candidate.live, candidate.is_adopted) {
                Some(reason) if self.removal != Removal::None => {
                    store.keep_and_forget(run.events, &candidate.id, &reason);
                    self.staying.push(candidate.live);
                }
                Some(_) => {}
                None => waves.entry(filters::rank(&candidate.id)).or_default().push(candidate),
            }
        }
        if self.removal == Removal::None {
            return self
                .note_leftovers(index, waves.values().flatten().map(|candidate| &candidate.id).collect());
        }
        run.events.progress(run.steps[index].name(), Some("deleting"));
        while let Some((_, wave)) = waves.pop_first() {
            let later: Vec<_> = waves.values().flatten().collect();
            let mut going = Vec::new();
            for (verdict, candidate) in self.verdicts(&wave, &later, &store.name).into_iter().zip(wave) {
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
        run.events.progress(run.steps[index].name(), None);
    }

    fn note_leftovers(&self, index: usize, ids: BTreeSet<&ObjectId>) {
        if self.run.command.is_status() {
            let reason = "it has left the source; --prune deletes it once nothing needs it";
            for id in ids {
                self.run.events.add_finding(index, id, Problem::LeftOver, reason);
            }
        } else if !ids.is_empty() {
            let (step, objects) = (self.run.steps[index].name(), count(ids.len(), "object"));
            let lines = indented(&ids.into_iter().map(ObjectId::located).collect::<Vec<_>>().join("\n"));
            self.run.events.note(format!("{step}: {objects} left the source; --prune deletes:\n{lines}"));
        }
    }

    /// For each object of `wave`, what its delete involves, or why it has to wait.
    fn verdicts(
        &self,
        wave: &[PruneCandidate],
        later: &[&PruneCandidate],
        own: &InventoryName,
    ) -> Vec<Result<Cascade, String>> {
        if let Some(stuck) = &self.stuck {
            return vec![Err(format!("{} has to go first", stuck.kubectl_name())); wave.len()];
        }
        let ids: Vec<_> = wave.iter().map(|candidate| &candidate.id).collect();
        let going: Vec<_> =
            wave.iter().chain(later.iter().copied()).map(|candidate| &candidate.live).collect();
        let users = Users::find(self.run, self.client, &ids, &going, &self.pruned, &self.staying);
        let neighbours = cascade::neighbours(self.run, self.client, &ids);
        let verdict = |candidate: &PruneCandidate| {
            self.refuse_full_container(candidate, own)?;
            let user = users.of(&candidate.id);
            if let Some(user) = user.map_err(|error| format!("cannot tell whether it is in use: {error}"))? {
                return Err(format!("it is still in use by {}", user.kubectl_name()));
            }
            let neighbours =
                neighbours.as_ref().map_err(|error| format!("cannot tell what would go with it: {error}"))?;
            let cascade = delete::cascade(&candidate.live, candidate.is_adopted, neighbours);
            cascade.loss.as_ref().and_then(|loss| self.removal.objection(loss)).map_or(Ok(cascade), Err)
        };
        wave.iter().map(verdict).collect()
    }

    /// A Namespace or a CRD stays for as long as anything in it has to.
    fn refuse_full_container(&self, candidate: &PruneCandidate, own: &InventoryName) -> Result<(), String> {
        if !matches!(candidate.id.group_kind(), kinds::NAMESPACE | kinds::CRD) {
            return Ok(());
        }
        let Self { run, client, .. } = *self;
        let unknown = |error| format!("cannot tell what is in it: {error}");
        let others = OtherInventories::load(client, run.command, own, run.steps).map_err(unknown)?;
        let planned = run.planned.lock();
        let placed = planned.values().flatten().map(|object| kinds::placed(&object.id, client.namespace()));
        let is_inside = |id: &ObjectId| containers::contains(&candidate.live, id);
        let mut staying = placed.chain(self.staying.iter().map(ObjectId::of)).find(is_inside);
        drop(planned);
        // Looking for marks costs a list of every kind.
        if staying.is_none() {
            let marked = contents::marked(run, client, &candidate.live).map_err(unknown)?;
            staying = marked.into_iter().chain(others.ids().cloned()).find(is_inside);
        }
        staying.map_or(Ok(()), |id| Err(format!("{} has to stay", id.located())))
    }

    fn delete(&mut self, index: usize, store: &mut InventoryStore, wave: Vec<(PruneCandidate, Cascade)>) {
        let Self { run, client, .. } = *self;
        let is_preview = run.command.is_preview();
        // A Lease that goes with its Namespace would pass for one that was taken.
        let goes = |name: &InventoryName| {
            wave.iter().any(|(candidate, _)| containers::contains(&candidate.live, &name.id()))
        };
        if let Some(writer) = &run.writer {
            writer.release(client, goes);
        }
        let writes = run.write_client(client);
        let results = pool::map(MAX_REQUESTS, &wave, |(candidate, cascade)| {
            cascade::detach(run, writes, &candidate.id, cascade)?;
            let params = DeleteParams { uid: Some(candidate.live.uid()), ..DeleteParams::default() };
            client.backoff().retry(|| writes.delete((&candidate.id, &candidate.resource), &params))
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
        let (command, action) = (self.run.command, self.removal.action());
        let mut report = ObjectReport::new(id, live.api_version(), managed_fields::live_mode(live), action);
        report.line = lines::for_action(id, report.mode, action, command.is_preview());
        if command.is_diff() {
            self.run.events.attach_diff(&mut report, live.clone(), Value::Null);
            // It has been shown beside its successor.
            if self.run.predecessors.lock().contains(id) {
                report.sides = None;
            }
        }
        self.run.events.emit(index, Event::Object(report));
    }

    /// The entry stays, so the next run tries again.
    fn fail(&mut self, index: usize, id: &ObjectId, api_version: &str, error: &ApiError) {
        let step = self.run.steps[index].name();
        if self.removal == Removal::None {
            return self.run.events.note(format!(
                "{step}: {} left the source and awaits --prune, but cannot be read: {error}",
                id.located()
            ));
        }
        let error = format!("{step}: cannot {} {}: {error}", self.removal.word(), id.located());
        let report = ObjectReport::new(id, api_version, Mode::Apply, ObjectAction::Failed);
        self.run.events.emit(index, Event::Object(ObjectReport { error: Some(error.clone()), ..report }));
        self.errors.push(error);
    }
}
