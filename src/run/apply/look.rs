//! Finding out what the cluster holds for a step's objects.

use std::collections::HashSet;

use anyhow::Result;

use super::item::Item;
use super::{Apply, Writer};
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::options::Intent;
use crate::plan::apply::change;
use crate::plan::apply::groups::Stage;
use crate::run::RunContext;
use crate::run::backoff::Backoff;
use crate::run::cluster::discovery::gvk_of;
use crate::run::step::StepContext;
use crate::tool::kubectl::PinnedKubectl;

/// Gives each object its resource and its namespace.
fn place(run: &RunContext, cluster: &PinnedKubectl, items: &mut [&mut Item]) {
    let types = || items.iter().map(|item| gvk_of(&item.object)).collect();
    let mut backoff = run.backoff();
    let resources = loop {
        let resources = run.discovery.resolve(cluster, types(), run.options.jobs);
        let is_cut_off = resources
            .values()
            .any(|found| found.as_ref().is_err_and(|error| error.cause == Cause::Connection));
        if !is_cut_off || !backoff.again().unwrap_or(false) {
            break resources;
        }
    };
    for item in items {
        let of = gvk_of(&item.object);
        item.resource =
            resources[&of].clone().inspect_err(|error| item.live = Live::Unserved(error.clone())).ok();
        let namespaced =
            item.resource.as_ref().map(|resource| resource.namespaced).or(run.discovery.expected(&of));
        item.object.set_namespace(namespaced.unwrap_or(true), &cluster.context.namespace);
    }
}

pub fn refresh(run: &RunContext, cluster: &PinnedKubectl, items: &mut [&mut Item]) {
    place(run, cluster, items);
    let found = run.read(cluster, &items.iter().filter_map(|item| item.wanted()).collect::<Vec<_>>());
    for (item, live) in items.iter_mut().filter(|item| item.resource.is_some()).zip(found) {
        item.live = live;
    }
}

impl Apply<'_> {
    pub fn place(&mut self, cluster: &PinnedKubectl) {
        place(self.ctx.run, cluster, &mut Vec::from_iter(&mut self.items));
    }

    /// Reads the live objects, and refuses the step for what is wrong already.
    pub fn look(&mut self, cluster: &PinnedKubectl) -> Result<()> {
        let StepContext { run, .. } = self.ctx;
        self.ctx.progress(format!("reading {} objects", self.items.len()));
        refresh(run, cluster, &mut Vec::from_iter(&mut self.items));
        self.outwait_deletions(cluster);
        let inventories: Vec<_> =
            run.steps.iter().filter_map(|step| Some(step.inventory.as_ref()?.id())).collect();
        let mut seen = HashSet::new();
        for item in &mut self.items {
            let id = &item.object.id;
            let error = match &item.live {
                _ if !seen.insert(id.clone()) => {
                    ApiError::other("it is rendered twice, once with its namespace and once without")
                }
                _ if inventories.contains(id) => {
                    ApiError::other("an inventory of the plan has the same name; rename one of them")
                }
                Live::Unserved(error)
                    if error.cause == Cause::UnknownKind && kinds::is_built_in_group(&id.group) =>
                {
                    error.clone()
                }
                // A blind write would skip the corrections and the promises of its mode.
                Live::Unknown(error) if error.is_transient() => error.clone(),
                Live::Unknown(error) if run.options.intent == Intent::Diff => error.clone(),
                _ => continue,
            };
            item.fail(error);
        }
        run.cancel.check()?;
        if run.options.intent.is_preview() { Ok(()) } else { self.blame(self.stop_on_failure()) }
    }

    /// An apply to an object that is being deleted reports success, and then the object goes.
    fn outwait_deletions(&mut self, cluster: &PinnedKubectl) {
        let StepContext { run, .. } = self.ctx;
        let going: Vec<_> =
            self.items.iter().filter(|item| item.live.is_being_deleted()).filter_map(Item::wanted).collect();
        let tense = if run.options.intent.is_preview() { "a real run would wait" } else { "waiting" };
        for (id, _) in &going {
            run.events.note(format!("{id} is being deleted; {tense} until it is gone"));
        }
        if going.is_empty() || run.options.intent.is_preview() {
            return;
        }
        self.ctx.progress(format!("waiting until {} is gone", going[0].0));
        let mut stuck = run.await_gone(cluster, &going);
        // A Namespace or a CRD takes other objects with it.
        refresh(run, cluster, &mut Vec::from_iter(&mut self.items));
        for item in &mut self.items {
            stuck.remove(&item.object.id).into_iter().for_each(|error| item.fail(error));
        }
    }

    /// Reads and decides anew for the objects that are still to come.
    pub(super) fn look_again(&mut self, writer: &Writer) {
        let mut open: Vec<_> = self.items.iter_mut().filter(|item| item.is_open()).collect();
        refresh(self.ctx.run, writer.cluster, &mut open);
        open.into_iter().for_each(|item| writer.decide(item));
    }

    /// Moves the kinds that neither the server nor a CRD of the plan has to the end of the step.
    pub(super) fn postpone_unserved(&mut self) {
        let discovery = &self.ctx.run.discovery;
        let is_foreign =
            |item: &&mut Item| item.resource.is_some() || discovery.expected(&gvk_of(&item.object)).is_none();
        self.items
            .iter_mut()
            .filter(|item| item.is_unserved())
            .filter(is_foreign)
            .for_each(|item| item.stage = Stage::UnservedKinds);
    }

    /// Waits until the server offers the kinds of a tier. Before `UnservedKinds`, that is only for the
    /// kinds of the plan's own CRDs.
    pub(super) fn await_kinds(&mut self, writer: &Writer, stage: Stage) -> Result<()> {
        let StepContext { run, .. } = self.ctx;
        let is_awaited = |item: &Item| match stage {
            Stage::UnservedKinds => item.is_unserved(),
            _ => item.resource.is_none() && run.discovery.expected(&gvk_of(&item.object)).is_some(),
        };
        let mut backoff = Backoff::polling(run.options.timeout, &run.cancel);
        let mut waiting: Vec<_> = self.items.iter_mut().filter(|item| is_awaited(item)).collect();
        while !waiting.is_empty() {
            refresh(run, writer.cluster, &mut waiting);
            waiting.iter_mut().for_each(|item| writer.decide(item));
            waiting.retain(|item| is_awaited(item));
            let Some(Item { live: Live::Unserved(error), object, .. }) = waiting.first().map(|item| &**item)
            else {
                break;
            };
            self.ctx.progress(format!("waiting until {} is served", object.id.kind));
            if stage == Stage::UnservedKinds {
                run.note_retry(&format!("{}: {error}", object.id));
            }
            if !backoff.again()? {
                waiting.drain(..).for_each(fail_if_unserved);
            }
        }
        self.stop_on_failure()
    }
}

pub fn fail_if_unserved(item: &mut Item) {
    if let Live::Unserved(error) = &item.live {
        item.fail(error.clone());
    }
}

impl Writer<'_> {
    pub(super) fn decide(&self, item: &mut Item) {
        let force = self.ctx.run.options.force_apply;
        item.change = change::decide(&item.object, &item.live, &self.autoscaled, force);
    }
}
