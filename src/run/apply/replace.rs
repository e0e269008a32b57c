//! What comes before the create of a replacement: validating it, and deleting the old object.

use super::attempt::Attempt;
use super::send;
use crate::model::error::Cause;
use crate::model::k8s::params::DeleteParams;
use crate::model::k8s::{json, kinds};
use crate::model::mode::{DELETE, DELETE_PODS_FIRST, Mode};
use crate::plan::apply::replace;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::cluster::watch;
use crate::run::pool;
use crate::tool::kubectl::lines;
use crate::tool::kubectl::outcome::Outcome;

/// Has the server validate each new object while the old one is still there.
pub fn validate(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let validate = |state: &&ObjectState| {
        let old = state.live().value().unwrap_or_default();
        let body = replace::without_held_ports(state.source(), &old);
        match attempt.dry_run_create(state, &state.object.id, body.as_ref().unwrap_or(state.source())) {
            Err(error) if !replace::is_caused_by_old_object(&error, &old) => attempt.fail(state, error),
            _ => Transition::Validated,
        }
    };
    pool::map(MAX_REQUESTS, objects, validate)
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
    let dry_run = attempt.mode.is_dry_run();
    let params = DeleteParams {
        uid: state.live().uid(),
        foreground: is_job(state),
        dry_run,
        ..DeleteParams::default()
    };
    match attempt.client.delete(address, &params) {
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
        let (alias, mut copy) = (format!("yconverge-preview-{at}"), state.source().clone());
        json::set(&mut copy, &["metadata", "name"], alias.as_str().into());
        let mut stored =
            attempt.dry_run_create(state, &state.object.id, &copy).and_then(|reply| reply.json()).ok();
        if let Some(stored) = &mut stored {
            replace::rename(stored, &alias, &state.object.id.name);
        }
        Transition::stored(state.expected_action(), stored)
    })
}
