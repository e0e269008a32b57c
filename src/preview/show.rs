//! The preview of a step: it predicts each group with a dry run, and shows the outcomes.

use std::collections::HashSet;

use anyhow::Result;

use super::diff::Diff;
use super::fields;
use super::pending::PendingWrites;
use super::predict::Predictor;
use crate::check;
use crate::cluster::write_client::WriteClient;
use crate::command::View;
use crate::context::{StepContext, StepResult};
use crate::hooks::waves;
use crate::plan::outcome::{self, Outcome};
use crate::plan::{batches, tasks};
use crate::prune::candidates::PendingWrite;
use crate::report::Problem;
use crate::runner::planner::StepPlan;
use crate::runner::replace::Replacer;
use crate::runner::send::Sender;
use crate::runner::{report, warnings};
use crate::text::indented;

/// Shows what the plan would do. It goes on after an object has failed, to report them all.
pub fn show(ctx: StepContext, view: View, plan: StepPlan, result: &mut StepResult) -> Result<()> {
    let (StepContext { run, step, summaries, earlier }, client) = (ctx, &ctx.client()?);
    let mut objects = Vec::from_iter(plan.objects.into_iter().map(Outcome::from));
    // The earlier steps have stored nothing, so the live objects do not show their writes.
    for outcome in objects.iter_mut().filter(|outcome| outcome.is_write()) {
        earlier
            .pending_writes
            .change_after_earlier_step(&outcome.object)
            .into_iter()
            .for_each(|it| outcome.retry_with(it));
    }
    let mut pending = PendingWrites::of(&objects);
    result.changes.pending_writes.extend(pending.clone());
    pending.extend(earlier.pending_writes.clone());
    fields::validate(client, &run.valid_shapes, &pending, &mut objects, usize::MAX);

    let (writes, total) = (WriteClient::dry_run(client), Some(objects.len()));
    let sender =
        Sender { wants_stored: view != View::Lines, total, ..Sender::new(writes, step, &plan.options) };
    let predictor = Predictor {
        sender,
        replacer: &Replacer::new(client, summaries, None),
        pending: &pending,
        view: Some(view),
    };
    let listed = run.inventories.store(step.index).map(|store| Vec::from_iter(store.entries.keys().cloned()));
    let diff = Diff { client, step, listed: listed.unwrap_or_default(), is_status: view == View::Status };
    let last_wave = objects.iter().map(|outcome| outcome.wave).max().unwrap_or_default();
    for group in Vec::from_iter(
        (0..=last_wave).flat_map(|wave| tasks::groups_of(&objects, wave, ctx.inventory_namespace())),
    ) {
        if client.has_lost_cluster() && outcome::has_failure(&objects) {
            break;
        }
        let members = batches::sorted(&objects, &group.members);
        for (at, predicted) in members.iter().zip(predictor.predict(&objects, &members)) {
            objects[*at] = predicted;
        }
        match view {
            View::Lines => report::lines(run.events, step, &group, &objects, true),
            View::Diff | View::Status => result.changes.predecessors.extend(diff.show(&group, &objects)),
        }
        run.cancel.check()?;
    }

    predictor.note_unvalidated_kinds(&objects);
    if view == View::Diff {
        diff.propose(&objects, &earlier.pending_writes, &mut result.proposal);
    }
    warnings::warn_of_remaining(writes, &objects);
    let ended = warnings::refuse_server_warnings(client, step, &objects);
    let ended = report::failures(ctx, objects.iter().map(|outcome| (&**outcome, outcome.error())), ended);
    if view == View::Status {
        for (id, reason) in check::unready_objects(&ctx.checks(&objects, &[], &true.into()))? {
            run.events.add_finding(step.index, id, Problem::NotReady, &reason);
        }
    } else {
        due_hooks(&objects).into_iter().for_each(|hooks| {
            run.events.note(format!("{}: these hooks would run, in this order:\n{hooks}", step.name()))
        });
    }
    ended?;

    if view != View::Status {
        result.changes.extend(report::changes(ctx, &objects));
    }
    let awaited: HashSet<_> = (0..last_wave).flat_map(|wave| waves::awaited(&objects, wave, false)).collect();
    for (at, outcome) in objects.iter().enumerate().filter(|(_, outcome)| outcome.is_write()) {
        let is_awaited = run.checks.apply_to(step) || awaited.contains(&at);
        let write = if is_awaited { PendingWrite::Awaited } else { PendingWrite::Sent };
        result.changes.previewed_writes.insert(outcome.object.id.clone(), write);
    }
    Ok(())
}

/// A line for each, if there are any.
fn due_hooks(objects: &[Outcome]) -> Option<String> {
    let mut hooks: Vec<_> =
        objects.iter().filter_map(|outcome| Some((outcome, outcome.hook.as_ref()?.due?))).collect();
    hooks.sort_by_key(|(outcome, _)| outcome.wave);
    let titles = Vec::from_iter(
        hooks.iter().map(|(outcome, phase)| format!("{} ({})", outcome.object.id.located(), phase.word())),
    );
    (!titles.is_empty()).then(|| indented(&titles.join("\n")))
}
