//! Brings a step's objects into the cluster, or previews that: tier by tier, and group by group.

mod attempt;
mod dry_run;
mod item;
mod look;
mod replace;
mod report;
mod send;
mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use self::settle::WriteMode;
use super::step::StepContext;
use super::{pool, prune};
use crate::model::k8s::kinds;
use crate::model::k8s::object::Object;
use crate::model::mode::Mode;
use crate::model::options::{Intent, Options};
use crate::plan::apply::corrections::Autoscaled;
use crate::plan::apply::groups::{self, Stage};
use crate::plan::apply::pending::PendingWrites;
use crate::tool::kubectl::PinnedKubectl;

pub use self::item::Item;

pub struct Apply<'a> {
    ctx: StepContext<'a>,
    pub items: Vec<Item>,
}

/// What every write of a step needs to know.
struct Writer<'a> {
    ctx: StepContext<'a>,
    cluster: &'a PinnedKubectl,
    autoscaled: Autoscaled,
    /// What a real run would have written before the objects that a dry run is trying.
    pending_writes: PendingWrites,
    /// The kinds that a preview could not have validated, for want of their CRD.
    unvalidated: Mutex<BTreeSet<String>>,
    has_warned: AtomicBool,
    done: AtomicUsize,
    total: usize,
}

impl<'a> Apply<'a> {
    pub fn new(ctx: StepContext<'a>, objects: Vec<Object>) -> Self {
        for crd in objects.iter().filter(|object| object.id.group_kind() == kinds::CRD) {
            ctx.run.discovery.expect(&crd.value);
        }
        Self { ctx, items: objects.into_iter().map(Item::new).collect() }
    }

    fn assign_tiers(&mut self) {
        let objects: Vec<_> = self.items.iter().map(|item| &item.object).collect();
        let home = self.ctx.step.inventory.as_ref().map(|name| name.namespace.as_str());
        for (stage, item) in groups::stages(&objects, home).into_iter().zip(&mut self.items) {
            item.stage = stage;
        }
    }

    /// After `look`.
    pub fn converge(&mut self, cluster: &PinnedKubectl, autoscaled: &Autoscaled) -> Result<()> {
        let StepContext { run, .. } = self.ctx;
        let mut writer = Writer {
            ctx: self.ctx,
            cluster,
            autoscaled: autoscaled.with_default_namespace(&cluster.context.namespace),
            pending_writes: PendingWrites::default(),
            unvalidated: Mutex::default(),
            has_warned: AtomicBool::new(false),
            done: AtomicUsize::new(0),
            total: self.items.len(),
        };
        self.assign_tiers();
        for item in &mut self.items {
            writer.decide(item);
            writer.autoscaled.warning(&item.object).into_iter().for_each(|warning| run.events.warn(warning));
        }
        prune::guard(self.ctx, cluster)?;
        let result = match run.options.intent {
            Intent::Apply => self.write(&mut writer),
            _ => self.preview(&mut writer),
        };
        let recorded = prune::record_outcome(self.ctx, cluster, &self.items);
        self.blame(result).and(recorded)
    }

    fn write(&mut self, writer: &mut Writer) -> Result<()> {
        if self.items.iter().any(|item| item.stage <= Stage::Definitions && item.change.is_write()) {
            // A warning about any object has to come before the first write.
            let is_strict = self.ctx.run.options.warnings_as_errors;
            self.rehearse(writer, if is_strict { Stage::Webhooks } else { Stage::Definitions })?;
        }
        self.apply_tier(writer, Stage::InventoryNamespace, WriteMode::Apply)?;
        prune::lock(self.ctx, writer.cluster)?;
        self.apply_tier(writer, Stage::Definitions, WriteMode::Apply)?;
        if self.items.iter().any(|item| item.deletion.is_some()) {
            // A replaced Namespace or CRD has taken other objects with it.
            self.look_again(writer);
        }
        self.await_kinds(writer, Stage::Main)?;
        self.postpone_unserved();
        self.rehearse(writer, Stage::Webhooks)?;
        for stage in [Stage::Prerequisites, Stage::Main, Stage::Webhooks] {
            self.apply_tier(writer, stage, WriteMode::Apply)?;
        }
        self.await_kinds(writer, Stage::UnservedKinds)?;
        self.rehearse(writer, Stage::UnservedKinds)?;
        self.apply_tier(writer, Stage::UnservedKinds, WriteMode::Apply)?;
        // For a step that holds nothing but the Namespace of its inventory.
        prune::record_intent(self.ctx, writer.cluster, &self.items)?;
        writer.refuse_warnings()
    }

    fn preview(&mut self, writer: &mut Writer) -> Result<()> {
        let mut pending_writes = self.ctx.run.pending_writes.lock();
        for item in self.items.iter_mut().filter(|item| item.change.is_write()) {
            if let Some(change) = pending_writes.change_after_earlier_step(&item.object) {
                item.change = change;
            }
        }
        add_open_writes(&mut pending_writes, &self.items);
        writer.pending_writes = pending_writes.clone();
        drop(pending_writes);
        self.postpone_unserved();
        for stage in self.items.iter().map(|item| item.stage).collect::<BTreeSet<_>>() {
            self.apply_tier(writer, stage, WriteMode::DryRun)?;
        }
        let kinds = Vec::from_iter(std::mem::take(writer.unvalidated.get_mut())).join(", ");
        if !kinds.is_empty() {
            self.ctx.run.events.note(format!(
                "the server could not validate the objects of kind {kinds}, as the plan would create or \
                 change their CRD"
            ));
        }
        self.stop_on_failure()?;
        writer.refuse_warnings()
    }

    /// Tries the changes still to come, up to the tier `last`, with a dry run.
    fn rehearse(&mut self, writer: &mut Writer, last: Stage) -> Result<()> {
        let options = &self.ctx.run.options;
        writer.pending_writes = PendingWrites::default();
        let is_at_stake = |item: &Item| {
            let is_due =
                item.is_open() && item.change.is_write() && item.stage <= last && !item.is_unserved();
            is_due && (item.may_exist() || options.warnings_as_errors)
        };
        if !needs_rehearsal(&self.items.iter().filter(|item| is_at_stake(item)).collect::<Vec<_>>(), options)
        {
            return Ok(());
        }
        self.ctx.progress("trying the changes with a dry run");
        add_open_writes(&mut writer.pending_writes, &self.items);
        let mut chosen: Vec<_> = self.items.iter_mut().filter(|item| is_at_stake(item)).collect();
        writer.settle(&mut chosen, WriteMode::Preflight);
        for item in chosen.into_iter().filter(|item| item.error().is_none()) {
            item.outcome = None;
        }
        self.stop_on_failure()?;
        writer.refuse_warnings()
    }

    fn apply_tier(&mut self, writer: &Writer, stage: Stage, pass: WriteMode) -> Result<()> {
        let modes: BTreeSet<Mode> =
            self.items.iter().filter(|item| item.stage == stage).map(|item| item.object.mode).collect();
        if pass == WriteMode::Apply && stage != Stage::InventoryNamespace && !modes.is_empty() {
            prune::record_intent(self.ctx, writer.cluster, &self.items)?;
        }
        for mode in modes {
            let mut group: Vec<_> = self
                .items
                .iter_mut()
                .filter(|item| (item.stage, item.object.mode) == (stage, mode))
                .collect();
            for mut stage in stages(&mut group, pass) {
                writer.settle(&mut stage, pass);
                if pass == WriteMode::Apply && stage.iter().any(|item| item.error().is_some()) {
                    break;
                }
            }
            writer.report(mode, &group);
            self.ctx.run.cancel.check()?;
            if pass == WriteMode::Apply {
                self.stop_on_failure()?;
            }
        }
        Ok(())
    }
}

/// Whether a refusal could come after something has been written.
fn needs_rehearsal(changes: &[&Item], options: &Options) -> bool {
    match changes {
        [] => false,
        [only] => {
            let has_preparation = only.change.write().is_some_and(|write| write.preparation.is_some());
            has_preparation || options.recreate_immutable || options.warnings_as_errors
        }
        _ => true,
    }
}

fn add_open_writes(pending_writes: &mut PendingWrites, items: &[Item]) {
    for item in items.iter().filter(|item| item.is_open() && item.change.is_write()) {
        pending_writes.add(&item.object, &item.live);
    }
}

/// The parts of a group that go one after another. One kubectl call keeps an order by itself,
/// so a few objects that can share one need no stages.
fn stages<'a>(group: &'a mut [&mut Item], pass: WriteMode) -> Vec<Vec<&'a mut Item>> {
    let writes: Vec<_> = group.iter().filter(|item| item.change.is_write()).collect();
    let verbs: BTreeSet<_> = writes.iter().map(|item| item.command()).collect();
    let namespaces: BTreeSet<_> =
        writes.iter().map(|item| &item.object.id.namespace).filter(|name| !name.is_empty()).collect();
    let is_one_call = writes.len() <= pool::WRITE_SHARD && verbs.len() <= 1 && namespaces.len() <= 1;
    let has_stages = pass == WriteMode::Apply && !is_one_call;
    let stage_of =
        |item: &Item| (has_stages && item.change.is_write()).then(|| groups::wave(&item.object.id));
    let mut items: Vec<_> = group.iter_mut().map(|item| &mut **item).collect();
    items.sort_by_key(|item| groups::wave(&item.object.id));
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        stages.entry(stage_of(item)).or_default().push(item);
    }
    stages.into_values().collect()
}

impl Writer<'_> {
    fn refuse_warnings(&self) -> Result<()> {
        if self.ctx.run.options.warnings_as_errors && self.has_warned.load(Ordering::Relaxed) {
            bail!("{}: the server gave warnings, and --warnings-as-errors is set", self.ctx.step.name());
        }
        Ok(())
    }

    fn advance(&self, objects: usize) {
        let done = (self.done.fetch_add(objects, Ordering::Relaxed) + objects).min(self.total);
        self.ctx.progress(format!("applying, {done} of {} objects", self.total));
    }
}
