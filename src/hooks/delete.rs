//! The hooks before and after a step's `--delete`. Nothing is left of those that pass.

use anyhow::Result;

use super::annotations::{self, DeletePolicy, Phase};
use super::{due, waves};
use crate::approval::changes::Approval;
use crate::context::{RunContext, StepChanges, StepContext};
use crate::helm::keep;
use crate::inventory::format::Unfinished;
use crate::k8s::object::{Object, SourceId};
use crate::plan::change::ChangeOptions;
use crate::prune::candidates::{Candidate, Facts};
use crate::prune::cascade::DATA_KINDS;
use crate::render::summary::Summaries;
use crate::runner::{Runner, observe, report};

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
    pub fn begin(&self, going: &[&Candidate], facts: &Facts) -> Result<bool> {
        let Self { run, index, sources, .. } = *self;
        if run
            .inventories
            .store(index)
            .is_some_and(|store| store.hooks.unfinished == Some(Unfinished::Delete))
        {
            return Ok(true);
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
        self.run(Phase::Before)?;
        if let (Some(writer), Some(mut store), None) =
            (&run.writer, run.inventories.store(index), run.options.selector())
            && store.exists()
        {
            store.hooks.unfinished = Some(Unfinished::Delete);
            store.save(writer, &run.client()?)?;
        }
        Ok(true)
    }

    pub fn run(&self, phase: Phase) -> Result<()> {
        let Self { run, index, summaries, sources } = *self;
        let ctx =
            StepContext { run, index, step: &run.steps[index], summaries, earlier: &StepChanges::default() };
        let hooks = sources.iter().filter(|source| due::runs_on_delete(&source.value, phase));
        let hooks: Vec<_> = hooks.map(|hook| hook.clone().with_id(SourceId::of(&hook.value))).collect();
        if hooks.is_empty() {
            return Ok(());
        }
        let options = ChangeOptions::default();
        let mut objects = observe::fetch_live(ctx, &run.client()?, hooks, &options);
        if !matches!(run.approval, Approval::NotNeeded) && ctx.step.may_have_charts() {
            keep::find_twins(ctx, objects.iter_mut().collect())?;
        }
        for state in &mut objects {
            if let Some(hook) = &mut state.hook {
                hook.spec.policies.push(DeletePolicy::Succeeded);
                hook.is_shown = true;
            }
            state.make_due(phase, &options);
        }
        waves::assign(&mut objects, None);
        report::failures(ctx, &objects, Ok(()))?;
        let outcome = Runner::new(ctx, objects, options, None).run().outcome;
        run.events.progress(ctx.step.name(), None);
        outcome
    }
}
