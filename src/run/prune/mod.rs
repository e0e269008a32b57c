//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned.

mod candidates;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use self::candidates::PruneCandidate;
use super::cluster::client::Client;
use super::cluster::watch;
use super::context::RunContext;
use super::inventory::store::InventoryStore;
use super::pool;
use crate::model::error::{ApiError, Cause, Detail, MultiError};
use crate::model::event::Event;
use crate::model::format::text::{count, indented};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::DeleteParams;
use crate::model::mode::Mode;
use crate::model::options::Intent;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::plan::drift::managed_fields;
use crate::plan::prune::filters::{self, PlannedWorkload};
use crate::plan::references;
use crate::tool::kubectl::lines;

const WORKLOADS: [(&str, &str); 8] = [
    kinds::POD,
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    kinds::DEPLOYMENT,
    kinds::STATEFUL_SET,
    kinds::DAEMON_SET,
    kinds::JOB,
    ("batch", "CronJob"),
];

struct Pruner<'a> {
    run: &'a RunContext<'a>,
    client: &'a Client<'a>,
    /// The uids of what has been pruned. Their pods no longer count as users.
    going: HashSet<String>,
    errors: Vec<String>,
    /// What the workloads that could not be pruned refer to, and one of those for each.
    still_needed: HashMap<ObjectId, ObjectId>,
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
    let mut pruner = Pruner {
        run,
        client,
        going: HashSet::new(),
        errors: Vec::new(),
        still_needed: HashMap::new(),
        stuck: None,
    };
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
    let rendered_ids = run.rendered_ids.lock();
    let held_by = |index: usize| rendered_ids.get(&run.steps[index].dir).into_iter().flatten();
    let own: HashSet<_> = held_by(index).collect();
    let mut left: BTreeSet<_> = store.entries.keys().filter(|id| !own.contains(id)).cloned().collect();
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
        let (mut candidates, unread) = candidates::find(run, client, store, left);
        unread.iter().for_each(|(id, error)| self.fail(index, id, "", error));
        if !run.options.prune {
            candidates.retain(|candidate| filters::protection(&candidate.id, &candidate.live).is_none());
            let lines: Vec<_> = candidates.iter().map(|candidate| candidate.id.located()).collect();
            if !lines.is_empty() {
                let (step, objects) = (run.steps[index].name(), count(lines.len(), "object"));
                let lines = indented(&lines.join("\n"));
                run.events.note(format!("{step}: {objects} left the source; --prune deletes:\n{lines}"));
            }
            return;
        }
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for candidate in candidates {
            match filters::protection(&candidate.id, &candidate.live) {
                Some(reason) => store.keep_and_forget(run.events, &candidate.id, reason),
                None => waves.entry(filters::rank(&candidate.id)).or_default().push(candidate),
            }
        }
        for wave in waves.into_values() {
            let unused = self.without_those_in_use(wave);
            self.delete(index, store, &unused);
        }
    }

    /// What is left out stays in the inventory, and goes on a later run.
    fn without_those_in_use(&self, mut wave: Vec<PruneCandidate>) -> Vec<PruneCandidate> {
        let mut users = HashMap::new();
        let in_use = |user: &ObjectId| format!("it is still in use by {}", user.kubectl_name());
        let mut reason_to_keep = |id: &ObjectId| match &self.stuck {
            Some(stuck) => Some(format!("{} has to go first", stuck.kubectl_name())),
            None if matches!(id.group_kind(), kinds::CONFIG_MAP | kinds::SECRET) => {
                match users.entry(id.namespace.clone()).or_insert_with(|| self.users(&id.namespace)) {
                    Ok(users) => users.get(id).map(in_use),
                    Err(error) => Some(format!("cannot tell whether it is in use: {error}")),
                }
            }
            None => self.still_needed.get(id).map(in_use),
        };
        wave.retain(|PruneCandidate { id, .. }| {
            let note =
                |reason: &String| self.run.events.note(format!("{} is kept for now: {reason}", id.located()));
            reason_to_keep(id).inspect(note).is_none()
        });
        wave
    }

    fn users(&self, namespace: &str) -> Result<HashMap<ObjectId, ObjectId>, ApiError> {
        let client = self.client;
        let lists = pool::map(WORKLOADS.len(), WORKLOADS, |kind| {
            client.backoff().retry(|| client.list(&kinds::resource(kind), namespace, &[]))
        });
        let mut workloads = lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        let mut going = self.going.clone();
        for PlannedWorkload { workload, is_awaited } in self.run.planned_workloads.lock().iter() {
            let id = ObjectId::of(workload);
            let live = workloads.extract_if(.., |live| ObjectId::of(live) == id);
            // By the time of a real prune, its old pods would have made way.
            going.extend(live.map(|live| live.uid().to_owned()).filter(|_| *is_awaited));
            workloads.push(workload.clone());
        }
        Ok(filters::users(&workloads, &going))
    }

    fn delete(&mut self, index: usize, store: &mut InventoryStore, wave: &[PruneCandidate]) {
        let Self { run, client, .. } = *self;
        let is_preview = run.options.intent.is_preview();
        let results = pool::map(run.options.jobs, wave, |candidate| {
            let params =
                DeleteParams { uid: Some(candidate.uid()), dry_run: is_preview, ..DeleteParams::default() };
            client.backoff().retry(|| client.delete((&candidate.id, &candidate.resource), &params))
        });
        let deleted = wave.iter().zip(&results).filter(|(_, result)| result.is_ok() && !is_preview);
        let deleted: Vec<_> = deleted.map(|(candidate, _)| (&candidate.id, &candidate.resource)).collect();
        let stuck = watch::await_gone(client, &deleted);
        self.stuck = self.stuck.take().or(stuck.keys().min().cloned());
        for (candidate @ PruneCandidate { id, resource, live }, result) in wave.iter().zip(results) {
            match stuck.get(id).cloned().map_or(result, Err) {
                Err(error) if error.has(&Detail::UidMismatch) => {
                    store.keep_and_forget(run.events, id, "someone else has just created it");
                }
                Err(error) if error.cause != Cause::NotFound => {
                    self.fail(index, id, &resource.api_version, &error);
                    let used = references::of(live, &id.namespace);
                    self.still_needed.extend(used.into_iter().map(|used| (used, id.clone())));
                }
                _ => {
                    self.report(index, id, live);
                    self.going.insert(candidate.uid().into());
                    store.entries.remove(id);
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
