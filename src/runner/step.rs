//! One step from start to end: its actions and its render, and then what the run does with its objects.

use std::sync::Arc;

use anyhow::Result;

use super::action::Actions;
use super::observe;
use super::planner::{self, StepPlan};
use crate::check;
use crate::context::Ending;
use crate::context::{RunContext, StepChanges, StepContext, StepResult};
use crate::inventory::store::Overtaken;
use crate::k8s::object::SourceObject;
use crate::plan::outcome::Outcome;
use crate::preview::show;
use crate::render::summary::RenderSummary;
use crate::render::{self, Render, Rendered};
use crate::sys::cancel::Cancelled;

/// What a run does with the objects of each step.
pub type Work = fn(StepContext, Rendered, &mut StepResult) -> Result<()>;

/// Runs one step, and reports its error. `on_render` is called if the step renders now.
pub fn run(
    run: &RunContext,
    index: usize,
    render: Render,
    mut summaries: Vec<Option<Arc<RenderSummary>>>,
    earlier: &StepChanges,
    on_render: impl Fn(&Rendered),
    work: Work,
) -> StepResult {
    let step = &run.steps[index];
    // Such a step reads its objects beside the first contact, and begins as soon as that has succeeded.
    let reads_early = !run.cluster.is_settled()
        && matches!(&render, Render::Done(rendered, _) if !rendered.objects.is_empty());
    let mut result = StepResult::default();
    let attempt = || {
        if !reads_early {
            run.begin_step(index)?;
        }
        if run.runs_actions(step) {
            Actions { cluster: run.cluster, step, view: run.view, approved: run.approved }
                .run(&mut result.proposal)?;
        }
        let follows_writes = !earlier.changed.is_empty() || !earlier.pending_writes.is_empty();
        let mut render = render;
        loop {
            let rendered = render::finish(run, index, render, &mut summaries, follows_writes, &on_render)?;
            let ctx = StepContext { run, step, summaries: &summaries, earlier };
            match work(ctx, rendered, &mut result) {
                Err(error) if error.is::<Overtaken>() => render = Render::Later,
                ended => return ended,
            }
        }
    };
    let ended = std::thread::scope(|scope| {
        reads_early.then(|| scope.spawn(|| run.begin_step(index)));
        attempt()
    });
    run.events.end_progress(step);
    match run.begin_step(index).map_err(Into::into).and(ended) {
        Ok(()) => result.ending = Ending::Succeeded,
        Err(error) if run.cancel.is_raised() || error.is::<Cancelled>() => {}
        Err(error) => {
            result.ending = Ending::Failed;
            run.events.fail(Some(index), &error);
        }
    }
    run.events.finish_step(index);
    result
}

/// Plans the step, and carries that out. One with neither objects nor an inventory has at most its checks.
pub fn converge(ctx: StepContext, rendered: Rendered, result: &mut StepResult) -> Result<()> {
    if !rendered.objects.is_empty() || ctx.step.inventory.is_some() {
        carry_out(ctx, planner::plan(ctx, rendered)?, result)
    } else if ctx.run.writer.is_some() {
        check_only(ctx, Vec::new())
    } else {
        Ok(())
    }
}

/// Writes the objects of the plan, or shows what that would do.
pub fn carry_out(ctx: StepContext, plan: StepPlan, result: &mut StepResult) -> Result<()> {
    match (&ctx.run.writer, ctx.run.view) {
        (Some(writer), _) => super::execute(ctx, writer, plan, result),
        (None, Some(view)) => show::show(ctx, view, plan, result),
        (None, None) => Ok(()),
    }
}

/// A step with nothing but `exec` checks never connects.
pub fn check_only(ctx: StepContext, objects: Vec<SourceObject>) -> Result<()> {
    let objects = if objects.is_empty() {
        Vec::new()
    } else {
        observe::resolve_without_reading(&ctx.client()?, objects)
    };
    let objects = Vec::from_iter(objects.into_iter().map(Outcome::from));
    check::run_all(&ctx.checks(&objects, &[], &false.into()), ctx.run.checks)
}
