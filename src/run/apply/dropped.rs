//! Checks that what has left the source has left the cluster, whatever the field is.

use super::attempt::Attempt;
use crate::model::k8s::json::Json;
use crate::plan::apply::change::Change;
use crate::plan::apply::state::ObjectState;
use crate::plan::drift::stale;
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::pool;

/// A preview has stored nothing, so it warns only of the fields that another manager holds.
pub fn warn_of_remaining(attempt: &Attempt, objects: &[ObjectState]) {
    let updated = objects
        .iter()
        .filter(|state| state.done().is_some() && matches!(state.change(), Change::Send(_) | Change::Put(_)));
    for warning in
        pool::map(MAX_REQUESTS, updated, |state| remaining(attempt, state)).into_iter().flatten().flatten()
    {
        attempt.ctx.warn(warning);
    }
}

fn remaining(attempt: &Attempt, state: &ObjectState) -> Option<Vec<String>> {
    let (id, before) = (&state.object.id, state.live().value()?);
    let mut fields = stale::left_source(state.source(), &before);
    if fields.is_empty() {
        return None;
    }
    let stored = if attempt.mode.is_dry_run() {
        before.clone()
    } else {
        attempt.client.get(state.address()?).ok()??
    };
    fields.retain(|field| field.get(&stored).is_some_and(|value| field.get(&before) == Some(value)));
    // A new object of this source shows which values are only defaults.
    let fresh = std::cell::LazyCell::new(|| attempt.preview_as(state, "yconverge-preview"));
    let warning = |field: &_| {
        let holder = stale::other_owners(field, &stored)
            .find(|entry| !attempt.mode.is_dry_run() || !stale::is_earlier_tool(entry));
        if attempt.mode.is_dry_run() && holder.is_none() {
            return None;
        }
        let is_default =
            fresh.as_ref().map_or(holder.is_none(), |fresh| field.get(fresh) == field.get(&stored));
        let reason = holder
            .map_or("the server keeps it".into(), |entry| format!("{} owns it too", entry.text("/manager")));
        (!is_default).then(|| format!("{id}: {field} has left the source, but stays, as {reason}"))
    };
    Some(fields.iter().filter_map(warning).collect())
}
