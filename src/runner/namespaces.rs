//! Namespaces and kinds that a step's objects need, and that neither the cluster nor the step has.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::cluster::backoff::Backoff;
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::k8s::kinds;
use crate::k8s::live::Live;
use crate::plan::groups;
use crate::plan::planned::AwaitedNamespace;
use crate::plan::planned::Planned;
use crate::preview::fields;
use crate::render::summary;
use crate::render::summary::Summaries;
use crate::steps::step::Step;
use crate::sys::pool;
use crate::text;

/// Refuses the step before its first write, unless something in the plan could bring the namespaces.
pub fn refuse_or_await(ctx: StepContext, client: &Client, objects: &mut [Planned]) -> Result<()> {
    let StepContext { run, step, summaries, .. } = ctx;
    let missing = find_missing(ctx, client, objects);
    if missing.is_empty() {
        return Ok(());
    }
    let is_missing = |planned: &Planned| missing.contains(&planned.object.id.namespace);
    // A preview cannot tell what an operator would do, just as with a kind that is not served.
    let may_wait = run.writer.is_some();
    let has_operator = may_wait
        && objects
            .iter()
            .any(|planned| !is_missing(planned) && may_be_operator(planned.object.id.group_kind()));
    let follows_operator = may_wait
        && summary::all_objects(&summaries[..step.index])
            .any(|object| may_be_operator(object.id.group_kind()));
    for name in &missing {
        let command = text::kubectl(run.options, &["create", "namespace", name]);
        let fault = format!("{}: the namespace {name} does not exist", step.name());
        let advice = format!("add it to the source, or run: {command}");
        let has_project = objects.iter().any(|planned| groups::is_project_for(&planned.object.id, name));
        if !has_project && (has_operator || follows_operator) {
            ctx.run.events.note(format!("{fault} yet; unless something in the plan creates it, {advice}"));
        }
        if has_project || has_operator {
            let awaited =
                if has_project { AwaitedNamespace::FromProject } else { AwaitedNamespace::FromOperator };
            for planned in objects.iter_mut().filter(|planned| planned.object.id.namespace == *name) {
                planned.awaited_namespace = Some(awaited);
            }
        } else if !may_wait {
            // The preview goes on, and fails for each object, so that it reports the other errors too.
            ctx.run.events.note(format!("{fault}; {advice}"));
        } else if !follows_operator || !appears(ctx, client, name)? {
            bail!("{fault}; {advice}");
        }
    }
    Ok(())
}

/// Refuses each object whose kind is not served, unless something in the plan could bring it.
pub fn refuse_unknown_kinds(steps: &[Step], summaries: &Summaries, own: &Step, objects: &mut [Planned]) {
    let may_bring = |kind: (&str, &str)| may_be_operator(kind) || kind == kinds::API_SERVICE;
    let is_unknown = |planned: &Planned| {
        matches!(planned.live(), Live::Unserved(_)) && planned.is_unserved() && !planned.awaits_planned_crd()
    };
    // A step that does not depend on this one may run beside it.
    let mut follows = Vec::new();
    for step in steps {
        follows.push(step.index == own.index || step.depends_on.iter().any(|earlier| follows[*earlier]));
    }
    let mut others = steps.iter().zip(summaries).zip(follows).filter(|(_, follows)| !follows);
    let may_come = !own.actions.is_empty()
        || others.any(|((step, summary), _)| {
            !step.actions.is_empty()
                || summary.as_ref().is_none_or(|it| it.objects.iter().any(|it| may_bring(it.id.group_kind())))
        })
        || objects.iter().any(|planned| !is_unknown(planned) && may_bring(planned.object.id.group_kind()));
    for planned in objects.iter_mut().filter(|planned| !may_come && is_unknown(planned)) {
        planned.refusal = planned.read_error().cloned();
    }
}

fn find_missing(ctx: StepContext, client: &Client, objects: &[Planned]) -> Vec<String> {
    let new =
        objects.iter().filter(|planned| matches!(planned.live(), Live::Missing) && !planned.is_idle_hook());
    let mut names: BTreeSet<_> = new.map(|planned| planned.object.id.namespace.as_str()).collect();
    for planned in objects {
        let id = &planned.object.id;
        if id.group_kind() == kinds::NAMESPACE {
            names.remove(id.name.as_str());
        } else if planned.live().uid().is_some() {
            names.remove(id.namespace.as_str());
        }
    }
    names.retain(|name| !name.is_empty() && !ctx.earlier.pending_writes.has_namespace(name));
    // The step's Lease could not have been taken in a namespace that is missing.
    if let Some((writer, inventory)) = ctx.run.writer.as_ref().zip(ctx.step.inventory.as_ref())
        && writer.has_lease(inventory)
    {
        names.remove(inventory.namespace.as_str());
    }
    // A dependency has been applied by now, so asking about its namespaces would only cost time.
    if !names.is_empty() && ctx.run.writer.is_some() {
        for summary in ctx.step.depends_on.iter().flat_map(|earlier| &ctx.summaries[*earlier]) {
            for (id, _) in client.desired([summary]).into_iter().filter(|(_, it)| it.is_selected) {
                names.remove(if id.group_kind() == kinds::NAMESPACE { &*id.name } else { &*id.namespace });
            }
        }
    }
    let stop = client.cancel.child();
    std::thread::scope(|scope| {
        if !names.is_empty() && ctx.run.writer.is_some() {
            scope.spawn(|| fields::validate_ahead(&client.stopped_by(&stop), &ctx.run.valid_shapes, objects));
        }
        let missing = pool::REQUESTS.map(names, |name| client.lacks_namespace(name).then(|| name.to_owned()));
        if missing.iter().any(Option::is_some) {
            stop.raise();
        }
        missing.into_iter().flatten().collect()
    })
}

/// A workload may be an operator, and a custom resource may tell one what to do.
fn may_be_operator(kind: (&str, &str)) -> bool {
    kinds::WORKLOADS.contains(&kind) || !kinds::is_built_in_group(kind.0)
}

fn appears(ctx: StepContext, client: &Client, name: &str) -> Result<bool> {
    let mut backoff = Backoff::polling(ctx.step.timeout, &ctx.run.wind_down);
    client.events.progress(ctx.step, format!("waiting for the namespace {name}"));
    while backoff.sleep_before_retry()? {
        if !client.lacks_namespace(name) {
            return Ok(true);
        }
    }
    Ok(false)
}
