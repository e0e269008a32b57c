//! Brings back what a replacement has deleted and nothing has created again.

use serde_json::{Value, json};

use super::attempt::Attempt;
use super::observe;
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::WriteParams;
use crate::plan::apply::groups::Group;
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::replace;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cascade;

/// No earlier read counts after the deletes of a wave, so the open objects are read again.
pub fn after_deletes(attempt: &Attempt, objects: &mut StepObjects, wave: &[usize], group: &Group) {
    let deleted: Vec<_> = wave.iter().copied().filter(|at| objects[*at].deletion().is_some()).collect();
    if deleted.is_empty() || attempt.ctx.run.cancel.is_raised() {
        return;
    }
    objects.advance_each(&deleted, |state| old_object(attempt, state));
    for at in deleted {
        for copy in objects[at].cascade().map(|cascade| cascade.tied.clone()).unwrap_or_default() {
            let own = objects.iter().position(|state| state.object.id == ObjectId::of(&copy));
            let is_to_come = |at: &usize| {
                objects[*at].is_open() || group.members.contains(at) && !objects[*at].change().is_write()
            };
            // The step creates its own objects from their source, unless it is past them or has failed.
            let (at, transition) = match own.filter(is_to_come) {
                Some(own) if !objects.has_failure() => (own, objects[own].reopened()),
                _ => (own.unwrap_or(at), tied_object(attempt, &copy)),
            };
            objects[at].advance(transition);
        }
    }
    observe::again(attempt, objects, &objects.select(ObjectState::is_open));
}

/// For an object whose create has failed after its delete.
fn old_object(attempt: &Attempt, state: &ObjectState) -> Transition {
    let (Some(error), Some(old)) = (state.error(), state.deleted_object()) else {
        return Transition::Stay;
    };
    let with = |fate: &str| error.reworded(format!("{error}\nThe old object was deleted, and {fate}."));
    if replace::runs_once(&old) {
        return Transition::Failed(with("is not put back, as that would run it again"));
    }
    match create_again(attempt, &old) {
        Ok(true) => Transition::Restored(Some(with("has been put back"))),
        Ok(false) => Transition::Stay,
        Err(failure) => Transition::Failed(with(&format!("could not be put back: {failure}"))),
    }
}

/// For an object that the cluster has deleted with another.
fn tied_object(attempt: &Attempt, copy: &Value) -> Transition {
    let id = ObjectId::of(copy);
    match create_again(attempt, copy) {
        Ok(true) => {
            attempt.ctx.note(format!("{} went with what it belongs to, and has been put back", id.located()));
            Transition::Restored(None)
        }
        Ok(false) => Transition::Stay,
        Err(error) => Transition::Failed(ApiError::other(format!(
            "{id} went with what it belongs to, and could not be put back: {error}"
        ))),
    }
}

/// `false` if the name is taken.
fn create_again(attempt: &Attempt, old: &Value) -> ApiResult<bool> {
    let client = attempt.client;
    let (id, resource) = (ObjectId::of(old), cascade::resource_of(attempt.ctx.run, client, old)?);
    match client
        .backoff()
        .retry(|| attempt.writes.create((&id, &resource), &replace::as_new(old), &WriteParams::OWN))
    {
        Err(error) if matches!(error.cause, Cause::AlreadyExists | Cause::Conflict) => return Ok(false),
        created => created?,
    };
    // The create has made us the manager of every field, which would be a conflict for the next apply.
    let managers = json!({"metadata": {"managedFields": old.at("/metadata/managedFields")}});
    if let Err(error) = attempt.writes.patch((&id, &resource), &managers) {
        attempt.ctx.warn(format!("cannot give {} its field managers back: {error}", id.located()));
    }
    Ok(true)
}
