//! One step from start to end: actions, render, apply, checks.

use anyhow::{Context, Result};

use super::apply::Apply;
use super::render::{self, Render};
use super::{Run, action, check};
use crate::discover::kustomize::tree::Missing;
use crate::model::event::Event;
use crate::model::k8s::object::Object;
use crate::model::options::Intent;
use crate::model::step::Step;
use crate::tool::cancel::Cancelled;

/// A run, as seen from one of its steps.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub run: &'a Run<'a>,
    pub index: usize,
    pub step: &'a Step,
}

impl Turn<'_> {
    pub fn emit(&self, event: Event) {
        self.run.out.emit(self.index, event);
    }

    pub fn progress(&self, activity: impl AsRef<str>) {
        self.run.out.progress(self.step.name(), Some(activity.as_ref()));
    }
}

/// Tells whether the step succeeded. `on_render` is called if the step renders now.
pub fn run(run: &Run, index: usize, render: Render, on_render: impl FnOnce(&[Object])) -> bool {
    let turn = Turn { run, index, step: &run.steps[index] };
    turn.emit(Event::Step { dir: turn.step.name(), number: index + 1, total: run.steps.len() });
    let result = converge(turn, render, on_render);
    run.out.progress(turn.step.name(), None);
    if let Err(error) = &result
        && !run.cancel.is_raised()
        && !error.is::<Cancelled>()
    {
        run.out.fail(Some(index), error);
    }
    run.out.finish_step(index);
    result.is_ok()
}

fn converge(turn: Turn, render: Render, on_render: impl FnOnce(&[Object])) -> Result<()> {
    let Turn { run, step, .. } = turn;
    let intent = run.options.intent;
    if run.runs_actions(step) {
        action::run_all(turn)?;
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
    let mut apply = Apply::new(turn, rendered.objects);
    let mut earlier_jobs = Vec::new();
    match intent {
        Intent::ClientDryRun => apply.list(),
        _ if apply.items.is_empty() && step.inventory.is_none() => {}
        Intent::ChecksOnly => apply.place(run.cluster()?),
        _ => {
            let cluster = run.cluster()?;
            run.ledger.open(run, cluster)?;
            apply.look(cluster)?;
            earlier_jobs = check::earlier_jobs(turn, cluster, &apply.items)?;
            apply.converge(cluster, &rendered.autoscaled)?;
        }
    }
    if !intent.is_preview() {
        check::run_all(turn, &apply.items, &earlier_jobs)?;
    }
    Ok(())
}
