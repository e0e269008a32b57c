//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::book::Book;
use crate::model::event::Event;
use crate::model::fault::{Cause, Fault};
use crate::model::json::Json;
use crate::model::kinds::{self, Resource};
use crate::model::live::Live;
use crate::model::mode::Mode;
use crate::model::object::ObjectId;
use crate::model::options::Intent;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::model::text::{count, indented};
use crate::plan::{owners, prune};
use crate::run::emitter::Several;
use crate::run::{Run, pool};
use crate::tool::kubectl::Cluster;

const WORKLOADS: &str = "pods,replicationcontrollers,replicasets.apps,deployments.apps,statefulsets.apps,daemonsets.apps,jobs.batch,cronjobs.batch";

/// An object of ours that has left the source.
struct Leftover {
    id: ObjectId,
    resource: Resource,
    live: Value,
}

struct Sweep<'a> {
    run: &'a Run<'a>,
    cluster: &'a Cluster,
    /// The uids of what has been pruned. Their pods no longer count as users.
    going: HashSet<String>,
    errors: Vec<String>,
    /// Something is still being deleted, and may need what would be pruned after it.
    is_stuck: bool,
}

pub fn finish(run: &Run, succeeded: &[bool]) -> Result<()> {
    let Some(cluster) = run.link.pinned() else { return Ok(()) };
    if run.options.selector.is_some() {
        if run.options.prune {
            run.out.note("nothing is pruned in a run with -l");
        }
        return Ok(());
    }
    let is_whole = !run.out.has_failed() && run.selected_steps().all(|(index, _)| succeeded[index]);
    let holdings = run.holdings.lock().clone();
    let held_by = |index: usize| holdings.get(&run.steps[index].dir).into_iter().flatten();
    let settled = (0..run.steps.len()).filter(|index| succeeded[*index] || !run.selected[*index]);
    let wanted: HashSet<_> = settled.flat_map(held_by).collect();
    let mut sweep = Sweep { run, cluster, going: HashSet::new(), errors: Vec::new(), is_stuck: false };
    for index in (0..run.steps.len()).rev().filter(|index| succeeded[*index]) {
        let Some(mut book) = run.ledger.book(index).map(Mutex::lock) else { continue };
        let own: HashSet<_> = held_by(index).collect();
        // Even after a failure, so that a later run of this step alone does not prune what moved.
        book.entries.retain(|id, _| own.contains(id) || !wanted.contains(id));
        let left: Vec<_> = book.entries.keys().filter(|id| !own.contains(id)).cloned().collect();
        if is_whole && !left.is_empty() {
            run.out.progress(run.steps[index].name(), Some("pruning"));
            sweep.step(index, &mut book, left);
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

impl Sweep<'_> {
    fn step(&mut self, index: usize, book: &mut Book, left: Vec<ObjectId>) {
        let Self { run, .. } = *self;
        let mut leftovers = self.find(index, book, left);
        if !run.options.prune {
            leftovers.retain(|leftover| prune::protection(&leftover.id, &leftover.live).is_none());
            let lines: Vec<_> = leftovers.iter().map(|leftover| located(&leftover.id)).collect();
            if !lines.is_empty() {
                let (step, objects) = (run.steps[index].name(), count(lines.len(), "object"));
                run.out.note(format!(
                    "{step}: {objects} left the source; --prune deletes:\n{}",
                    indented(&lines.join("\n"))
                ));
            }
            return;
        }
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for leftover in leftovers {
            match prune::protection(&leftover.id, &leftover.live) {
                Some(reason) => {
                    run.out.note(format!("{} is kept: {reason}", located(&leftover.id)));
                    book.entries.remove(&leftover.id);
                }
                None => waves.entry(prune::rank(&leftover.id)).or_default().push(leftover),
            }
        }
        for wave in waves.into_values() {
            if !self.is_stuck {
                let unused = self.without_those_in_use(wave);
                self.delete(index, book, &unused);
            }
        }
    }

    /// Reads the objects, and forgets those that are gone or that are someone else's by now.
    fn find(&mut self, index: usize, book: &mut Book, left: Vec<ObjectId>) -> Vec<Leftover> {
        let Self { run, cluster, .. } = *self;
        let mut resources = HashMap::new();
        let mut wanted = Vec::new();
        for id in &left {
            let resolve = || run.backoff().retry(|| run.catalog.any_version(cluster, id));
            let resolve = || if run.options.prune { resolve() } else { run.catalog.any_version(cluster, id) };
            match resources.entry(id.group_kind()).or_insert_with(resolve).clone() {
                Ok(Some(resource)) => wanted.push((id, resource)),
                Ok(None) => _ = book.entries.remove(id),
                Err(fault) => self.fail(index, id, "", &fault),
            }
        }
        let found =
            run.read(cluster, &wanted.iter().map(|(id, resource)| (*id, resource)).collect::<Vec<_>>());
        let mut leftovers = Vec::new();
        for ((id, resource), live) in wanted.into_iter().zip(found) {
            match live {
                Live::Present(stored) if prune::is_ours(&book.entries[id], &stored.value()) => {
                    leftovers.push(Leftover { id: id.clone(), resource, live: stored.value() });
                }
                Live::Present(_) => {
                    run.out.note(format!(
                        "{} is kept: someone else has created it since it was applied",
                        located(id)
                    ));
                    book.entries.remove(id);
                }
                Live::Missing => _ = book.entries.remove(id),
                Live::Unserved(fault) | Live::Unknown(fault) => {
                    self.fail(index, id, &resource.api_version, &fault)
                }
            }
        }
        leftovers
    }

    /// What is left out stays in the inventory, and goes on a later run.
    fn without_those_in_use(&self, mut wave: Vec<Leftover>) -> Vec<Leftover> {
        let mut users = HashMap::new();
        wave.retain(|Leftover { id, .. }| {
            if !matches!(id.group_kind(), kinds::CONFIG_MAP | kinds::SECRET) {
                return true;
            }
            let reason = match users.entry(id.namespace.clone()).or_insert_with(|| self.users(&id.namespace))
            {
                Ok(users) => {
                    users.get(id).map(|user| format!("it is still in use by {}", user.kubectl_name()))
                }
                Err(fault) => Some(format!("cannot tell whether it is in use: {fault}")),
            };
            reason
                .inspect(|reason| self.run.out.note(format!("{} is kept for now: {reason}", located(id))))
                .is_none()
        });
        wave
    }

    fn users(&self, namespace: &str) -> Result<HashMap<ObjectId, ObjectId>, Fault> {
        let mut workloads = self.run.backoff().retry(|| self.cluster.get(WORKLOADS, namespace, &[]))?;
        let previewed = self.run.ledger.previewed_workloads.lock();
        let rewritten: HashSet<_> = previewed.iter().map(ObjectId::of).collect();
        workloads.retain(|workload| !rewritten.contains(&ObjectId::of(workload)));
        workloads.extend(previewed.iter().cloned());
        Ok(prune::users(&workloads, &self.going))
    }

    fn delete(&mut self, index: usize, book: &mut Book, wave: &[Leftover]) {
        let Self { run, cluster, .. } = *self;
        let is_preview = run.options.intent.is_preview();
        let results = pool::map(run.options.jobs, wave, |Leftover { id, resource, live }| {
            let uid = json!({"uid": live.text("/metadata/uid")});
            run.backoff().retry(|| cluster.delete_raw(&resource.path(id), uid.clone(), false, is_preview))
        });
        let deleted = wave.iter().zip(&results).filter(|(_, result)| result.is_ok() && !is_preview);
        let stuck = run.await_gone(
            cluster,
            &deleted.map(|(leftover, _)| (&leftover.id, &leftover.resource)).collect::<Vec<_>>(),
        );
        self.is_stuck |= !stuck.is_empty();
        for (Leftover { id, resource, live }, result) in wave.iter().zip(results) {
            match stuck.get(id).cloned().map_or(result, Err) {
                Err(fault) if fault.cause == Cause::Conflict && fault.text.contains("UID") => {
                    run.out.note(format!("{} is kept: someone else has just created it", located(id)));
                }
                Err(fault) if fault.cause != Cause::NotFound => {
                    self.fail(index, id, &resource.api_version, &fault);
                    continue;
                }
                _ => self.report(index, id, live),
            }
            self.going.insert(live.text("/metadata/uid").into());
            book.entries.remove(id);
        }
    }

    fn report(&self, index: usize, id: &ObjectId, live: &Value) {
        let mut report =
            ObjectReport::new(id, live.text("/apiVersion"), owners::live_mode(live), ObjectAction::Pruned);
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
                located(id)
            ));
        }
        let error = format!("{step}: cannot prune {}: {fault}", located(id));
        let report = ObjectReport::new(id, api_version, Mode::Apply, ObjectAction::Failed);
        self.run.out.emit(index, Event::Object(ObjectReport { error: Some(error.clone()), ..report }));
        self.errors.push(error);
    }
}

fn located(id: &ObjectId) -> String {
    match id.namespace.as_str() {
        "" => id.kubectl_name(),
        namespace => format!("{} in {namespace}", id.kubectl_name()),
    }
}
