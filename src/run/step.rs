//! One step from start to end: actions, render, apply, checks.

use anyhow::{Context, Result};

use super::apply::Apply;
use super::render::{self, Render};
use super::{RunContext, action, check};
use crate::discover::kustomize::tree::Missing;
use crate::model::event::Event;
use crate::model::k8s::object::Object;
use crate::model::options::Intent;
use crate::model::step::Step;
use crate::tool::cancel::Cancelled;

/// A run, as seen from one of its steps.
#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub run: &'a RunContext<'a>,
    pub index: usize,
    pub step: &'a Step,
}

impl StepContext<'_> {
    pub fn emit(&self, event: Event) {
        self.run.events.emit(self.index, event);
    }

    pub fn progress(&self, activity: impl AsRef<str>) {
        self.run.events.progress(self.step.name(), Some(activity.as_ref()));
    }
}

/// Tells whether the step succeeded. `on_render` is called if the step renders now.
pub fn run(run: &RunContext, index: usize, render: Render, on_render: impl FnOnce(&[Object])) -> bool {
    let ctx = StepContext { run, index, step: &run.steps[index] };
    ctx.emit(Event::Step { dir: ctx.step.name(), number: index + 1, total: run.steps.len() });
    let result = converge(ctx, render, on_render);
    run.events.progress(ctx.step.name(), None);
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
    let intent = run.options.intent;
    if run.runs_actions(step) {
        action::run_all(ctx)?;
    }
    let rendered = match render {
        Render::Failed(error) => return Err(error),
        Render::Done(rendered) if !rendered.is_outdated() => rendered,
        Render::Done(_) | Render::Later => {
            let rendered = match render::now(run, step) {
                Err(error) if error.is::<Missing>() && intent.is_preview() && !step.actions.is_empty() => {
                    Err(error).context("cannot preview a step whose inputs its action has yet to write")
                }
                other => other,
            }?;
            on_render(&rendered.objects);
            rendered
        }
    };
    let mut apply = Apply::new(ctx, rendered.objects);
    let mut earlier_jobs = Vec::new();
    match intent {
        Intent::ClientDryRun => apply.list(),
        _ if apply.items.is_empty() && step.inventory.is_none() => {}
        Intent::ChecksOnly => apply.place(run.cluster()?),
        _ => {
            let cluster = run.cluster()?;
            run.inventories.open(run, cluster)?;
            apply.look(cluster)?;
            earlier_jobs = check::earlier_jobs(ctx, cluster, &apply.items)?;
            apply.converge(cluster, &rendered.autoscaled)?;
        }
    }
    if !intent.is_preview() {
        check::run_all(ctx, &apply.items, &earlier_jobs)?;
    }
    Ok(())
}
