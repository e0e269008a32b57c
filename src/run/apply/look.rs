//! Finding out what the cluster holds for a step's objects.

use std::collections::HashSet;

use anyhow::Result;

use super::item::Item;
use super::{Apply, Writer};
use crate::model::error::{Cause, Fault};
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::options::Intent;
use crate::plan::apply::change;
use crate::plan::apply::groups::Tier;
use crate::run::Run;
use crate::run::backoff::Backoff;
use crate::run::cluster::discovery::type_of;
use crate::run::step::Turn;
use crate::tool::kubectl::Cluster;

/// Gives each object its resource and its namespace.
fn place(run: &Run, cluster: &Cluster, items: &mut [&mut Item]) {
    let types = || items.iter().map(|item| type_of(&item.object)).collect();
    let mut backoff = run.backoff();
    let resources = loop {
        let resources = run.catalog.resolve(cluster, types(), run.options.jobs);
        let is_cut_off = resources
            .values()
            .any(|found| found.as_ref().is_err_and(|fault| fault.cause == Cause::Connection));
        if !is_cut_off || !backoff.again().unwrap_or(false) {
            break resources;
        }
    };
    for item in items {
        let of = type_of(&item.object);
        item.resource =
            resources[&of].clone().inspect_err(|fault| item.live = Live::Unserved(fault.clone())).ok();
        let namespaced =
            item.resource.as_ref().map(|resource| resource.namespaced).or(run.catalog.expected(&of));
        item.object.place(namespaced.unwrap_or(true), &cluster.context.namespace);
    }
}

pub fn refresh(run: &Run, cluster: &Cluster, items: &mut [&mut Item]) {
    place(run, cluster, items);
    let found = run.read(cluster, &items.iter().filter_map(|item| item.wanted()).collect::<Vec<_>>());
    for (item, live) in items.iter_mut().filter(|item| item.resource.is_some()).zip(found) {
        item.live = live;
    }
}

impl Apply<'_> {
    pub fn place(&mut self, cluster: &Cluster) {
        place(self.turn.run, cluster, &mut Vec::from_iter(&mut self.items));
    }

    /// Reads the live objects, and refuses the step for what is wrong already.
    pub fn look(&mut self, cluster: &Cluster) -> Result<()> {
        let Turn { run, .. } = self.turn;
        self.turn.progress(format!("reading {} objects", self.items.len()));
        refresh(run, cluster, &mut Vec::from_iter(&mut self.items));
        self.outwait_deletions(cluster);
        let inventories: Vec<_> =
            run.steps.iter().filter_map(|step| Some(step.inventory.as_ref()?.id())).collect();
        let mut seen = HashSet::new();
        for item in &mut self.items {
            let id = &item.object.id;
            let fault = match &item.live {
                _ if !seen.insert(id.clone()) => {
                    Fault::other("it is rendered twice, once with its namespace and once without")
                }
                _ if inventories.contains(id) => {
                    Fault::other("an inventory of the plan has the same name; rename one of them")
                }
                Live::Unserved(fault)
                    if fault.cause == Cause::UnknownKind && kinds::is_built_in_group(&id.group) =>
                {
                    fault.clone()
                }
                // A blind write would skip the corrections and the promises of its mode.
                Live::Unknown(fault) if fault.is_transient() => fault.clone(),
                Live::Unknown(fault) if run.options.intent == Intent::Diff => fault.clone(),
                _ => continue,
            };
            item.fail(fault);
        }
        run.cancel.check()?;
        if run.options.intent.is_preview() { Ok(()) } else { self.blame(self.stop_on_failure()) }
    }

    /// An apply to an object that is being deleted reports success, and then the object goes.
    fn outwait_deletions(&mut self, cluster: &Cluster) {
        let Turn { run, .. } = self.turn;
        let going: Vec<_> =
            self.items.iter().filter(|item| item.live.is_being_deleted()).filter_map(Item::wanted).collect();
        let tense = if run.options.intent.is_preview() { "a real run would wait" } else { "waiting" };
        for (id, _) in &going {
            run.out.note(format!("{id} is being deleted; {tense} until it is gone"));
        }
        if going.is_empty() || run.options.intent.is_preview() {
            return;
        }
        self.turn.progress(format!("waiting until {} is gone", going[0].0));
        let mut stuck = run.await_gone(cluster, &going);
        // A Namespace or a CRD takes other objects with it.
        refresh(run, cluster, &mut Vec::from_iter(&mut self.items));
        for item in &mut self.items {
            stuck.remove(&item.object.id).into_iter().for_each(|fault| item.fail(fault));
        }
    }

    /// Reads and decides anew for the objects that are still to come.
    pub(super) fn look_again(&mut self, writer: &Writer) {
        let mut open: Vec<_> = self.items.iter_mut().filter(|item| item.is_open()).collect();
        refresh(self.turn.run, writer.cluster, &mut open);
        open.into_iter().for_each(|item| writer.decide(item));
    }

    /// Moves the kinds that neither the server nor a CRD of the plan has to the end of the step.
    pub(super) fn postpone_unserved(&mut self) {
        let catalog = &self.turn.run.catalog;
        let is_foreign =
            |item: &&mut Item| item.resource.is_some() || catalog.expected(&type_of(&item.object)).is_none();
        self.items
            .iter_mut()
            .filter(|item| item.is_unserved())
            .filter(is_foreign)
            .for_each(|item| item.tier = Tier::Late);
    }

    /// Waits until the server offers the kinds of a tier. Before `Late`, that is only for the
    /// kinds of the plan's own CRDs.
    pub(super) fn await_kinds(&mut self, writer: &Writer, tier: Tier) -> Result<()> {
        let Turn { run, .. } = self.turn;
        let is_awaited = |item: &Item| match tier {
            Tier::Late => item.is_unserved(),
            _ => item.resource.is_none() && run.catalog.expected(&type_of(&item.object)).is_some(),
        };
        let mut backoff = Backoff::polling(run.options.timeout, &run.cancel);
        let mut waiting: Vec<_> = self.items.iter_mut().filter(|item| is_awaited(item)).collect();
        while !waiting.is_empty() {
            refresh(run, writer.cluster, &mut waiting);
            waiting.iter_mut().for_each(|item| writer.decide(item));
            waiting.retain(|item| is_awaited(item));
            let Some(Item { live: Live::Unserved(fault), object, .. }) = waiting.first().map(|item| &**item)
            else {
                break;
            };
            self.turn.progress(format!("waiting until {} is served", object.id.kind));
            if tier == Tier::Late {
                run.mention_retry(&format!("{}: {fault}", object.id));
            }
            if !backoff.again()? {
                waiting.drain(..).for_each(fail_if_unserved);
            }
        }
        self.stop_on_failure()
    }
}

pub fn fail_if_unserved(item: &mut Item) {
    if let Live::Unserved(fault) = &item.live {
        item.fail(fault.clone());
    }
}

impl Writer<'_> {
    pub(super) fn decide(&self, item: &mut Item) {
        let force = self.turn.run.options.force_apply;
        item.change = change::decide(&item.object, &item.live, &self.autoscaled, force);
    }
}
