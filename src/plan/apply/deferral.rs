//! A webhook that is not serving must not block its own repair.

use super::groups;
use super::pending::PendingWrites;
use super::state::ObjectState;
use crate::model::error::Detail;
use crate::plan::references;

/// Whether only a webhook blocks the object, and the step has yet to write that webhook or its server.
pub fn awaits_repair(state: &ObjectState, pending_writes: &PendingWrites) -> bool {
    state.deletion().is_none()
        && state.error().is_some_and(|error| {
            matches!(error.detail, Some(Detail::WebhookFailed { .. }))
                && pending_writes.excuses(&state.object, error)
        })
}

/// Whether it is a one-off Job or Pod that needs an object which has been set aside.
pub fn awaits_deferred(state: &ObjectState, objects: &[ObjectState]) -> bool {
    if !groups::is_one_off(&state.object) || !state.is_open_write() {
        return false;
    }
    let mut needs = references::of(&state.object.value, &state.object.id.namespace);
    needs.extend(groups::grants(&needs, &objects.iter().map(|other| &other.object).collect::<Vec<_>>()));
    objects.iter().any(|other| other.is_deferred() && needs.contains(&other.object.id))
}
