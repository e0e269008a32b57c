//! Brings back what a replacement has deleted and nothing has created again.

use serde_json::{Value, json};

use super::attempt::Attempt;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::WriteParams;
use crate::plan::apply::replace;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cascade;

/// For objects whose create has failed after their delete.
pub fn old_objects(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let restore = |state: &&ObjectState| {
        let (Some(error), Some(old)) = (state.error(), state.deleted_object()) else {
            return Transition::Stay;
        };
        let with = |fate: &str| ApiError {
            text: format!("{error}\nThe old object was deleted, and {fate}."),
            ..error.clone()
        };
        if replace::runs_once(&old) {
            return Transition::Failed(with("is not put back, as that would run it again"));
        }
        match create_again(attempt, &old) {
            Ok(true) => Transition::Restored(Some(with("has been put back"))),
            Ok(false) => Transition::Stay,
            Err(failure) => Transition::Failed(with(&format!("could not be put back: {failure}"))),
        }
    };
    objects.iter().map(restore).collect()
}

/// For an object that the cluster has deleted with another.
pub fn tied_object(attempt: &Attempt, copy: &Value) -> Transition {
    let id = ObjectId::of(copy);
    match create_again(attempt, copy) {
        Ok(true) => {
            attempt
                .ctx
                .run
                .events
                .note(format!("{} went with what it belongs to, and has been put back", id.located()));
            Transition::Restored(None)
        }
        Ok(false) => Transition::Stay,
        Err(error) => Transition::Failed(ApiError::other(format!(
            "{id} went with what it belongs to, and could not be put back: {error}"
        ))),
    }
}

/// `false` if the name is taken.
fn create_again(attempt: &Attempt, old: &Value) -> Result<bool, ApiError> {
    let client = attempt.client;
    let (id, resource) = (ObjectId::of(old), cascade::resource_of(attempt.ctx.run, client, old)?);
    match client.backoff().retry(|| client.create((&id, &resource), &replace::as_new(old), &WriteParams::OWN))
    {
        Err(error) if matches!(error.cause, Cause::AlreadyExists | Cause::Conflict) => return Ok(false),
        created => created?,
    };
    // The create has made us the manager of every field, which would be a conflict for the next apply.
    let managers = json!({"metadata": {"managedFields": old.at("/metadata/managedFields")}});
    if let Err(error) = client.merge_patch((&id, &resource), &managers, &WriteParams::OWN) {
        attempt.ctx.run.events.warn(format!("cannot give {} its field managers back: {error}", id.located()));
    }
    Ok(true)
}
