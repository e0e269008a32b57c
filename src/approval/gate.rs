//! A step's part in an approval: a diff proposes its writes, and a real run is held to them.

use anyhow::Result;

use super::changes::{self, ChangeSet};
use crate::context::StepContext;
use crate::drift::diff;
use crate::error::{ApiError, MultiError};
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::plan::state::{self, ObjectState};
use crate::runner::report;

pub fn propose(ctx: StepContext, objects: &[ObjectState], proposal: &mut ChangeSet) {
    // What an earlier step writes may have to be written again, though it matches the live object now.
    let is_written = |state: &ObjectState| {
        state.change().is_write()
            || state.has_changed()
            || state.due_hook().is_some()
            || ctx.earlier.changed.contains(&state.object.id)
            || ctx.earlier.pending_writes.has(&state.object.id)
    };
    let written = state::positions(objects, is_written);
    for state in written.into_iter().map(|at| &objects[at]) {
        let differs = state.done().filter(|_| state.has_changed()).is_some_and(|done| {
            let [before, after] = report::diff_sides(state, done);
            before.is_null() || diff::sides(before, after).is_some()
        });
        if state.is_replacement() && !differs && state.hook.is_none() && state.done().is_some() {
            ctx.note(format!(
                "a real run would replace {}, though it does not differ",
                state.object.id.located()
            ));
        }
        let is_shown = differs || state.is_replacement() || state.due_hook().is_some();
        let predecessor =
            if state.may_exist() { None } else { report::find_predecessor(ctx, state, objects) };
        proposal.add_write(ctx.step.index, state, predecessor, is_shown);
    }
}

/// Fails if one of the `members` is about to be written in a way that was not approved.
pub fn refuse_other_writes(
    ctx: StepContext,
    objects: &[ObjectState],
    members: impl Iterator<Item = usize>,
) -> Result<()> {
    let Some(approved) = ctx.run.approved else { return Ok(()) };
    // The delete of a replaced object may take others along, which the step then creates again.
    let deleted = objects.iter().filter(|state| state.deletion().is_some());
    let taken_along: Vec<_> = deleted
        .flat_map(|state| &state.cascade)
        .flat_map(|cascade| &cascade.tied)
        .map(ObjectId::of)
        .collect();
    let is_written = |id: &ObjectId| {
        ctx.earlier.changed.contains(id)
            || objects.iter().any(|state| state.has_changed() && state.object.id == *id)
    };
    let writes = members.map(|at| &objects[at]).filter(|state| {
        state.is_open_write() && (state.may_exist() || !taken_along.contains(&state.object.id))
    });
    let errors =
        writes.filter(|state| !approved.allows_write(ctx.step.index, state, is_written)).map(|state| {
            ctx.run.events.unapproved_change(
                &ctx.step.name(),
                &state.object.id,
                changes::predicted_sides(state),
            )
        });
    MultiError::result(errors.collect())
}

/// Fails an object that someone has changed between two tries, if the next one would undo that change.
pub fn refuse_other_retry(ctx: StepContext, state: &mut ObjectState) {
    let Some(approved) = ctx.run.approved else { return };
    // A Namespace that the diff showed as new has been written by now.
    let is_written = |id: &ObjectId| ctx.earlier.changed.contains(id) || id.group_kind() == kinds::NAMESPACE;
    if state.is_open_write()
        && state.may_exist()
        && state.deletion().is_none()
        && !approved.allows_write(ctx.step.index, state, is_written)
    {
        state.fail(ApiError::other("it has changed in the cluster since the diff was approved"));
    }
}
