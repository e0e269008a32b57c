//! Refuses the writes of a step that would succeed, and lose something that the cluster has.

use anyhow::Result;

use super::crd_fields;
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::k8s::kinds;
use crate::model::error::ApiError;
use crate::plan::state::ObjectState;
use crate::sys::pool;

/// A guard gets a write to an object that exists, and gives the reason to refuse it as an error.
type Guard = fn(StepContext, &Client, &ObjectState) -> Result<()>;

const GUARDS: &[Guard] = &[dropped_fields];

/// Fails each object that a guard refuses.
pub fn refuse_losses(ctx: StepContext, client: &Client, objects: &mut [ObjectState]) {
    let updates = objects.iter_mut().filter(|state| state.is_open_write() && state.live().stored().is_some());
    pool::REQUESTS.map(updates, |state| {
        if let Err(error) = GUARDS.iter().try_for_each(|guard| guard(ctx, client, state)) {
            state.fail(ApiError::other(error));
        }
    });
}

fn dropped_fields(ctx: StepContext, client: &Client, state: &ObjectState) -> Result<()> {
    if state.object.id.group_kind() != kinds::CRD || ctx.run.options.delete_data {
        return Ok(());
    }
    crd_fields::refuse_dropped_fields(ctx, client, &state.live().value().unwrap_or_default(), state.source())
}
