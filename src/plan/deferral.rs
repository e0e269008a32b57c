//! A webhook that is not serving must not block its own repair.

use super::groups::{self, Group};
use super::pending::PendingWrites;
use super::references;
use super::state::ObjectState;
use crate::model::error::Detail;

/// Whether only a webhook blocks the object, and the step has yet to write that webhook or its server.
pub fn awaits_repair(state: &ObjectState, pending_writes: &PendingWrites) -> bool {
    state.deletion().is_none()
        && state.error().is_some_and(|error| {
            matches!(error.detail, Some(Detail::WebhookFailed { .. }))
                && pending_writes.would_resolve(&state.object, error)
        })
}

/// Splits a group's members into those that wait for an object which has been set aside, and the rest.
pub fn split(members: &[usize], objects: &[ObjectState]) -> (Vec<usize>, Vec<usize>) {
    let any_deferred = objects.iter().any(ObjectState::is_deferred);
    members.iter().partition(|at| any_deferred && awaits_deferred(&objects[**at], objects))
}

/// The groups again, with only the members that have been set aside.
pub fn groups(groups: &[Group], objects: &[ObjectState]) -> Vec<Group> {
    let mut groups = groups.to_vec();
    for group in &mut groups {
        group.members.retain(|at| objects[*at].is_deferred());
    }
    groups.retain(|group| !group.members.is_empty());
    groups
}

/// Whether it is a one-off Job or Pod that needs an object which has been set aside.
fn awaits_deferred(state: &ObjectState, objects: &[ObjectState]) -> bool {
    if !groups::is_one_off(&state.object) || !state.is_open_write() {
        return false;
    }
    let rendered: Vec<_> = objects.iter().map(|other| &other.object).collect();
    let needs = references::with_grants(&state.object, &rendered);
    objects.iter().any(|other| other.is_deferred() && needs.contains(&other.object.id))
}
