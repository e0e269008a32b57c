//! Brings back what the delete of a replaced object has taken, if nothing has created it again.

use serde_json::{Value, json};

use super::replacement;
use super::send::Sender;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;
use crate::k8s::params::WriteParams;
use crate::plan::groups::Group;
use crate::plan::outcome;
use crate::plan::outcome::Outcome;
use crate::prune::owners;

/// Brings back what the deletes of a batch have taken. No earlier read counts after a delete, so the pending objects
/// of the wave are also read again. A later wave is read at its turn.
pub fn after_deletes(sender: &Sender, objects: &mut [Outcome], batch: &[usize], group: &Group) {
    let writes = sender.writes;
    let deleted: Vec<_> = batch.iter().copied().filter(|at| objects[*at].deletion().is_some()).collect();
    if deleted.is_empty() || writes.client.cancel.is_raised() {
        return;
    }
    deleted.iter().for_each(|at| restore_old_object(writes, &mut objects[*at]));
    for at in deleted {
        let owner = objects[at].object.id.kubectl_name();
        for copy in
            objects[at].cascade.as_ref().map(|cascade| cascade.deleted_together.clone()).unwrap_or_default()
        {
            let own = objects.iter().position(|outcome| outcome.object.id == ObjectId::of(&copy));
            let is_to_come = |at: &usize| {
                objects[*at].is_pending() || group.members.contains(at) && !objects[*at].change().is_write()
            };
            // The step creates its own objects from their source, unless it is past them or has failed.
            match own.filter(is_to_come) {
                Some(own) if !outcome::has_failure(objects) => objects[own].clear(),
                _ => restore_tied_object(writes, &mut objects[own.unwrap_or(at)], &copy, &owner),
            }
        }
    }
    let wave = objects[batch[0]].wave;
    sender.read_again(&mut Vec::from_iter(
        objects.iter_mut().filter(|outcome| outcome.is_pending() && outcome.wave == wave),
    ));
}

/// Puts the old object back if the create has failed after its delete.
fn restore_old_object(writes: WriteClient, outcome: &mut Outcome) {
    let (Some(error), Some(old)) = (outcome.error().cloned(), outcome.deleted_object()) else { return };
    let restored = if replacement::runs_once(&old) { None } else { Some(create_again(writes, &old)) };
    outcome.is_restored |= restored == Some(Ok(true));
    let fate = match restored {
        None => "is not put back, as that would run it again".into(),
        Some(Ok(true)) => "has been put back".into(),
        Some(Ok(false)) => return,
        Some(Err(failure)) => format!("could not be put back: {failure}"),
    };
    outcome.fail(error.reworded(format!("{error}\nThe old object was deleted, and {fate}.")));
}

/// Puts back an object that the cluster has deleted with another. `outcome` records how that went.
fn restore_tied_object(writes: WriteClient, outcome: &mut Outcome, copy: &Value, owner: &str) {
    let collected = format!("{} was garbage-collected with {owner}", ObjectId::of(copy).located());
    match create_again(writes, copy) {
        Ok(true) => {
            writes.client.events.note(format!("{collected}, and has been recreated"));
            outcome.is_restored = true;
        }
        Ok(false) => {}
        Err(error) => {
            outcome.fail(ApiError::other(format!("{collected}, and could not be recreated: {error}")))
        }
    }
}

/// Creates an object from its copy, and gives `false` if the name is taken.
fn create_again(writes: WriteClient, old: &Value) -> ApiResult<bool> {
    let client = writes.client;
    let (id, resource) = (ObjectId::of(old), owners::resource_of(client, old)?);
    match client.backoff().retry(|| {
        writes.create((&id, &resource), &replacement::without_server_fields(old), &WriteParams::OWN)
    }) {
        Err(error) if matches!(error.cause, Cause::AlreadyExists | Cause::Conflict) => return Ok(false),
        created => created?,
    };
    // The create has made us the manager of every field, which would be a conflict for the next apply.
    let managers = json!({"metadata": {"managedFields": old.at("/metadata/managedFields")}});
    if let Err(error) = writes.patch((&id, &resource), &managers) {
        writes.client.events.warn(format!("cannot give {} its field managers back: {error}", id.located()));
    }
    Ok(true)
}
