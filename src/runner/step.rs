//! One step from start to end: its actions, its render and the read of its objects, and then the runner.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use anyhow::bail;

use super::action::Actions;
use super::{Runner, guards, namespaces, observe, report, warnings};
use crate::command::Command;
use crate::command::View;
use crate::context::Ending;
use crate::context::{RunContext, StepChanges, StepContext, StepResult};
use crate::drift::corrections::Autoscaled;
use crate::helm::{keep, takeover};
use crate::hooks::schedule::HookState;
use crate::inventory::lock;
use crate::inventory::store::Overtaken;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::plan::change::ChangeOptions;
use crate::plan::restarts;
use crate::plan::state::ObjectState;
use crate::render::summary::RenderSummary;
use crate::render::{self, Render, Rendered};
use crate::sys::cancel::Cancelled;

/// `on_render` is called if the step renders now.
pub fn run(
    run: &RunContext,
    index: usize,
    render: Render,
    mut summaries: Vec<Option<Arc<RenderSummary>>>,
    earlier: &StepChanges,
    on_render: impl Fn(&Rendered),
) -> StepResult {
    let step = &run.steps[index];
    run.announce(index);
    let mut result = StepResult::default();
    let work = || {
        if run.runs_actions(step) {
            Actions { cluster: run.cluster, step, view: run.view, approved: run.approved }
                .run(&mut result.proposal)?;
        }
        let follows_writes = !earlier.changed.is_empty() || !earlier.pending_writes.is_empty();
        let mut render = render;
        loop {
            let rendered = render::finish(run, index, render, &mut summaries, follows_writes, &on_render)?;
            let ctx = StepContext { run, step, summaries: &summaries, earlier };
            match prepare(ctx, rendered).and_then(|runner| runner.run(&mut result)) {
                Err(error) if error.is::<Overtaken>() => render = Render::Later,
                ended => return ended,
            }
        }
    };
    let ended = work();
    run.events.end_progress(step);
    match ended {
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

/// Reads the live objects, and refuses the step for what is wrong already.
fn prepare(ctx: StepContext, rendered: Rendered) -> Result<Runner> {
    let StepContext { run, step, .. } = ctx;
    let without_writes = |objects| Ok(Runner::new(ctx, objects, ChangeOptions::default(), None));
    if run.command.is_lint() {
        report::list(ctx, rendered.objects);
        return without_writes(Vec::new());
    }
    if rendered.objects.is_empty() && step.inventory.is_none() {
        return without_writes(Vec::new());
    }
    let client = ctx.client()?;
    if let Command::Check(_) = run.command {
        return without_writes(observe::resolve_without_reading(&client, rendered.objects));
    }
    rendered.charts.refuse_missing_crds(step)?;
    // The step may have been rendered only now, or the run may have connected only now.
    render::namespace_flag::refuse_unused(run, ctx.summaries)?;
    lock::open_inventories(run, &run.cluster.client()?, ctx.summaries)?;
    if rendered.basis.as_ref().is_some_and(|basis| basis.is_outdated(run, ctx.step.index)) {
        bail!(Overtaken);
    }
    let Rendered { objects, unselected, charts, .. } = rendered;
    let mut options = ChangeOptions {
        from_helm: HashMap::new(),
        // An autoscaler counts even if `-l` leaves it out.
        autoscaled: Autoscaled::among(objects.iter().chain(&unselected), client.namespace()),
        own_uids: run.inventories.own_uids(),
        releases: charts.releases.iter().filter_map(|release| release.helm_name.clone()).collect(),
        force_apply: run.options.force_apply,
        recreate_immutable: run.options.recreate_immutable,
    };
    let mut objects = observe::fetch_live(ctx, &client, objects, &options);
    run.cancel.check()?;
    options.from_helm = takeover::read(&client, step, ctx.summaries, &charts.releases, &objects)?;
    for state in objects.iter_mut().filter(|state| options.from_helm.contains_key(&state.object.id)) {
        state.replace_source(state.object.value.clone(), &options);
    }
    let mut left_out = observe::resolve_without_reading(&client, unselected);
    if step.restarts_on_config_change {
        let others = left_out.iter_mut().filter(|it| restarts::is_config(it) || restarts::is_workload(it));
        observe::refetch_live(&client, &options, &mut Vec::from_iter(others));
        for state in objects.iter().chain(&left_out).filter(|it| restarts::is_config(it)) {
            if let Live::Unknown(error) = state.live() {
                bail!(
                    "{}: restartOnConfigChange has to read {}: {error}",
                    step.name(),
                    state.object.id.located()
                );
            }
        }
        restarts::keep_revisions(&mut objects, &options);
    }
    let all = Vec::from_iter(objects.iter().chain(&left_out));
    let has_charts = !charts.releases.is_empty();
    let hooks = HookState::read(ctx, &client, charts.releases, &all)?;
    // Random values matter to what is live, to the digest of the hooks, and to that of a review.
    let minds_random_values = !left_out.is_empty()
        || run.approved.is_some()
        || run.view == Some(View::Diff)
        || objects
            .iter()
            .any(|it| it.hook.is_some() || it.may_exist() && !kinds::is_namespace_or_crd(&it.object.id));
    let has_work = || objects.iter().any(ObjectState::is_open_write) || hooks.has_own_reason(&all);
    let refusals = if has_charts && minds_random_values && has_work() {
        keep::keep_values(ctx, &client, &options, &mut objects, &mut left_out)?
    } else {
        HashMap::new()
    };
    if step.restarts_on_config_change {
        restarts::advance_revisions(&mut objects, &left_out, &options);
    }
    let settlement = hooks.schedule(&options, &mut objects, &left_out)?;
    for state in objects.iter_mut().filter(|state| state.is_open_write()) {
        refusals.get(&state.object.id).into_iter().for_each(|error| state.fail(error.clone()));
    }
    if !run.command.is_status() {
        guards::refuse_losses(ctx, &client, Vec::from_iter(&mut objects));
    }
    if !run.command.is_preview() {
        namespaces::refuse_unknown_kinds(ctx, &mut objects);
        report::failures(ctx, &objects, Ok(()))?;
    }
    if !run.command.is_status() {
        namespaces::refuse_or_await(ctx, &client, &mut objects)?;
    }
    lock::refuse_wrong_directory(ctx, &client)?;
    warnings::warn_of_other_images(ctx, &objects);
    warnings::warn_of_moved_accounts(&client, objects.iter().map(|state| &state.object));
    for warning in objects.iter().filter_map(|state| options.autoscaled.warning(&state.object)) {
        ctx.warn(warning);
    }
    Ok(Runner::new(ctx, objects, options, settlement))
}
