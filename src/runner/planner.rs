//! Plans a step: reads its live objects, decides each change, and refuses what is wrong already.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::send;
use super::{guards, namespaces, observe, report, warnings};
use crate::cluster::client::Client;
use crate::command::View;
use crate::context::StepContext;
use crate::drift::corrections::Autoscaled;
use crate::helm::{keep, takeover};
use crate::hooks::schedule::{HookState, Settlement};
use crate::inventory::lock;
use crate::inventory::store::Overtaken;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::k8s::object::SourceObject;
use crate::kubectl::EarlyKubectl;
use crate::plan::change::ChangeOptions;
use crate::plan::planned::Planned;
use crate::plan::restarts;
use crate::render::{self, Rendered};

/// A preview and a real run start from the same plan.
pub struct StepPlan {
    /// In render order.
    pub objects: Vec<Planned>,
    pub options: ChangeOptions,
    pub settlement: Option<Settlement>,
    pub early: Option<EarlyKubectl>,
}

pub fn plan(ctx: StepContext, rendered: Rendered) -> Result<StepPlan> {
    let (StepContext { run, step, summaries, .. }, client) = (ctx, &ctx.client()?);
    rendered.charts.refuse_missing_crds(step)?;
    // The step may have been rendered only now, or the run may have connected only now.
    render::refuse_inventory_names(run, step, &rendered.objects)?;
    render::namespace_flag::refuse_unused(run, summaries)?;
    lock::open_inventories(run, &run.cluster.client()?, summaries)?;
    if let Some(writer) = &run.writer {
        writer.confirm(client, |name| step.inventory.as_ref() == Some(name))?;
    }
    if rendered.basis.as_ref().is_some_and(|basis| basis.is_outdated(run, step.index, &rendered.charts)) {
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
    // One process is enough for the usual edit, and a pull may have changed every step.
    let is_edited = run.writer.is_some() && run.renderer.edited.get() == Some(&step.index);
    let early = is_edited.then(|| send::start_for_edit(client)).flatten();
    let read = || read(ctx, client, objects, &options);
    let mut objects = if is_edited && !run.options.force_inventory {
        // The guard of an update needs the inventories of other plans, which saves a round trip if they come with the objects.
        run.inventories.with_others(client, run.steps, read, |objects| objects.iter().any(guards::is_update))
    } else {
        read()
    };
    run.begin_step(step.index)?;
    run.cancel.check()?;
    let early = early.or_else(|| run.writer.as_ref().and_then(|_| send::start_early(client, &objects)));
    options.from_helm = takeover::read(client, step, summaries, &charts.releases, &objects)?;
    for planned in objects.iter_mut().filter(|planned| options.from_helm.contains_key(&planned.object.id)) {
        planned.replace_source(planned.object.value.clone(), &options);
    }
    let mut left_out = observe::resolve_without_reading(client, unselected);
    if step.restarts_on_config_change {
        let others = left_out.iter_mut().filter(|it| it.is_config() || restarts::is_workload(it));
        observe::refetch_live(client, &options, &mut Vec::from_iter(others));
        for planned in objects.iter().chain(&left_out).filter(|it| it.is_config()) {
            if let Live::Unknown(error) = planned.live() {
                bail!(
                    "{}: restartOnConfigChange has to read {}: {error}",
                    step.name(),
                    planned.object.id.located()
                );
            }
        }
        restarts::keep_revisions(&mut objects, &options);
    }
    let all = Vec::from_iter(objects.iter().chain(&left_out));
    let has_charts = !charts.releases.is_empty();
    let hooks = HookState::read(ctx, client, charts.releases.clone(), &all)?;
    // Random values matter to what is live, to the digest of the hooks, and to that of a review.
    let minds_random_values = !left_out.is_empty()
        || run.approved.is_some()
        || run.view == Some(View::Diff)
        || objects
            .iter()
            .any(|it| it.hook.is_some() || it.may_exist() && !kinds::is_namespace_or_crd(&it.object.id));
    let has_work = || objects.iter().any(Planned::is_write) || hooks.has_own_reason(&all);
    let refusals = if has_charts && minds_random_values && has_work() {
        keep::keep_values(&run.renderer, client, step, charts, &options, &mut objects, &mut left_out)?
    } else {
        HashMap::new()
    };
    if step.restarts_on_config_change {
        restarts::advance_revisions(&mut objects, &left_out, &options);
    }
    let settlement = hooks.schedule(&options, &mut objects, &left_out)?;
    for planned in objects.iter_mut().filter(|planned| planned.is_write()) {
        planned.refusal = refusals.get(&planned.object.id).cloned();
    }
    // A status only tells how things stand, so nothing in it could be lost.
    if run.view != Some(View::Status) {
        guards::refuse_losses(ctx, client, &mut Vec::from_iter(&mut objects));
        if run.writer.is_some() {
            namespaces::refuse_unknown_kinds(run.steps, summaries, step, &mut objects);
            report::refusals(ctx, &objects)?;
        }
        namespaces::refuse_or_await(ctx, client, &mut objects)?;
    }
    lock::refuse_wrong_directory(ctx, client)?;
    warnings::warn_of_other_images(client, step, &objects);
    warnings::warn_of_moved_accounts(client, objects.iter().map(|planned| &planned.object));
    objects
        .iter()
        .filter_map(|planned| options.autoscaled.warning(&planned.object))
        .for_each(|it| run.events.warn(it));
    Ok(StepPlan { objects, options, settlement, early })
}

/// Reads the live objects and decides each change. A real run first waits for those that are being deleted.
pub fn read(
    ctx: StepContext,
    client: &Client,
    objects: Vec<SourceObject>,
    options: &ChangeOptions,
) -> Vec<Planned> {
    client.events.progress(ctx.step, format!("reading {} objects", objects.len()));
    let mut objects = observe::fetch_live(client, objects, options);
    let mut all = Vec::from_iter(&mut objects);
    if ctx.run.writer.is_some() {
        observe::await_deletions(client, ctx.step, options, &mut all);
    }
    observe::refuse_unwritable(&mut all);
    objects
}
