//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::candidates::{self, Leftover};
use crate::model::error::{Cause, Fault};
use crate::model::event::Event;
use crate::model::format::text::{count, indented};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::mode::Mode;
use crate::model::options::Intent;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::plan::drift::managed_fields;
use crate::plan::prune::filters;
use crate::plan::references;
use crate::run::events::Several;
use crate::run::inventory::Planned;
use crate::run::inventory::store::Book;
use crate::run::{Run, pool};
use crate::tool::kubectl::Cluster;

const WORKLOADS: &str = "pods,replicationcontrollers,replicasets.apps,deployments.apps,statefulsets.apps,daemonsets.apps,jobs.batch,cronjobs.batch";

struct Sweep<'a> {
    run: &'a Run<'a>,
    cluster: &'a Cluster,
    /// The uids of what has been pruned. Their pods no longer count as users.
    going: HashSet<String>,
    errors: Vec<String>,
    /// What the workloads that could not be pruned refer to, and one of those for each.
    still_needed: HashMap<ObjectId, ObjectId>,
    /// An object that is still being deleted, and may need what would be pruned after it.
    stuck: Option<ObjectId>,
}

pub fn finish(run: &Run, succeeded: &[bool]) -> Result<()> {
    if run.options.prune && run.options.intent == Intent::ClientDryRun {
        run.out.note("what would be pruned depends on the cluster; use --dry-run=server");
    }
    let Some(cluster) = run.link.pinned() else { return Ok(()) };
    if run.options.selector.is_some() {
        if run.options.prune {
            run.out.note("nothing is pruned in a run with -l");
        }
        return Ok(());
    }
    let is_whole = !run.out.has_failed() && run.selected_steps().all(|(index, _)| succeeded[index]);
    let mut sweep = Sweep {
        run,
        cluster,
        going: HashSet::new(),
        errors: Vec::new(),
        still_needed: HashMap::new(),
        stuck: None,
    };
    for index in (0..run.steps.len()).rev().filter(|index| succeeded[*index]) {
        let Some(mut book) = run.ledger.book(index).map(Mutex::lock) else { continue };
        let left = hand_over(run, index, succeeded, &mut book);
        if is_whole && !left.is_empty() {
            run.out.progress(run.steps[index].name(), Some("pruning"));
            sweep.step(index, &mut book, &left);
            run.out.progress(run.steps[index].name(), None);
        }
        if run.options.intent == Intent::Apply
            && let Err(error) = book.save(run, cluster)
        {
            sweep.errors.push(format!("{error:#}"));
        }
    }
    Several(sweep.errors).into_result()
}

/// Drops the entries that another step now holds, and gives those that none does.
fn hand_over(run: &Run, index: usize, succeeded: &[bool], book: &mut Book) -> Vec<ObjectId> {
    let holdings = run.holdings.lock();
    let held_by = |index: usize| holdings.get(&run.steps[index].dir).into_iter().flatten();
    let own: HashSet<_> = held_by(index).collect();
    let mut left: BTreeSet<_> = book.entries.keys().filter(|id| !own.contains(id)).cloned().collect();
    for id in
        (0..run.steps.len()).filter(|other| succeeded[*other] || !run.selected[*other]).flat_map(held_by)
    {
        if left.remove(id) {
            book.entries.remove(id);
        }
    }
    left.into_iter().collect()
}

impl Sweep<'_> {
    fn step(&mut self, index: usize, book: &mut Book, left: &[ObjectId]) {
        let Self { run, cluster, .. } = *self;
        let (mut leftovers, unread) = candidates::find(run, cluster, book, left);
        unread.iter().for_each(|(id, fault)| self.fail(index, id, "", fault));
        if !run.options.prune {
            leftovers.retain(|leftover| filters::protection(&leftover.id, &leftover.live).is_none());
            let lines: Vec<_> = leftovers.iter().map(|leftover| leftover.id.located()).collect();
            if !lines.is_empty() {
                let (step, objects) = (run.steps[index].name(), count(lines.len(), "object"));
                let lines = indented(&lines.join("\n"));
                run.out.note(format!("{step}: {objects} left the source; --prune deletes:\n{lines}"));
            }
            return;
        }
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for leftover in leftovers {
            match filters::protection(&leftover.id, &leftover.live) {
                Some(reason) => book.give_up(run, &leftover.id, reason),
                None => waves.entry(filters::rank(&leftover.id)).or_default().push(leftover),
            }
        }
        for wave in waves.into_values() {
            let unused = self.without_those_in_use(wave);
            self.delete(index, book, &unused);
        }
    }

    /// What is left out stays in the inventory, and goes on a later run.
    fn without_those_in_use(&self, mut wave: Vec<Leftover>) -> Vec<Leftover> {
        let mut users = HashMap::new();
        let in_use = |user: &ObjectId| format!("it is still in use by {}", user.kubectl_name());
        let mut reason_to_keep = |id: &ObjectId| match &self.stuck {
            Some(stuck) => Some(format!("{} has to go first", stuck.kubectl_name())),
            None if matches!(id.group_kind(), kinds::CONFIG_MAP | kinds::SECRET) => {
                match users.entry(id.namespace.clone()).or_insert_with(|| self.users(&id.namespace)) {
                    Ok(users) => users.get(id).map(in_use),
                    Err(fault) => Some(format!("cannot tell whether it is in use: {fault}")),
                }
            }
            None => self.still_needed.get(id).map(in_use),
        };
        wave.retain(|Leftover { id, .. }| {
            let note =
                |reason: &String| self.run.out.note(format!("{} is kept for now: {reason}", id.located()));
            reason_to_keep(id).inspect(note).is_none()
        });
        wave
    }

    fn users(&self, namespace: &str) -> Result<HashMap<ObjectId, ObjectId>, Fault> {
        let mut workloads = self.run.backoff().retry(|| self.cluster.get(WORKLOADS, namespace, &[]))?;
        let mut going = self.going.clone();
        for Planned { workload, is_awaited } in self.run.ledger.planned.lock().iter() {
            let id = ObjectId::of(workload);
            let live = workloads.extract_if(.., |live| ObjectId::of(live) == id);
            // By the time of a real prune, its old pods would have made way.
            going.extend(live.map(|live| live.text("/metadata/uid").to_owned()).filter(|_| *is_awaited));
            workloads.push(workload.clone());
        }
        Ok(filters::users(&workloads, &going))
    }

    fn delete(&mut self, index: usize, book: &mut Book, wave: &[Leftover]) {
        let Self { run, cluster, .. } = *self;
        let is_preview = run.options.intent.is_preview();
        let results = pool::map(run.options.jobs, wave, |leftover| {
            let (path, uid) = (leftover.resource.path(&leftover.id), json!({"uid": leftover.uid()}));
            run.backoff().retry(|| cluster.delete_raw(&path, uid.clone(), false, is_preview))
        });
        let deleted = wave.iter().zip(&results).filter(|(_, result)| result.is_ok() && !is_preview);
        let deleted: Vec<_> = deleted.map(|(leftover, _)| (&leftover.id, &leftover.resource)).collect();
        let stuck = run.await_gone(cluster, &deleted);
        self.stuck = self.stuck.take().or(stuck.keys().min().cloned());
        for (leftover @ Leftover { id, resource, live }, result) in wave.iter().zip(results) {
            match stuck.get(id).cloned().map_or(result, Err) {
                Err(fault) if fault.cause == Cause::Conflict && fault.text.contains("UID") => {
                    book.give_up(run, id, "someone else has just created it");
                }
                Err(fault) if fault.cause != Cause::NotFound => {
                    self.fail(index, id, &resource.api_version, &fault);
                    let used = references::references(live, &id.namespace);
                    self.still_needed.extend(used.into_iter().map(|used| (used, id.clone())));
                }
                _ => {
                    self.report(index, id, live);
                    self.going.insert(leftover.uid().into());
                    book.entries.remove(id);
                }
            }
        }
    }

    fn report(&self, index: usize, id: &ObjectId, live: &Value) {
        let mut report = ObjectReport::new(
            id,
            live.text("/apiVersion"),
            managed_fields::live_mode(live),
            ObjectAction::Pruned,
        );
        match self.run.options.intent {
            Intent::Diff => _ = self.run.out.attach_diff(&mut report, live.clone(), Value::Null),
            Intent::Apply => report.line = Some(format!("{} pruned", id.kubectl_name())),
            _ => report.line = Some(format!("{} pruned (server dry run)", id.kubectl_name())),
        }
        self.run.out.emit(index, Event::Object(report));
    }

    /// The entry stays, so the next run tries again.
    fn fail(&mut self, index: usize, id: &ObjectId, api_version: &str, fault: &Fault) {
        let step = self.run.steps[index].name();
        if !self.run.options.prune {
            return self.run.out.note(format!(
                "{step}: {} left the source and awaits --prune, but cannot be read: {fault}",
                id.located()
            ));
        }
        let error = format!("{step}: cannot prune {}: {fault}", id.located());
        let report = ObjectReport::new(id, api_version, Mode::Apply, ObjectAction::Failed);
        self.run.out.emit(index, Event::Object(ObjectReport { error: Some(error.clone()), ..report }));
        self.errors.push(error);
    }
}
