//! The runner: brings a step's objects into the cluster, or previews that, stage by stage.

mod attempt;
mod dropped;
mod dry_run;
mod group;
mod node_port;
mod observe;
mod predecessor;
mod replace;
mod report;
mod restore;
mod send;
mod validate;
mod wait;

use std::collections::HashMap;
use std::ops::RangeBounds;

use anyhow::{Result, bail};

use self::attempt::{Attempt, Counters};
use super::cluster::client::Client;
use super::cluster::write_client::WriteClient;
use super::context::{StepChanges, StepContext};
use super::record;
use crate::model::k8s::object::{SourceId, SourceObject};
use crate::plan::apply::autoscaled::Autoscaled;
use crate::plan::apply::change::ChangeOptions;
use crate::plan::apply::groups::{self, Group, Stage};
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::pending::PendingWrites;
use crate::plan::apply::state::{ObjectState, Transition, WriteMode};
use crate::plan::apply::{deferral, preflight};
use crate::plan::render::helm;

pub use self::observe::unread;
pub use self::report::list;

pub struct Applier<'a> {
    ctx: StepContext<'a>,
    client: &'a Client<'a>,
    options: ChangeOptions,
    /// What a real run would have written before the objects that a dry run is trying.
    pending_writes: PendingWrites,
    counters: Counters,
    pub changes: StepChanges,
}

impl<'a> Applier<'a> {
    pub fn new(ctx: StepContext<'a>, client: &'a Client<'a>, autoscaled: Autoscaled) -> Self {
        let options = ChangeOptions {
            autoscaled,
            own_uids: ctx.run.inventories.store(ctx.index).map(|store| store.own_uids()).unwrap_or_default(),
            force_apply: ctx.run.options.force_apply,
            recreate_immutable: ctx.run.options.recreate_immutable,
        };
        Self {
            ctx,
            client,
            options,
            pending_writes: PendingWrites::default(),
            counters: Counters::default(),
            changes: StepChanges::default(),
        }
    }

    /// Reads the live objects, and refuses the step for what is wrong already.
    pub fn read(&mut self, objects: Vec<SourceObject>) -> Result<StepObjects> {
        let run = self.ctx.run;
        self.ctx.progress(format!("reading {} objects", objects.len()));
        self.counters.total = objects.len();
        let mut objects = observe::first(self.ctx, self.client, objects, &self.options);
        wait::for_deletions(&self.attempt(WriteMode::Apply), &mut objects);
        objects.advance(&objects.select(|_| true), |states| observe::refusals(run, states));
        run.cancel.check()?;
        if !run.command.is_preview() {
            report::attach_sources(self.ctx, &objects, report::stop_on_failure(&objects))?;
        }
        Ok(objects)
    }

    /// A chart's `lookup` finds nothing, so what it generates is new in each render, such as `again`.
    pub fn keep_random_values(&self, objects: &mut StepObjects, again: &[SourceObject]) {
        let again: HashMap<_, _> = again.iter().map(|object| (&object.id, &object.value)).collect();
        for state in objects.iter_mut().filter(|state| state.is_open_write()) {
            let mut source = state.object.value.clone();
            let (Some(again), Some(live)) = (again.get(&SourceId::of(&source)), state.live().value()) else {
                continue;
            };
            let kept = helm::keep_random_values(&mut source, again, &live).join(", ");
            if !kept.is_empty() {
                let id = state.object.id.located();
                self.ctx.note(format!("{id} keeps its live {kept}, which the chart makes at random"));
                state.replace_source(source, &self.options);
            }
        }
    }

    pub fn run(&mut self, objects: &mut StepObjects) -> Result<()> {
        for warning in objects.iter().filter_map(|state| self.options.autoscaled.warning(&state.object)) {
            self.ctx.warn(warning);
        }
        let (result, mode) = if self.ctx.run.command.is_preview() {
            (self.preview(objects), WriteMode::DryRun)
        } else {
            (self.apply(objects), WriteMode::Apply)
        };
        dropped::warn_of_remaining(&self.attempt(mode), objects);
        report::attach_sources(self.ctx, objects, result)
    }

    fn apply(&mut self, objects: &mut StepObjects) -> Result<()> {
        let StepContext { run, index, .. } = self.ctx;
        let groups = self.plan_groups(objects);
        if members(&groups, ..=Stage::Definitions).iter().any(|at| objects[*at].change().is_write()) {
            // The rest is tried once its Namespaces and CRDs are in, unless a warning has to stop those too.
            let last = if run.options.warnings_as_errors { Stage::Webhooks } else { Stage::Definitions };
            self.preflight(objects, members(&groups, ..=last))?;
        }
        self.write(objects, &groups, Stage::InventoryNamespace)?;
        if let Some(writer) = &run.writer {
            run.inventories.acquire_late(writer, self.client, index, &run.wind_down)?;
        }
        self.write(objects, &groups, Stage::Definitions)?;
        let awaits_crd = |state: &ObjectState| observe::awaits_planned_crd(run, state);
        wait::for_kinds(&self.attempt(WriteMode::Apply), objects, awaits_crd)?;

        let groups = self.plan_groups(objects);
        self.preflight(objects, members(&groups, ..=Stage::Webhooks))?;
        self.write_main_stages(objects, &groups)?;

        wait::for_kinds(&self.attempt(WriteMode::Apply), objects, ObjectState::is_unserved)?;
        self.preflight(objects, members(&groups, ..))?;
        self.write(objects, &groups, Stage::UnservedKinds)?;
        // For a step that holds nothing but the Namespace of its inventory.
        record::intent(self.ctx, self.client, objects)?;
        self.refuse_warnings()
    }

    fn write(&self, objects: &mut StepObjects, groups: &[Group], stage: Stage) -> Result<()> {
        group::apply_all(&self.attempt(WriteMode::Apply), objects, of_stages(groups, stage..=stage)).map(drop)
    }

    /// What a webhook blocks goes last, if the step may be about to repair that webhook.
    fn write_main_stages(&self, objects: &mut StepObjects, groups: &[Group]) -> Result<()> {
        let main = || of_stages(groups, Stage::Prerequisites..=Stage::Webhooks);
        group::apply_all(&Attempt { may_defer: true, ..self.attempt(WriteMode::Apply) }, objects, main())?;
        let deferred = deferral::groups(main(), objects);
        objects.advance_each(&objects.select(ObjectState::is_deferred), ObjectState::reopened);
        group::apply_all(&self.attempt(WriteMode::Apply), objects, &deferred).map(drop)
    }

    fn preview(&mut self, objects: &mut StepObjects) -> Result<()> {
        self.pending_writes = self.ctx.earlier.pending_writes.clone();
        objects.advance_each(&objects.select(ObjectState::is_open_write), |state| {
            let change = self.pending_writes.change_after_earlier_step(&state.object);
            change.map_or(Transition::Stay, Transition::Reopened)
        });
        self.changes.pending_writes = PendingWrites::of(objects);
        self.pending_writes.extend(self.changes.pending_writes.clone());

        let (groups, attempt) = (self.plan_groups(objects), self.attempt(WriteMode::DryRun));
        validate::fields(&attempt, objects);
        let unvalidated = dry_run::unvalidated_kinds(&attempt, objects).join(", ");
        self.changes.predecessors = group::apply_all(&attempt, objects, &groups)?.into_iter().collect();
        if !unvalidated.is_empty() {
            self.ctx.note(format!(
                "the server could not validate the objects of kind {unvalidated}, as the plan would create \
                 or change their CRD"
            ));
        }
        report::stop_on_failure(objects)?;
        self.refuse_warnings()
    }

    fn plan_groups(&self, objects: &StepObjects) -> Vec<Group> {
        let rendered: Vec<_> = objects.iter().map(|state| &state.object).collect();
        let is_unserved =
            |at: usize| objects[at].is_unserved() && !observe::awaits_planned_crd(self.ctx.run, &objects[at]);
        groups::plan(&rendered, self.ctx.step.inventory_namespace(), is_unserved)
    }

    /// Checks the fields of all that is still to be written, and tries `candidates` with dry runs.
    fn preflight(&mut self, objects: &mut StepObjects, candidates: Vec<usize>) -> Result<()> {
        self.pending_writes = PendingWrites::of(objects);
        let attempt = self.attempt(WriteMode::Preflight);
        validate::fields(&attempt, objects);
        let mut tried = preflight::members(objects, candidates, self.ctx.run.options);
        if tried.is_empty() {
            return report::stop_on_failure(objects);
        }
        self.ctx.progress("trying the changes with a dry run");
        group::apply_with_retry(&attempt, objects, &tried);
        tried.retain(|at| objects[*at].error().is_none());
        objects.advance_each(&tried, ObjectState::reopened);
        report::stop_on_failure(objects)?;
        self.refuse_warnings()
    }

    fn refuse_warnings(&self) -> Result<()> {
        if self.ctx.run.options.warnings_as_errors && self.counters.has_server_warning() {
            bail!("{}: the server gave warnings, and --warnings-as-errors is set", self.ctx.step.name());
        }
        Ok(())
    }

    fn attempt(&self, mode: WriteMode) -> Attempt<'_> {
        let Self { ctx, client, options, pending_writes, counters, .. } = self;
        let writes =
            if mode.is_dry_run() { WriteClient::dry_run(client) } else { ctx.run.write_client(client) };
        Attempt { ctx: *ctx, client, writes, options, pending_writes, counters, mode, may_defer: false }
    }
}

fn of_stages(groups: &[Group], stages: impl RangeBounds<Stage>) -> impl Iterator<Item = &Group> {
    groups.iter().filter(move |group| stages.contains(&group.stage))
}

fn members(groups: &[Group], stages: impl RangeBounds<Stage>) -> Vec<usize> {
    of_stages(groups, stages).flat_map(|group| group.members.iter().copied()).collect()
}
