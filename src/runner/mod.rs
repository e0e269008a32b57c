//! The runner: one loop over the tasks of a step. A preview runs the same list against a dry run.

mod action;
pub mod advice;
pub mod attempt;
mod crd_fields;
mod group;
pub mod guards;
mod namespaces;
pub mod observe;
pub mod replace;
pub mod replacement;
pub mod report;
pub mod retry;
pub mod scheduler;
pub mod send;
mod step;
mod warnings;

use std::cell::{Cell, OnceCell};
use std::collections::{HashSet, VecDeque};

use anyhow::{Result, bail};

use self::attempt::{Attempt, Counters};
use crate::approval::gate;
use crate::check::stale_env;
use crate::check::{self, CheckContext};
use crate::cluster::client::Client;
use crate::command::Command;
use crate::command::View;
use crate::context::{StepChanges, StepContext, StepResult};
use crate::error::Cause;
use crate::hooks::schedule::Settlement;
use crate::hooks::{lifecycle, waves};
use crate::inventory::record;
use crate::inventory::store::Overtaken;
use crate::plan::change::ChangeOptions;
use crate::plan::groups::{Group, Stage};
use crate::plan::state::{self, ObjectState, WriteMode};
use crate::plan::tasks::{self, PlanOptions, Task};
use crate::preview::dry_run;
use crate::preview::pending::PendingWrites;
use crate::prune::candidates::PendingWrite;
use crate::report::Problem;
use crate::sys::cancel::Cancelled;

pub struct Runner<'a> {
    /// In render order. Tasks name them by position.
    objects: Vec<ObjectState>,
    /// The position of the wave that is being written.
    wave: usize,
    settlement: Option<Settlement>,
    shared: Shared<'a>,
    changes: StepChanges,
    /// The uids of Jobs whose events are from before this run.
    earlier_jobs: Vec<String>,
    /// Nothing has been written, run or waited for since the objects were read.
    is_fresh: Cell<bool>,
    /// The step has begun to write, and has yet to record how that ended.
    owes_record: bool,
}

/// What every write of a step needs.
struct Shared<'a> {
    ctx: StepContext<'a>,
    /// A step with nothing but `exec` checks never connects.
    client: OnceCell<Client<'a>>,
    options: ChangeOptions,
    /// What a real run would have written before the objects that a dry run is trying.
    pending_writes: PendingWrites,
    counters: Counters,
}

impl<'a> Runner<'a> {
    pub fn new(
        ctx: StepContext<'a>,
        objects: Vec<ObjectState>,
        options: ChangeOptions,
        settlement: Option<Settlement>,
    ) -> Self {
        let (client, counters) = (OnceCell::new(), Counters::new(objects.len()));
        let shared = Shared { ctx, client, options, pending_writes: PendingWrites::default(), counters };
        let mut runner = Self {
            objects,
            wave: 0,
            settlement,
            shared,
            changes: StepChanges::default(),
            earlier_jobs: Vec::new(),
            is_fresh: false.into(),
            owes_record: false,
        };
        runner.owes_record = runner.plan_options().applies;
        if ctx.run.command.is_preview() {
            runner.take_in_earlier_previews();
        }
        runner
    }

    pub fn run(mut self, result: &mut StepResult) -> Result<()> {
        let mut outcome = self.run_tasks();
        if self.owes_record && !outcome.as_ref().is_err_and(|error| error.is::<Overtaken>()) {
            outcome = self.record(outcome);
        }
        if self.shared.ctx.run.view == Some(View::Diff) {
            gate::propose(self.shared.ctx, &self.objects, &mut result.proposal);
        }
        result.has_changed |= self.objects.iter().any(ObjectState::has_changed);
        result.changes.extend(self.changes);
        outcome
    }

    /// A real run stops after the task in which an object fails. A preview goes on, to report them all.
    fn run_tasks(&mut self) -> Result<()> {
        gate::refuse_other_writes(self.shared.ctx, &self.objects, 0..self.objects.len())?;
        self.find_earlier_jobs()?;
        let mut tasks = self.plan();
        while let Some(task) = tasks.pop_front() {
            match task {
                Task::Preflight(members) => self.preflight(members)?,
                Task::Write(group) => self.write_group(&group, Stage::MAIN.contains(&group.stage))?,
                Task::LockInventory => self.lock_inventory()?,
                Task::AwaitCrds(_) | Task::AwaitKinds(_) | Task::AwaitReady(_) | Task::EndHooks
                    if self.is_preview() => {}
                Task::AwaitCrds(members) => {
                    self.await_kinds(members, ObjectState::awaits_planned_crd)?;
                    tasks = self.plan();
                }
                Task::WriteDeferred(groups) => self.write_deferred(&groups)?,
                Task::AwaitKinds(members) => self.await_kinds(members, ObjectState::is_unserved)?,
                Task::EndHooks => lifecycle::end_wave(&self.shared.attempt()?, &mut self.objects, self.wave),
                Task::NextWave => {
                    self.begin_next_wave()?;
                    tasks = self.plan();
                }
                Task::Record => self.record(Ok(()))?,
                Task::AwaitReady(members) => check::await_readiness(&self.checks(), &members)?,
                Task::Check(position) => check::run(&self.checks(), position)?,
            }
            if self.has_to_stop() {
                break;
            }
        }
        Ok(())
    }

    fn plan(&self) -> VecDeque<Task> {
        tasks::plan(&self.objects, self.plan_options())
    }

    fn plan_options(&self) -> PlanOptions<'a> {
        let StepContext { run, step, .. } = self.shared.ctx;
        PlanOptions {
            applies: !matches!(run.command, Command::Lint { .. } | Command::Check(_))
                && (!self.objects.is_empty() || step.inventory.is_some()),
            wave: self.wave,
            inventory_namespace: step.inventory_namespace().filter(|_| !run.command.is_delete()),
            warnings_as_errors: run.options.warnings_as_errors,
            awaits_readiness: run.command.checks().awaits_readiness(step),
            checks: if run.command.checks().declared { step.checks.len() } else { 0 },
        }
    }

    fn is_preview(&self) -> bool {
        self.shared.ctx.run.command.is_preview()
    }

    fn has_to_stop(&self) -> bool {
        let has_lost_cluster = self.shared.client.get().is_some_and(Client::has_lost_cluster);
        (!self.is_preview() || has_lost_cluster) && state::has_failure(&self.objects)
    }

    /// The earlier steps of a preview have stored nothing, so the live objects do not show their writes.
    fn take_in_earlier_previews(&mut self) {
        let pending = &mut self.shared.pending_writes;
        pending.clone_from(&self.shared.ctx.earlier.pending_writes);
        for state in self.objects.iter_mut().filter(|state| state.is_open_write()) {
            if let Some(change) = pending.change_after_earlier_step(&state.object) {
                state.retry_with(change);
            }
        }
        self.changes.pending_writes = PendingWrites::of(&self.objects);
        pending.extend(self.changes.pending_writes.clone());
    }

    /// A preview only checks the fields here, as all its writes are dry runs.
    fn preflight(&mut self, candidates: Vec<usize>) -> Result<()> {
        if self.is_preview() {
            dry_run::validate_fields(&self.shared.attempt()?, &mut self.objects, usize::MAX);
            return Ok(());
        }
        self.shared.pending_writes = PendingWrites::effects_of(&self.objects);
        let attempt = Attempt { mode: WriteMode::Preflight, ..self.shared.attempt()? };
        dry_run::validate_fields(&attempt, &mut self.objects, self.wave);
        let mut tried = tasks::worth_a_dry_run(&self.objects, candidates, attempt.ctx.run.options);
        tried.retain(|at| attempt.allow_dry_run(&self.objects[*at]).is_ok());
        if tried.is_empty() {
            return Ok(());
        }
        attempt.ctx.progress("trying the changes with a dry run");
        let first_job =
            self.objects.iter().filter(|it| it.is_hook_job() && it.is_open_write()).map(|it| it.wave).min();
        let mut tried = state::pick(&mut self.objects, &tried);
        group::write_with_retries(&attempt, &mut tried);
        // A hook may be there to delete the object whose immutable field changes.
        let may_pass = |state: &&mut ObjectState| {
            let follows_job = first_job.is_some_and(|wave| wave < state.wave);
            state.error().is_none_or(|error| follows_job && error.cause == Cause::Immutable)
        };
        tried.into_iter().filter(may_pass).for_each(ObjectState::reopen);
        self.refuse_warnings()
    }

    /// `may_defer` lets what a dead webhook blocks be set aside, if the step may be about to repair it.
    fn write_group(&mut self, group: &Group, may_defer: bool) -> Result<()> {
        // The objects may have been read again since the step began.
        gate::refuse_other_writes(self.shared.ctx, &self.objects, group.members.iter().copied())?;
        let attempt = Attempt { may_defer: may_defer && !self.is_preview(), ..self.shared.attempt()? };
        let written = group::write(&attempt, &mut self.objects, group);
        self.changes.predecessors.extend(report::group(attempt.ctx, group, &self.objects));
        attempt.ctx.run.cancel.check()?;
        written
    }

    fn write_deferred(&mut self, groups: &[Group]) -> Result<()> {
        let deferred = retry::deferred_groups(groups, &self.objects);
        self.objects.iter_mut().filter(|state| state.is_deferred()).for_each(ObjectState::reopen);
        for group in &deferred {
            if !self.has_to_stop() {
                self.write_group(group, false)?;
            }
        }
        Ok(())
    }

    fn begin_next_wave(&mut self) -> Result<()> {
        self.wave += 1;
        if !self.is_preview() && self.objects.iter().any(ObjectState::has_changed) {
            lifecycle::await_outdated_jobs(&self.shared.attempt()?, &self.objects, self.wave)?;
            let members =
                state::positions(&self.objects, |state| state.wave == self.wave && !state.is_idle_hook());
            let Shared { ctx, options, .. } = &self.shared;
            observe::fetch_wave(
                *ctx,
                self.shared.client()?,
                options,
                &mut state::pick(&mut self.objects, &members),
            );
        }
        Ok(())
    }

    /// Before any write: finds the earlier runs of the step's Jobs, if anything is going to wait for them.
    fn find_earlier_jobs(&mut self) -> Result<()> {
        let StepContext { run, step, .. } = self.shared.ctx;
        let has_order = || {
            self.objects
                .iter()
                .any(|state| state.change().is_write() && (state.wave > 0 || state.hook.is_some()))
        };
        if run.writer.is_some()
            && !self.objects.is_empty()
            && (run.command.checks().apply_to(step) || has_order())
        {
            self.earlier_jobs = check::earlier_jobs(self.shared.client()?, self.objects.iter())?;
        }
        Ok(())
    }

    fn lock_inventory(&self) -> Result<()> {
        let StepContext { run, step, .. } = self.shared.ctx;
        let Some(writer) = &run.writer else { return Ok(()) };
        run.inventories.acquire_late(writer, self.shared.client()?, step.index, &run.wind_down)
    }

    fn await_kinds(&mut self, members: Vec<usize>, is_awaited: fn(&ObjectState) -> bool) -> Result<()> {
        let Shared { ctx, options, .. } = &self.shared;
        observe::await_kinds(
            *ctx,
            self.shared.client()?,
            options,
            state::pick(&mut self.objects, &members),
            is_awaited,
        )?;
        // An API that was down may have had objects all along.
        guards::refuse_losses(*ctx, self.shared.client()?, state::pick(&mut self.objects, &members));
        Ok(())
    }

    /// Ends the writes, however they went: `written` has the error that cut them short, if one did.
    fn record(&mut self, written: Result<()>) -> Result<()> {
        self.owes_record = false;
        let (is_preview, settlement) = (self.is_preview(), self.settlement.take());
        let attempt = self.shared.attempt()?;
        let Attempt { ctx, client, .. } = attempt;
        let written = written.and_then(|()| {
            dry_run::note_unvalidated_kinds(&attempt, &self.objects);
            // A step that has nothing but the Namespace of its inventory has recorded nothing yet.
            if !state::has_failure(&self.objects) {
                record::record_intents(ctx, client, &self.objects, None)?;
                if let Some(settlement) = settlement.filter(|_| !is_preview) {
                    settlement.carry_out(&attempt)?;
                }
            }
            self.refuse_warnings()
        });
        warnings::warn_of_remaining(&attempt, &self.objects);
        let written = report::failures(ctx, &self.objects, written);
        if written.as_ref().is_err_and(|error| !error.is::<Cancelled>())
            && !is_preview
            && let Err(error) = lifecycle::end_failed_step(&attempt, &mut self.objects)
        {
            ctx.warn(format!("{error:#}"));
        }
        if is_preview && !ctx.run.command.is_status() {
            report::note_due_hooks(ctx, &self.objects);
        }
        let recorded = record::record_outcomes(ctx, client, &self.objects);
        if ctx.run.command.is_status() {
            for (id, reason) in check::unready_objects(&self.checks())? {
                ctx.run.events.add_finding(ctx.step.index, id, Problem::NotReady, &reason);
            }
        }
        if let (Err(_), Err(error)) = (&written, &recorded)
            && !ctx.run.cancel.is_raised()
        {
            ctx.warn(format!("{error:#}"));
        }
        written.and(recorded)?;

        self.sum_up_changes();
        Ok(())
    }

    fn sum_up_changes(&mut self) {
        let ctx = self.shared.ctx;
        self.is_fresh.set(!self.objects.iter().any(|state| state.change().is_write()));
        if !ctx.run.command.is_status() {
            self.changes.changed_keys = stale_env::changed_keys(&self.objects);
            let keys = ctx
                .earlier
                .changed_keys
                .clone()
                .into_iter()
                .chain(self.changes.changed_keys.clone())
                .collect();
            self.objects
                .iter()
                .filter_map(|state| stale_env::note(state, &keys, ctx.run.options))
                .for_each(|note| ctx.note(note));
            let changed = self.objects.iter().filter(|state| state.has_changed());
            self.changes.changed = changed.map(|state| state.object.id.clone()).collect();
        }
        if let Command::Preview { checks, .. } = ctx.run.command {
            let last = self.objects.iter().map(|state| state.wave).max().unwrap_or_default();
            let awaited: HashSet<_> =
                (0..last).flat_map(|wave| waves::awaited(&self.objects, wave, false)).collect();
            for at in state::positions(&self.objects, |state| state.change().is_write()) {
                let is_awaited = checks.apply_to(ctx.step) || awaited.contains(&at);
                let write = if is_awaited { PendingWrite::Awaited } else { PendingWrite::Sent };
                self.changes.previewed_writes.insert(self.objects[at].object.id.clone(), write);
            }
        }
    }

    /// An object's own error comes first, and stops the step by itself.
    fn refuse_warnings(&self) -> Result<()> {
        let Shared { ctx, counters, .. } = &self.shared;
        if ctx.run.options.warnings_as_errors
            && counters.has_server_warning()
            && !state::has_failure(&self.objects)
        {
            bail!("{}: the server gave warnings, and --warnings-as-errors is set", ctx.step.name());
        }
        Ok(())
    }

    fn checks(&self) -> CheckContext<'_> {
        let Self { objects, earlier_jobs, is_fresh, .. } = self;
        let StepContext { run, step, summaries, earlier } = self.shared.ctx;
        let (summary, changed) =
            (summaries[step.index].as_deref(), run.writer.as_ref().map(|_| &earlier.changed));
        CheckContext {
            cluster: run.cluster,
            step,
            cancel: &run.wind_down,
            objects,
            summary,
            changed,
            earlier_jobs,
            is_fresh,
        }
    }
}

impl<'a> Shared<'a> {
    fn client(&self) -> Result<&Client<'a>> {
        match self.client.get() {
            Some(client) => Ok(client),
            None => self.ctx.client().map(|client| self.client.get_or_init(|| client)),
        }
    }

    fn attempt(&self) -> Result<Attempt<'_>> {
        let Self { ctx, options, pending_writes, counters, .. } = self;
        let mode = if ctx.run.writer.is_some() { WriteMode::Apply } else { WriteMode::DryRun };
        Ok(Attempt {
            ctx: *ctx,
            client: self.client()?,
            options,
            pending_writes,
            counters,
            mode,
            may_defer: false,
        })
    }
}
