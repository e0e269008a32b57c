//! Refuses the writes of a step that would succeed, and lose something that the cluster has.

use anyhow::Result;
use anyhow::ensure;
use serde_json::Value;

use super::crd_fields;
use crate::cluster::client::Client;
use crate::context::StepContext;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::model::error::ApiError;
use crate::plan::drift::normalize;
use crate::plan::state::ObjectState;
use crate::sys::pool;
use crate::yaml::binary;

/// A guard gets a write to an object that exists, and gives the reason to refuse it as an error.
type Guard = fn(StepContext, &Client, &ObjectState) -> Result<()>;

const GUARDS: &[Guard] = &[emptied_secret, dropped_fields];

/// Fails each object that a guard refuses.
pub fn refuse_losses(ctx: StepContext, client: &Client, objects: &mut [ObjectState]) {
    let updates = objects.iter_mut().filter(|state| state.is_open_write() && state.live().stored().is_some());
    pool::REQUESTS.map(updates, |state| {
        if let Err(error) = GUARDS.iter().try_for_each(|guard| guard(ctx, client, state)) {
            state.fail(ApiError::other(error));
        }
    });
}

/// A variable that a pipeline lacks, or a command that fails quietly, leaves an empty value behind.
fn emptied_secret(StepContext { step, .. }: StepContext, _: &Client, state: &ObjectState) -> Result<()> {
    if state.object.id.group_kind() != kinds::SECRET || step.variables.is_empty() && step.commands.is_empty()
    {
        return Ok(());
    }
    let is_blank =
        |value: &Value| binary::decode(value.text("")).is_some_and(|it| it.trim_ascii().is_empty());
    let live = state.live().value().unwrap_or_default();
    for (key, value) in normalize::as_stored(&state.object.value).entries("/data") {
        ensure!(
            !is_blank(value) || is_blank(&live["data"][key]),
            "its key {key} would become empty; check the step's variables and its `render` command, or remove the \
             key from the source"
        );
    }
    Ok(())
}

fn dropped_fields(ctx: StepContext, client: &Client, state: &ObjectState) -> Result<()> {
    if state.object.id.group_kind() != kinds::CRD || ctx.run.options.delete_data {
        return Ok(());
    }
    crd_fields::refuse_dropped_fields(ctx, client, &state.live().value().unwrap_or_default(), state.source())
}
