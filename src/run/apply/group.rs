//! Writes one group: wave by wave, each with its retries, each try as a list of operations.

use anyhow::Result;

use super::attempt::Attempt;
use super::{dry_run, observe, replace, report, restore, send};
use crate::model::k8s::object::ObjectId;
use crate::plan::apply::groups::{Group, Stage};
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::retry::{self, BeforeWrite, Next};
use crate::plan::apply::state::{ObjectState, Transition, WriteMode};
use crate::plan::apply::{deferral, waves};
use crate::run::record;

type Filter = fn(&Attempt, &ObjectState) -> bool;
/// Gives one transition for each object.
type Operation = fn(&Attempt, &[&ObjectState]) -> Vec<Transition>;

/// One try. Each operation gets the open objects that it is for, so all have an outcome at the end.
const OPERATIONS: [(Filter, Operation); 9] = [
    (|_, _| true, dry_run::without_request),
    (dry_run::lacks_namespace, dry_run::in_fallback_namespace),
    (|_, state| state.is_replacement() && state.cascade().is_none(), replace::validate),
    (needs_delete, replace::detach),
    (needs_delete, replace::delete),
    (|_, state| state.is_replacement(), replace::await_gone),
    (|_, state| state.is_replacement(), replace::delete_tied),
    (|_, _| true, send::put),
    (|_, _| true, send::write),
];

/// The dry run before a step's writes tries no delete.
fn needs_delete(attempt: &Attempt, state: &ObjectState) -> bool {
    state.is_replacement() && attempt.mode != WriteMode::Preflight
}

/// A real run stops after the wave in which an object fails. A preview goes on.
pub fn apply_all<'a>(
    attempt: &Attempt,
    objects: &mut StepObjects,
    groups: impl IntoIterator<Item = &'a Group>,
) -> Result<Vec<ObjectId>> {
    let mut predecessors = Vec::new();
    for group in groups {
        let result = apply(attempt, objects, group);
        predecessors.extend(report::group(attempt.ctx, group.mode, &objects.states(&group.members), objects));
        attempt.ctx.run.cancel.check()?;
        result?;
    }
    Ok(predecessors)
}

fn apply(attempt: &Attempt, objects: &mut StepObjects, group: &Group) -> Result<()> {
    if attempt.mode.is_dry_run() {
        apply_with_retry(attempt, objects, &waves::next(objects, &group.members, attempt.mode));
        return Ok(());
    }
    let (blocked, mut open) = deferral::split(&group.members, objects);
    objects.advance_each(&blocked, |_| Transition::Deferred);
    while !open.is_empty() {
        if group.stage != Stage::InventoryNamespace {
            record::intent(attempt.ctx, attempt.client, objects)?;
        }
        let wave = waves::next(objects, &open, attempt.mode);
        apply_with_retry(attempt, objects, &wave);
        restore::after_deletes(attempt, objects, &wave, group);
        report::stop_on_failure(objects)?;
        open = group.members.iter().copied().filter(|at| objects[*at].is_open()).collect();
    }
    Ok(())
}

/// Ends when each member has an outcome that another try would not change, or at `--timeout`.
pub fn apply_with_retry(attempt: &Attempt, objects: &mut StepObjects, members: &[usize]) {
    let Attempt { ctx, mode, .. } = *attempt;
    let mut backoff = attempt.client.backoff();
    loop {
        apply_once(attempt, objects, members);
        let mut retries = Vec::new();
        for &at in members {
            let state = &mut objects[at];
            if attempt.may_defer && deferral::awaits_repair(state, attempt.pending_writes) {
                state.advance(Transition::Deferred);
            }
            match state.error().map(|error| retry::after_error(state, error, mode, attempt.options)) {
                Some(Next::Fallback(change)) => state.advance(Transition::Reopened(change)),
                Some(Next::Retry) => retries.push(at),
                Some(Next::Fail) | None => {}
            }
        }
        if members.iter().any(|at| objects[*at].is_open()) {
            continue;
        }
        let first = retries.first().map(|at| &objects[*at]);
        let Some((id, error)) = first.and_then(|state| Some((&state.object.id, state.error()?))) else {
            return;
        };
        ctx.run.events.note_retry(ctx.run.options.timeout, &format!("{id}: {error}"));
        ctx.progress(format!("retrying {id}"));
        if !backoff.again().unwrap_or(false) {
            return;
        }
        let before: Vec<_> = objects.states(&retries).into_iter().map(BeforeWrite::of).collect();
        observe::again(attempt, objects, &retries);
        objects.advance(&retries, |states| {
            states
                .iter()
                .zip(&before)
                .map(|(state, before)| retry::after_reread(state, before, mode))
                .collect()
        });
    }
}

fn apply_once(attempt: &Attempt, objects: &mut StepObjects, members: &[usize]) {
    for (is_for, operation) in OPERATIONS {
        let mut chosen = members.to_vec();
        chosen.retain(|at| objects[*at].is_open() && is_for(attempt, &objects[*at]));
        objects.advance(&chosen, |states| operation(attempt, states));
    }
}
