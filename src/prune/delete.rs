//! `--delete`: renders every step, and hands the objects of the targets to the prune.

use anyhow::Result;

use crate::context::RunContext;
use crate::context::StepResult;
use crate::hooks::{delete, markers};
use crate::inventory::lock;
use crate::render::summary::Summaries;
use crate::render::{self, Render};
use crate::runner::observe;

pub fn delete(
    run: &RunContext,
    renders: Vec<Render>,
    summaries: &mut Summaries,
    results: &mut [StepResult],
) -> Result<()> {
    let client = run.cluster.client()?;
    let finish = |(index, render)| render::finish(run, index, render, summaries, false, |_| ());
    let renders: Vec<_> = renders.into_iter().enumerate().map(finish).collect::<Result<_>>()?;
    render::namespace_flag::refuse_unused(run, summaries)?;
    lock::open_inventories(run, &client, summaries)?;
    let (mut objects, mut pending) = (Vec::new(), Vec::new());
    for (index, (step, mut rendered)) in run.steps.iter().zip(renders).enumerate() {
        if rendered.basis.as_ref().is_some_and(|basis| basis.is_outdated(run, index, &rendered.charts)) {
            rendered = render::finish(run, index, Render::Later, summaries, false, |_| ())?;
        }
        if step.is_target {
            delete::refuse_unselected(step, &rendered.objects, &rendered.unselected)?;
        }
        if step.is_target && run.writer.is_some() && run.options.selector().is_none() {
            let sources = Vec::from_iter(rendered.objects.iter().map(|object| &object.value));
            let charts = Vec::from_iter(rendered.charts.releases.iter().map(|release| release.name.as_str()));
            pending.extend(markers::find(&client, step, &sources, &charts)?);
        }
        objects.push(
            observe::resolve_without_reading(&client, rendered.objects)
                .into_iter()
                .map(|state| state.object)
                .collect(),
        );
    }
    run.events.flush();
    super::delete_targets(run, &client, summaries, &objects, results)?;
    markers::delete(run.write_client(&client), &pending)
}
