//! `--delete`: finds every object of the plan, and has those of the targets deleted.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::context::RunContext;
use super::render::{self, Render};
use super::{apply, lock, planning, prune};
use crate::model::step::Step;
use crate::plan::summary::{RenderSummary, Summaries};

pub fn run(run: &RunContext, renders: Vec<Render>, summaries: &mut Summaries) -> Result<()> {
    let client = run.client()?;
    let mut objects = Vec::new();
    for (index, render) in renders.into_iter().enumerate() {
        let rendered = render::finish(run, index, render, summaries, |_| ())?;
        objects.push(
            apply::observe::resolve_without_reading(run, &client, rendered.objects)
                .into_iter()
                .map(|state| state.object)
                .collect(),
        );
    }
    lock::open_inventories(run, &client, summaries)?;
    run.events.flush();
    prune::delete_targets(run, &client, summaries, &objects, &|| render_skipped_dependencies(run))
}

/// What `--skip-deps` leaves out is not written, but its objects must not be deleted either.
pub fn render_skipped_dependencies(run: &RunContext) -> Result<Vec<(Step, Result<Arc<RenderSummary>>)>> {
    let render = |step: Step| {
        let summary =
            render::now(run, &step).and_then(|rendered| rendered.summary.context("it was not rendered"));
        (step, summary)
    };
    Ok(planning::skipped_dependencies(run.command, run.options, &run.cancel)?
        .into_iter()
        .map(render)
        .collect())
}
