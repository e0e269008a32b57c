//! One step from start to end: actions, render, lock, apply, record, check.

use anyhow::Result;

use super::apply::{self, Applier};
use super::context::StepContext;
use super::render::{self, Render};
use super::{action, check, lock, record};
use crate::model::command::Command;
use crate::model::k8s::object::Object;
use crate::model::status::Problem;
use crate::tool::cancel::Cancelled;

/// Tells whether the step succeeded. `on_render` is called if the step renders now.
pub fn run(ctx: StepContext, render: Render, on_render: impl FnOnce(&[Object])) -> bool {
    let StepContext { run, index, step } = ctx;
    ctx.announce();
    let result = converge(ctx, render, on_render);
    run.events.progress(step.name(), None);
    if let Err(error) = &result
        && !run.cancel.is_raised()
        && !error.is::<Cancelled>()
    {
        run.events.fail(Some(index), error);
    }
    run.events.finish_step(index);
    result.is_ok()
}

fn converge(ctx: StepContext, render: Render, on_render: impl FnOnce(&[Object])) -> Result<()> {
    let StepContext { run, step, .. } = ctx;
    if run.runs_actions(step) {
        action::run_all(ctx)?;
    }
    let rendered = render::finish(ctx, render, on_render)?;
    let objects = rendered.objects;
    if run.command.is_lint() {
        apply::list(ctx, objects);
        return Ok(());
    }
    if objects.is_empty() && step.inventory.is_none() {
        return check::run_all(ctx, &[], &[]);
    }
    let client = run.client()?;
    if let Command::Check(_) = run.command {
        return check::run_all(ctx, &apply::unread(ctx, &client, objects), &[]);
    }
    lock::open_inventories(run, &client)?;
    let mut applier = Applier::new(ctx, &client, &rendered.autoscaled);
    let mut objects = applier.read(objects)?;
    if !step.charts.is_empty() && objects.iter().any(|state| state.is_open_write() && state.may_exist()) {
        applier.keep_random_values(&mut objects, &render::now(run, step)?.objects);
    }
    let earlier_jobs = check::earlier_jobs(ctx, &client, &objects)?;
    lock::refuse_wrong_directory(run, &client, ctx.index)?;
    record::warn_of_other_inventories(ctx, &client, &objects);
    let applied = applier.run(&mut objects);
    let recorded = record::outcome(ctx, &client, &objects);
    if run.command.is_status() {
        for (id, reason) in check::unready(ctx, &objects)? {
            run.events.add_finding(ctx.index, id, Problem::NotReady, &reason);
        }
    }
    applied.and(recorded)?;
    check::note_stale_environments(ctx, &objects);
    check::run_all(ctx, &objects, &earlier_jobs)
}
