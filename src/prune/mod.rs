//! The end of a run: what an inventory lists and its step no longer renders is handed over,
//! forgotten, kept or pruned. `--delete` does the same with all that its targets have.

pub mod candidates;
pub mod cascade;
mod decide;
pub mod delete;
pub mod facts;
mod needs;
pub mod owners;
mod pruner;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use self::candidates::{Prune, PruneStep, Role, Verdict};
use self::pruner::Pruner;
use crate::cluster::client::Client;
use crate::cluster::discovery;
use crate::command::Removal;
use crate::command::View;
use crate::context::{RunContext, StepResult};
use crate::error::MultiError;
use crate::inventory::departed;
use crate::k8s::object::Object;
use crate::render;
use crate::render::summary::{RenderSummary, Summaries};
use crate::steps::step::Step;
use crate::sys::pool;

pub fn after_steps(run: &RunContext, summaries: &Summaries, results: &mut [StepResult]) -> Result<()> {
    let Some(client) = &run.cluster.connected_client() else { return Ok(()) };
    if run.steps.iter().all(|step| step.inventory.is_none()) {
        return Ok(());
    }
    let succeeded = Vec::from_iter(results.iter().map(StepResult::has_succeeded));
    departed::note_dependencies(
        run,
        client,
        summaries,
        (0..run.steps.len()).filter(|index| succeeded[*index]),
    )?;
    if run.options.selector().is_some() {
        if run.removal == Removal::Prune {
            run.events.note("nothing is pruned in a run with -l");
        }
        return Ok(());
    }
    if let Some(writer) = run.writer.as_ref().filter(|_| run.removal == Removal::Prune) {
        writer.confirm(client, |_| true)?;
    }
    let role = |index: usize| if succeeded[index] { Role::Applied } else { Role::Untouched };
    let mut prune = Prune::new(run.removal, None, facts::steps(run, client, summaries, role));
    let all_steps_succeeded = run.selected_steps().all(|(index, _)| succeeded[index])
        && summaries.iter().all(|summary| summary.as_ref().is_some_and(|summary| !summary.may_be_truncated));
    // After a failure, entries are only handed over. `--status` deletes nothing, and names what it can.
    if !all_steps_succeeded && run.view != Some(View::Status) {
        let candidates = std::mem::take(&mut prune.candidates);
        prune.candidates = candidates.into_iter().filter(|candidate| prune.has_moved(candidate)).collect();
    }
    carry_out(run, client, summaries, prune, results)
}

/// Deletes what the targets render and list. `objects` has those that each step renders and `-l` selects.
pub fn delete_targets(
    run: &RunContext,
    client: &Client,
    summaries: &Summaries,
    objects: &[Vec<Object>],
    results: &mut [StepResult],
) -> Result<()> {
    for (step, summary) in run.steps.iter().zip(summaries).filter(|(step, _)| !step.is_target) {
        summary.as_deref().map_or(Ok(()), refuse_truncated).with_context(|| {
            format!("nothing is deleted, as the dependency {} may have the same objects", step.name())
        })?;
    }
    departed::note_dependencies(run, client, summaries, 0..run.steps.len())?;
    departed::note_staying_dependencies(run, summaries);
    let role = |index: usize| {
        if run.steps[index].is_target { Role::Deleted(&objects[index]) } else { Role::Untouched }
    };
    let prune = Prune::new(run.removal, run.options.selector(), facts::steps(run, client, summaries, role));
    carry_out(run, client, summaries, prune, results)
}

fn carry_out(
    run: &RunContext,
    client: &Client,
    summaries: &Summaries,
    prune: Prune,
    results: &mut [StepResult],
) -> Result<()> {
    if prune.candidates.is_empty() && !prune.removal.is_delete() {
        return Ok(());
    }
    let mut facts = facts::read_candidates(client, &prune);
    facts.pending = results.iter().flat_map(|result| result.changes.previewed_writes.clone()).collect();
    facts.kept_in_diff = run.approved.map(|approved| approved.kept.clone()).unwrap_or_default();
    let could_go =
        |candidate| matches!(decide::judge_alone(&prune, candidate, &facts), None | Some(Verdict::LeftOver));
    let skipped = if run.options.skip_deps && prune.candidates.iter().any(could_go) {
        match render::skipped_dependencies(run) {
            // A run that only names what is left over must not fail on a step that it leaves out.
            Err(_) if prune.removal == Removal::None => Vec::new(),
            renders => usable_renders(run, renders?, prune.removal)?,
        }
    } else {
        Vec::new()
    };
    // The new binding has a shorter lifetime, so it can borrow from `skipped`.
    let mut prune = prune;
    for (name, summary) in &skipped {
        discovery::resolve(
            client,
            summary.objects.iter().map(|it| (it.api_version.clone(), it.id.kind.clone())).collect(),
        );
        prune.add_step(PruneStep {
            name: name.clone(),
            role: Role::Untouched,
            depends_on: Vec::new(),
            desired: client.desired([summary]),
            inventory: None,
        });
    }
    let pruned = Pruner::new(run, client, &prune, facts, results).run(summaries);
    run.cancel.check()?;
    let has_passed = pruned.is_ok();
    let mut errors = Vec::from_iter(pruned.err());
    if run.view == Some(View::Diff) {
        for (index, _) in
            prune.steps.iter().enumerate().filter(|(_, step)| matches!(step.role, Role::Deleted(_)))
        {
            if let Some(store) =
                run.inventories.store(index).filter(|store| store.exists() && store.entries.is_empty())
            {
                run.events
                    .note(format!("a real run would delete the inventory {}, with its history", store.name));
                results[index].proposal.add_inventory_delete(index, &store.name);
            }
        }
    }
    if let Some(writer) = &run.writer {
        let touched =
            (0..run.steps.len()).filter(|index| !matches!(prune.steps[*index].role, Role::Untouched));
        let save = |index| {
            let mut store = run.inventories.store(index)?;
            if prune.removal.is_delete() && prune.selector.is_none() && store.entries.is_empty() {
                store.dependencies.clear();
                if has_passed {
                    store.hooks = Default::default();
                }
            }
            store.save(writer, client).err()
        };
        errors.extend(pool::REQUESTS.map(touched, save).into_iter().flatten());
    }
    MultiError::result(errors)
}

/// A skipped dependency that cannot be rendered stops every delete, unless it has an inventory to go by.
fn usable_renders(
    run: &RunContext,
    renders: Vec<(Step, Result<Arc<RenderSummary>>)>,
    removal: Removal,
) -> Result<Vec<(String, Arc<RenderSummary>)>> {
    let mut usable = Vec::new();
    for (step, summary) in renders {
        let name = step.name();
        let summary = summary.and_then(|summary| refuse_truncated(&summary).map(|()| summary));
        match summary {
            Ok(summary) => usable.push((name, summary)),
            Err(_) if removal == Removal::None => {}
            Err(error) if step.inventory.is_some() => {
                run.events.warn(format!("only the inventory of the skipped dependency {name} tells what it has, as it does not render: {error:#}"));
            }
            Err(error) => return Err(error).context(format!("nothing is deleted, as the skipped dependency {name} may have the same objects and does not render")),
        }
    }
    Ok(usable)
}

fn refuse_truncated(summary: &RenderSummary) -> Result<()> {
    ensure!(!summary.may_be_truncated, "its `render` command may have more objects to print");
    Ok(())
}
