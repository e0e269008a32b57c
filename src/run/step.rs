//! One step from start to end: actions, render, lock, apply, record, check.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::apply::{self, Applier};
use super::context::{RunContext, StepChanges, StepContext, StepResult};
use super::render::{self, Render, Rendered};
use super::{action, bindings, check, lock, record};
use crate::model::command::Command;
use crate::model::k8s::object::ObjectId;
use crate::model::status::Problem;
use crate::plan::apply::autoscaled::Autoscaled;
use crate::plan::apply::state::ObjectState;
use crate::plan::prune::candidates::PendingWrite;
use crate::plan::summary::RenderSummary;
use crate::tool::cancel::Cancelled;

/// `on_render` is called if the step renders now.
pub fn run(
    run: &RunContext,
    index: usize,
    render: Render,
    mut summaries: Vec<Option<Arc<RenderSummary>>>,
    earlier: &StepChanges,
    on_render: impl FnOnce(&Rendered),
) -> StepResult {
    let step = &run.steps[index];
    run.announce(index);
    let mut changes = StepChanges::default();
    let work = || {
        if run.runs_actions(step) {
            action::run_all(StepContext { run, index, step, summaries: &summaries, earlier })?;
        }
        let rendered = render::finish(run, index, render, &mut summaries, on_render)?;
        converge(StepContext { run, index, step, summaries: &summaries, earlier }, rendered, &mut changes)
    };
    let result = work();
    run.events.progress(step.name(), None);
    if let Err(error) = &result
        && !run.cancel.is_raised()
        && !error.is::<Cancelled>()
    {
        run.events.fail(Some(index), error);
    }
    run.events.finish_step(index);
    StepResult { outcome: result, changes }
}

fn converge(
    ctx: StepContext,
    Rendered { objects, unselected, .. }: Rendered,
    changes: &mut StepChanges,
) -> Result<()> {
    let StepContext { run, step, .. } = ctx;
    if run.command.is_lint() {
        apply::list(ctx, objects);
        return Ok(());
    }
    if objects.is_empty() && step.inventory.is_none() {
        return check::run_all(ctx, &[], &[]);
    }
    let client = run.client()?;
    if let Command::Check(_) = run.command {
        return check::run_all(ctx, &apply::unread(run, &client, objects), &[]);
    }
    lock::open_inventories(run, &client, ctx.summaries)?;
    // An autoscaler counts even if `-l` leaves it out.
    let autoscaled = Autoscaled::among(objects.iter().chain(&unselected), client.namespace());
    let mut applier = Applier::new(ctx, &client, autoscaled);
    let mut objects = applier.read(objects)?;
    if !step.charts.is_empty() && objects.iter().any(|state| state.is_open_write() && state.may_exist()) {
        applier.keep_random_values(&mut objects, &render::now(run, step)?.objects);
    }
    let earlier_jobs = check::earlier_jobs(ctx, &client, &objects)?;
    lock::refuse_wrong_directory(ctx, &client)?;
    record::warn_of_other_inventories(ctx, &client, &objects);
    bindings::warn_of_moved_accounts(&client, objects.iter().map(|state| &state.object));
    let applied = applier.run(&mut objects);
    *changes = applier.changes;
    let recorded = record::outcome(ctx, &client, &objects);
    if run.command.is_status() {
        for (id, reason) in check::unready(ctx, &objects)? {
            run.events.add_finding(ctx.index, id, Problem::NotReady, &reason);
        }
    }
    applied.and(recorded)?;
    record::note_departed_dependencies(ctx, &client)?;
    if !run.command.is_status() {
        changes.changed_keys = check::note_stale_environments(ctx, &objects);
    }
    changes.previewed_writes = previewed_writes(ctx, &objects);
    check::run_all(ctx, &objects, &earlier_jobs)
}

fn previewed_writes(ctx: StepContext, objects: &[ObjectState]) -> HashMap<ObjectId, PendingWrite> {
    let Command::Preview { checks, .. } = ctx.run.command else { return HashMap::new() };
    let is_awaited = checks.readiness || checks.declared && !ctx.step.checks.is_empty();
    let write = if is_awaited { PendingWrite::Awaited } else { PendingWrite::Sent };
    let written = objects.iter().filter(|state| state.change().is_write());
    written.map(|state| (state.object.id.clone(), write)).collect()
}
