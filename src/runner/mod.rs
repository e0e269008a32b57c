//! The runner: it writes a step's groups with kubectl, one task after another, and then runs the step's checks.

mod action;
pub mod advice;
mod crd_fields;
pub mod guards;
mod namespaces;
pub mod observe;
pub mod planner;
pub mod replace;
pub mod replacement;
pub mod report;
mod restore;
pub mod retry;
pub mod scheduler;
pub mod send;
pub mod step;
pub mod warnings;
mod write;

use std::cell::Cell;

use anyhow::Result;

use self::planner::StepPlan;
use self::replace::Replacer;
use self::send::Sender;
use crate::approval::changes;
use crate::approval::gate::Gate;
use crate::check;
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::cluster::writer::Writer;
use crate::context::{StepContext, StepResult};
use crate::error::{Cause, Detail, MultiError};
use crate::hooks::lifecycle;
use crate::hooks::schedule::Settlement;
use crate::inventory::record;
use crate::inventory::store::Overtaken;
use crate::plan::batches;
use crate::plan::groups::{Group, Stage};
use crate::plan::outcome::{self, Outcome};
use crate::plan::planned::{Planned, pick, positions};
use crate::plan::tasks::{self, PlanOptions, Task};
use crate::preview::pending::PendingWrites;
use crate::preview::predict::Predictor;
use crate::preview::{dry_run, fields};
use crate::sys::cancel::Cancelled;

struct Runner<'a> {
    ctx: StepContext<'a>,
    client: &'a Client<'a>,
    writer: &'a Writer,
    sender: Sender<'a>,
    replacer: Replacer<'a>,
    gate: Option<Gate<'a>>,
    /// In render order. Tasks name them by position.
    objects: Vec<Outcome>,
    /// The position of the wave that is being written.
    wave: usize,
    /// What the step had yet to write at its last preflight.
    pending: PendingWrites,
    /// The uids of Jobs whose events are from before this run.
    earlier_jobs: Vec<String>,
}

/// Writes the objects of the plan, records that in the inventory, and runs the checks.
pub fn execute(ctx: StepContext, writer: &Writer, plan: StepPlan, result: &mut StepResult) -> Result<()> {
    let (StepContext { run, step, summaries, earlier }, client) = (ctx, &ctx.client()?);
    let mut runner = Runner {
        ctx,
        client,
        writer,
        sender: Sender {
            total: Some(plan.objects.len()),
            early: plan.early.into(),
            ..Sender::new(writer.client(client), step, &plan.options)
        },
        replacer: Replacer::new(client, summaries, run.approved),
        gate: run.approved.map(|approved| Gate { approved, step: step.index, changed: &earlier.changed }),
        objects: plan.objects.into_iter().map(Outcome::from).collect(),
        wave: 0,
        pending: PendingWrites::default(),
        earlier_jobs: Vec::new(),
    };
    let written = runner.run_tasks();
    result.has_changed |= runner.objects.iter().any(Outcome::has_changed);
    if written.as_ref().is_err_and(|error| error.is::<Overtaken>()) {
        return written;
    }
    runner.record(written, plan.settlement)?;
    result.changes.extend(report::changes(ctx, &runner.objects));
    let is_fresh = &Cell::new(!runner.objects.iter().any(|outcome| outcome.is_write()));
    check::run_all(&ctx.checks(&runner.objects, &runner.earlier_jobs, is_fresh), run.checks)
}

impl Runner<'_> {
    /// Stops after the task in which an object fails.
    fn run_tasks(&mut self) -> Result<()> {
        self.refuse_unapproved(&positions(&self.objects, |_| true))?;
        self.find_earlier_jobs()?;
        let mut tasks = tasks::plan(&self.objects, self.plan_options());
        while let Some(task) = tasks.pop_front().filter(|_| !outcome::has_failure(&self.objects)) {
            match task {
                Task::Preflight(members) => self.preflight(members)?,
                Task::Write(group) => self.write_group(&group, Stage::MAIN.contains(&group.stage))?,
                Task::WriteDeferred(groups) => self.write_deferred(&groups)?,
                Task::LockInventory => {
                    let StepContext { run, step, .. } = self.ctx;
                    run.inventories.acquire_late(self.writer, self.client, step.index, &run.wind_down)?
                }
                Task::AwaitCrds(members) => {
                    self.await_kinds(&members, Planned::awaits_planned_crd)?;
                    tasks = tasks::plan(&self.objects, self.plan_options());
                }
                Task::AwaitKinds(members) => self.await_kinds(&members, Planned::is_unserved)?,
                Task::AwaitReady(members) => check::await_readiness(
                    &self.ctx.checks(&self.objects, &self.earlier_jobs, &false.into()),
                    &members,
                )?,
                Task::EndHooks => {
                    lifecycle::end_wave(&self.sender, &self.replacer, &mut self.objects, self.wave)
                }
                Task::NextWave => {
                    self.begin_next_wave()?;
                    tasks = tasks::plan(&self.objects, self.plan_options());
                }
            }
        }
        Ok(())
    }

    fn plan_options(&self) -> PlanOptions<'_> {
        let StepContext { run, step, .. } = self.ctx;
        PlanOptions {
            wave: self.wave,
            inventory_namespace: self.ctx.inventory_namespace(),
            warnings_as_errors: run.options.warnings_as_errors,
            awaits_readiness: run.checks.awaits_readiness(step),
        }
    }

    fn refuse_unapproved(&self, members: &[usize]) -> Result<()> {
        let unapproved = self.gate.iter().flat_map(|gate| gate.unapproved(&self.objects, members));
        let error = |outcome: &Outcome| {
            self.client.events.unapproved_change(
                &self.ctx.step.name(),
                &outcome.object.id,
                changes::predicted_sides(outcome),
            )
        };
        MultiError::result(unapproved.map(error).collect())
    }

    /// Fails the objects that the server would refuse, before any of them is written.
    fn preflight(&mut self, candidates: Vec<usize>) -> Result<()> {
        let (StepContext { run, step, .. }, client) = (self.ctx, self.client);
        self.pending = PendingWrites::effects_of(&self.objects);
        fields::validate(client, &run.valid_shapes, &self.pending, &mut self.objects, self.wave);
        let mut tried = tasks::worth_a_dry_run(&self.objects, candidates, run.options);
        tried.retain(|at| dry_run::allow(client, &self.objects[*at]).is_ok());
        if tried.is_empty() {
            return Ok(());
        }
        client.events.progress(step, "trying the changes with a dry run");
        let sender = Sender::new(WriteClient::dry_run(client), step, self.sender.options);
        let predictor = Predictor { sender, replacer: &self.replacer, pending: &self.pending, view: None };
        let first_job = self
            .objects
            .iter()
            .filter(|it| it.is_hook_job() && it.is_pending_write())
            .map(|it| it.wave)
            .min();
        for (at, predicted) in tried.iter().zip(predictor.predict(&self.objects, &tried)) {
            // A hook may be there to delete the object whose immutable field changes.
            let follows_job = first_job.is_some_and(|wave| wave < predicted.wave);
            match predicted.error() {
                Some(error)
                    if !(error.has(&Detail::NoDryRun) || follows_job && error.cause == Cause::Immutable) =>
                {
                    self.objects[*at] = predicted
                }
                _ => self.objects[*at].learn_from(&predicted),
            }
        }
        // The dry run may have read the objects again.
        self.refuse_unapproved(&tried)?;
        warnings::refuse_server_warnings(client, step, &self.objects)
    }

    /// Stops after the batch in which an object fails. `may_defer` lets what a dead webhook blocks be set aside, if the
    /// step may be about to repair it.
    fn write_group(&mut self, group: &Group, may_defer: bool) -> Result<()> {
        // The objects may have been read again since the step began.
        self.refuse_unapproved(&group.members)?;
        let written = self.write_batches(group, may_defer);
        report::lines(self.client.events, self.ctx.step, group, &self.objects, false);
        self.client.cancel.check()?;
        written
    }

    fn write_batches(&mut self, group: &Group, may_defer: bool) -> Result<()> {
        let Self { ctx, client, sender, replacer, gate, objects, pending, .. } = self;
        let repairs = if may_defer { &*pending } else { &PendingWrites::default() };
        let (blocked, mut members) = retry::split_off_deferred(&group.members, objects);
        pick(objects, &blocked).into_iter().for_each(Outcome::defer);
        while !members.is_empty() && !outcome::has_failure(objects) {
            if group.stage != Stage::InventoryNamespace {
                record::record_intents(*ctx, client, objects, Some(objects[members[0]].wave))?;
            }
            let batch = batches::next(objects, &members);
            write::batch(sender, replacer, gate.as_ref(), repairs, &mut pick(objects, &batch));
            restore::after_deletes(sender, objects, &batch, group);
            members = group.members.iter().copied().filter(|at| objects[*at].is_pending()).collect();
        }
        Ok(())
    }

    fn write_deferred(&mut self, groups: &[Group]) -> Result<()> {
        let deferred = retry::deferred_groups(groups, &self.objects);
        self.objects.iter_mut().filter(|outcome| outcome.is_deferred()).for_each(Outcome::clear);
        for group in &deferred {
            if !outcome::has_failure(&self.objects) {
                self.write_group(group, false)?;
            }
        }
        Ok(())
    }

    /// A hook may have changed or deleted the objects of the next wave, so they are read again.
    fn begin_next_wave(&mut self) -> Result<()> {
        let (StepContext { run, step, .. }, client, options) = (self.ctx, self.client, self.sender.options);
        self.wave += 1;
        if self.objects.iter().any(Outcome::has_changed) {
            lifecycle::await_outdated_jobs(
                &client.stopped_by(&run.wind_down),
                step,
                &self.objects,
                self.wave,
            )?;
            let members =
                positions(&self.objects, |outcome| outcome.wave == self.wave && !outcome.is_idle_hook());
            outcome::replan(&mut pick(&mut self.objects, &members), options, |plans| {
                observe::refetch_live(client, options, plans);
                observe::await_deletions(client, step, options, plans);
                observe::refuse_unwritable(plans);
            });
        }
        Ok(())
    }

    /// Finds, before any write, the earlier runs of the step's Jobs, if anything is going to wait for them.
    fn find_earlier_jobs(&mut self) -> Result<()> {
        let has_order = || {
            self.objects
                .iter()
                .any(|outcome| outcome.is_write() && (outcome.wave > 0 || outcome.hook.is_some()))
        };
        if self.ctx.run.checks.apply_to(self.ctx.step) || has_order() {
            self.earlier_jobs = check::earlier_jobs(self.client, self.objects.iter())?;
        }
        Ok(())
    }

    fn await_kinds(&mut self, members: &[usize], is_awaited: fn(&Planned) -> bool) -> Result<()> {
        let (ctx, client, options) = (self.ctx, self.client, self.sender.options);
        outcome::replan(&mut pick(&mut self.objects, members), options, |plans| {
            observe::await_kinds(client, ctx.step, options, plans, is_awaited)?;
            // An API that was down may have had objects all along.
            guards::refuse_losses(ctx, client, plans);
            Ok(())
        })
    }

    /// Ends the writes, however they went: `written` has the error that cut them short, if one did.
    fn record(&mut self, written: Result<()>, settlement: Option<Settlement>) -> Result<()> {
        let (ctx, client) = (self.ctx, self.client);
        let written = written.and_then(|()| {
            if !outcome::has_failure(&self.objects) {
                // A step that has nothing but the Namespace of its inventory has recorded nothing yet.
                record::record_intents(ctx, client, &self.objects, None)?;
                if let Some(settlement) = settlement {
                    settlement.carry_out(self.sender.writes, ctx.run.inventories.store(ctx.step.index))?;
                }
            }
            warnings::refuse_server_warnings(client, ctx.step, &self.objects)
        });
        warnings::warn_of_remaining(self.sender.writes, &self.objects);
        let written =
            report::failures(ctx, self.objects.iter().map(|outcome| (&**outcome, outcome.error())), written);
        if written.as_ref().is_err_and(|error| !error.is::<Cancelled>())
            && let Err(error) = lifecycle::end_failed_step(&self.sender, &self.replacer, &mut self.objects)
        {
            client.events.warn(format!("{error:#}"));
        }
        let recorded = record::record_outcomes(ctx, client, &self.objects);
        if let (Err(_), Err(error), false) = (&written, &recorded, client.cancel.is_raised()) {
            client.events.warn(format!("{error:#}"));
        }
        written.and(recorded)
    }
}
