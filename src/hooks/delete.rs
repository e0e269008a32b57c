//! The hooks before and after a step's `--delete`. Nothing is left of those that pass.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::annotations::{self, DeletePolicy, Order, Phase};
use super::{due, waves};
use crate::context::Ending;
use crate::context::StepResult;
use crate::context::{RunContext, StepChanges, StepContext};
use crate::helm::keep;
use crate::inventory::format::Unfinished;
use crate::k8s::object::{Object, SourceId, SourceObject};
use crate::plan::change::ChangeOptions;
use crate::prune::candidates::{Candidate, Facts};
use crate::prune::cascade::DATA_KINDS;
use crate::render;
use crate::render::summary::Summaries;
use crate::runner::planner::{self, StepPlan};
use crate::runner::{guards, observe, report, step};
use crate::steps::step::Step;

/// Refuses a selector that takes objects of a step but not one of its delete hooks. The hook cannot be put off, since it may
/// need those objects, and a later delete may find nothing left to uninstall.
pub fn refuse_unselected(step: &Step, selected: &[SourceObject], unselected: &[SourceObject]) -> Result<()> {
    if selected.iter().any(|it| !annotations::is_hook(&it.value))
        && let Some(hook) = unselected.iter().find(|it| due::is_delete_hook(&it.value))
    {
        bail!(
            "{}: -l leaves out the delete hook {}; select it too, or delete without hooks by {}",
            step.name(),
            hook.id.kubectl_name(),
            match &step.inventory {
                Some(name) => format!("passing only --delete --inventory={name} and -l"),
                None => "using kubectl delete".to_owned(),
            }
        );
    }
    Ok(())
}

/// The delete hooks of one target.
pub struct DeleteHooks<'a> {
    pub run: &'a RunContext<'a>,
    pub index: usize,
    pub summaries: &'a Summaries,
    pub sources: &'a [Object],
}

impl DeleteHooks<'_> {
    /// Runs the hooks before the delete, unless an earlier run has got past them. Tells whether those after it are owed.
    /// `going` has the objects of the step that are about to be deleted.
    pub fn begin(&self, going: &[&Candidate], facts: &Facts, result: &mut StepResult) -> Result<bool> {
        let Self { run, index, sources, .. } = *self;
        match run.inventories.store(index).and_then(|store| store.hooks.unfinished) {
            Some(Unfinished::Delete) => return Ok(true),
            Some(Unfinished::Cleanup) => return Ok(false),
            Some(Unfinished::Apply) | None => {}
        }
        // Data and hooks can outlast a delete, so they do not show that there is something to uninstall.
        let others = Vec::from_iter(sources.iter().filter(|source| !annotations::is_hook(&source.value)));
        let has_only_data = others.iter().all(|source| DATA_KINDS.contains(&source.id.group_kind()));
        let is_telling = |Candidate { id, .. }: &&Candidate| {
            !facts.live(id).is_some_and(annotations::is_hook)
                && (has_only_data || !DATA_KINDS.contains(&id.group_kind()))
        };
        if !others.is_empty() && !going.iter().any(is_telling) {
            // A hook that has failed is still there.
            return Ok(going
                .iter()
                .flat_map(|it| facts.live(&it.id))
                .any(|live| due::runs_on_delete(live, Phase::After)));
        }
        self.run(Phase::Before, result).map(|()| true)
    }

    /// Runs the hooks of a phase, and records that they have passed.
    pub fn run(&self, phase: Phase, result: &mut StepResult) -> Result<()> {
        let Self { run, index, .. } = *self;
        let outcome = self.write(phase, result);
        run.events.end_progress(&run.steps[index]);
        if outcome.is_err() && !run.cancel.is_raised() {
            result.ending = Ending::Failed;
            let other_way = run.steps[index]
                .inventory
                .as_ref()
                .map(|name| format!(", or pass only --delete --inventory={name}"));
            run.events.note(format!(
                "to delete without a hook that cannot pass, take it out of the source{}",
                other_way.unwrap_or_default()
            ));
        }
        outcome?;
        if let (Some(writer), Some(mut store), None) =
            (&run.writer, run.inventories.store(index), run.options.selector())
            && store.exists()
        {
            store.hooks.unfinished =
                Some(if phase == Phase::Before { Unfinished::Delete } else { Unfinished::Cleanup });
            store.save(writer, &run.cluster.client()?)?;
        }
        Ok(())
    }

    fn write(&self, phase: Phase, result: &mut StepResult) -> Result<()> {
        let Self { run, index, summaries, sources } = *self;
        let ctx = StepContext { run, step: &run.steps[index], summaries, earlier: &StepChanges::default() };
        let (client, options) = (&ctx.client()?, ChangeOptions::default());
        // Nothing can run in a Namespace that is gone.
        let is_due = |it: &&Object| {
            due::runs_on_delete(&it.value, phase)
                && (it.id.namespace.is_empty() || !client.lacks_namespace(&it.id.namespace))
        };
        let (hooks, others): (Vec<_>, Vec<_>) = sources.iter().partition(is_due);
        if hooks.is_empty() {
            return Ok(());
        }
        let unresolved = |objects: Vec<&Object>| -> Vec<_> {
            objects.into_iter().map(|it| it.clone().with_id(SourceId::of(&it.value))).collect()
        };
        let hooks = unresolved(hooks);
        render::refuse_inventory_names(run, ctx.step, &hooks)?;
        let mut objects = planner::read(ctx, client, hooks, &options);
        let mut refusals = HashMap::new();
        if ctx.step.may_have_charts() {
            let mut others = observe::resolve_without_reading(client, unresolved(others));
            refusals = keep::keep_values(
                &run.renderer,
                client,
                ctx.step,
                Default::default(),
                &options,
                &mut objects,
                &mut others,
            )?;
        }
        for planned in &mut objects {
            // What an apply has written is left to the delete itself, which knows what has to stay.
            let is_own = planned.is_hook_job()
                || planned.live().value().is_none_or(|live| Order::of(&live).left_out.is_some());
            if let Some(hook) = &mut planned.hook {
                hook.spec.policies.extend(is_own.then_some(DeletePolicy::Succeeded));
                hook.is_shown = true;
            }
            planned.make_due(phase, &options);
            planned.refusal = refusals.remove(&planned.object.id).or(planned.refusal.take());
        }
        waves::assign(&mut objects, None);
        guards::refuse_losses(ctx, client, &mut Vec::from_iter(&mut objects));
        report::refusals(ctx, &objects)?;
        step::carry_out(ctx, StepPlan { objects, options, settlement: None, early: None }, result)
    }
}
