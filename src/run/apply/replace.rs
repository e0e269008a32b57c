//! What comes before the create of a replacement: validating it, and deleting the old object.

use std::collections::HashSet;

use serde_json::Value;

use super::attempt::Attempt;
use super::send;
use crate::model::error::{ApiError, ApiResult, Cause};
use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::DeleteParams;
use crate::model::mode::{DELETE, DELETE_PODS_FIRST, Mode};
use crate::plan::apply::state::{ObjectState, Transition};
use crate::plan::apply::{advice, replace};
use crate::plan::delete::Cascade;
use crate::plan::prune::candidates::known;
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::cluster::watch;
use crate::run::context::StepContext;
use crate::run::{cascade, pool};
use crate::tool::kubectl::lines;
use crate::tool::kubectl::outcome::Outcome;

/// Finds out, while the old objects are still there, whether they may go and the new ones can come.
pub fn validate(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let ids: Vec<_> = objects.iter().map(|state| &state.object.id).collect();
    let StepContext { run, summaries, .. } = attempt.ctx;
    let desired: Vec<_> =
        summaries.iter().flatten().map(|summary| run.resolve(attempt.client, summary)).collect();
    let replaced: HashSet<_> = ids.iter().collect();
    let staying = desired.iter().flatten().filter(|(id, _)| !replaced.contains(id));
    let neighbours = cascade::read_neighbours(
        run,
        attempt.client,
        &ids,
        staying.map(|(id, object)| (object.api_version.as_str(), id)),
    );
    let validate = |state: &&ObjectState| {
        let old = state.live().value().unwrap_or_default();
        if let Err(error) = can_create(attempt, state, &old, &ids) {
            return attempt.fail(state, error);
        }
        let is_wanted = state.object.mode == Mode::Replace;
        let warn = |reason: String| {
            attempt.ctx.warn(format!("{} is replaced, although {reason}", state.object.id.located()))
        };
        let cascade =
            match known(neighbours.get(&state.object.id.namespace)).and_then(|around| around.cascade(&old)) {
                Ok(cascade) => cascade,
                Err(error) if is_wanted && !error.is_transient() => {
                    warn(format!("it is not known what goes with it: {error}"));
                    Cascade::default()
                }
                Err(error) => {
                    return Transition::Failed(
                        error.reworded(format!("cannot tell what would go with it: {error}")),
                    );
                }
            };
        match &cascade.loss {
            Some(loss) if is_wanted => warn(loss.to_string()),
            Some(loss) => return Transition::Failed(ApiError::other(advice::never_recreated(loss))),
            None => {}
        }
        for advice in advice::claims_to_resize(state, &old, attempt.ctx.run.options) {
            attempt.ctx.warn(format!("{}: {advice}", state.object.id));
        }
        Transition::Validated(cascade.into())
    };
    pool::map(MAX_REQUESTS, objects, validate)
}

/// `going` has the objects that are deleted beside this one.
fn can_create(attempt: &Attempt, state: &ObjectState, old: &Value, going: &[&ObjectId]) -> ApiResult<()> {
    let (id, new) = (&state.object.id, state.source());
    match attempt.dry_run_create(state, id, replace::without_held_ports(new, old).as_ref().unwrap_or(new)) {
        Err(error) if !replace::is_caused_by_old_object(&error, old) => return Err(error),
        _ => replace::refuse_oversize(new, old)?,
    }
    let mut new_ips = replace::cluster_ips(new);
    new_ips.retain(|ip| !replace::cluster_ips(old).contains(ip));
    if new_ips.is_empty() {
        return Ok(());
    }
    for service in attempt.client.list_visible(&kinds::resource(kinds::SERVICE), &id.namespace, &[])? {
        let holder = ObjectId::of(&service);
        if let Some(ip) = replace::cluster_ips(&service).into_iter().find(|ip| new_ips.contains(ip))
            && !going.contains(&&holder)
        {
            return Err(ApiError::other(format!(
                "the clusterIP {ip} is already allocated to {}",
                holder.located()
            )));
        }
    }
    Ok(())
}

/// Saves what the old objects would take along.
pub fn detach(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let detach = |state: &ObjectState| {
        cascade::detach(attempt.ctx.run, attempt.writes, &state.object.id, state.cascade()?).err()
    };
    objects.iter().map(|state| detach(state).map_or(Transition::Stay, Transition::Failed)).collect()
}

/// Deletes what is tied to the deleted objects, rather than race with the controller that would.
pub fn delete_tied(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    for tied in objects.iter().flat_map(|state| state.cascade()).flat_map(|cascade| &cascade.tied) {
        if let Ok(resource) = cascade::resource_of(attempt.ctx.run, attempt.client, tied) {
            let params = DeleteParams { uid: Some(tied.uid()), ..DeleteParams::default() };
            let _mostly_gone_already = attempt.writes.delete((&ObjectId::of(tied), &resource), &params);
        }
    }
    objects.iter().map(|_| Transition::Stay).collect()
}

/// The `replace` group is deleted by kubectl. An object that is recreated is deleted by its uid.
pub fn delete(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    if !objects.iter().all(|state| state.object.mode == Mode::Replace) {
        return pool::map(attempt.jobs(), objects, |state| delete_by_uid(attempt, state));
    }
    let commands = objects.iter().map(|state| if is_job(state) { &DELETE_PODS_FIRST } else { &DELETE });
    let transition = |outcome| match outcome {
        Outcome::Line(line) => Transition::Deleted(line),
        Outcome::Failed(error) => Transition::Failed(error),
        _ => Transition::AlreadyGone,
    };
    send::all(attempt, objects, commands.collect()).into_iter().map(transition).collect()
}

fn delete_by_uid(attempt: &Attempt, state: &ObjectState) -> Transition {
    let Some(address) = state.address() else { return Transition::AlreadyGone };
    let dry_run = attempt.writes.is_dry_run();
    let params = DeleteParams {
        uid: state.live().uid(),
        propagation: replace::propagation(state.source(), &state.live().value().unwrap_or_default()),
        ..DeleteParams::default()
    };
    match attempt.writes.delete(address, &params) {
        Err(error) if error.cause != Cause::NotFound => Transition::Failed(error),
        _ => Transition::Deleted(lines::deleted(&state.object.id, dry_run)),
    }
}

fn is_job(state: &ObjectState) -> bool {
    state.object.id.group_kind() == kinds::JOB
}

/// A dry run ends here, as its create would find the old objects still there.
pub fn await_gone(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    if attempt.is_diff() {
        return preview_under_alias(attempt, objects);
    }
    if attempt.mode.is_dry_run() {
        return objects.iter().map(|state| Transition::done(state.expected_action())).collect();
    }
    let addresses: Vec<_> = objects.iter().filter_map(|state| state.address()).collect();
    let mut stuck = watch::await_gone(attempt.client, &addresses);
    objects
        .iter()
        .map(|state| stuck.remove(&state.object.id).map_or(Transition::Stay, Transition::Failed))
        .collect()
}

/// The server tells what it would store only for a name that is free, and not while the old object
/// holds a port or the quota.
fn preview_under_alias(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    pool::map(MAX_REQUESTS, objects.iter().enumerate(), |(at, state)| {
        let alias = format!("yconverge-preview-{at}");
        let mut stored = attempt.preview_as(state, &alias);
        if let Some(stored) = &mut stored {
            replace::rename(stored, &alias, &state.object.id.name);
        }
        Transition::stored(state.expected_action(), stored)
    })
}
