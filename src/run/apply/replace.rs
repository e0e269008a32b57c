//! What comes before the create of a replacement: validating it, and deleting the old object.

use super::attempt::Attempt;
use super::send::{self, Request};
use crate::model::error::Cause;
use crate::model::k8s::params::DeleteParams;
use crate::model::k8s::{json, kinds};
use crate::model::mode::{CREATE_BARE, DELETE, DELETE_PODS_FIRST, Mode};
use crate::plan::apply::replace;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cluster::read;
use crate::run::pool;
use crate::tool::kubectl::outcome::Outcome;
use crate::tool::kubectl::{SendOptions, lines};

/// Has the server validate each new object while the old one is still there.
pub fn validate(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let requests = objects.iter().map(|state| {
        let request = Request::new(state, SendOptions { dry_run: true, ..SendOptions::new(&CREATE_BARE) });
        match state.live().value().and_then(|old| replace::without_held_ports(state.source(), &old)) {
            Some(copy) => request.with_body(&copy),
            None => request,
        }
    });
    let transition = |(state, outcome): (&&ObjectState, _)| match outcome {
        Outcome::Failed(error)
            if !replace::is_caused_by_old_object(&error, &state.live().value().unwrap_or_default()) =>
        {
            attempt.fail(state, error)
        }
        _ => Transition::Validated,
    };
    objects.iter().zip(send::all(attempt, requests.collect())).map(transition).collect()
}

/// The `replace` group is deleted by kubectl. An object that is recreated is deleted by its uid.
pub fn delete(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    if !objects.iter().all(|state| state.object.mode == Mode::Replace) {
        return pool::map(attempt.jobs(), objects, |state| delete_by_uid(attempt, state));
    }
    let requests = objects.iter().map(|state| {
        let command = if is_job(state) { &DELETE_PODS_FIRST } else { &DELETE };
        Request::new(state, SendOptions { dry_run: attempt.mode.is_dry_run(), ..SendOptions::new(command) })
    });
    let transition = |outcome| match outcome {
        Outcome::Line(line) => Transition::Deleted(line),
        Outcome::Failed(error) => Transition::Failed(error),
        _ => Transition::AlreadyGone,
    };
    send::all(attempt, requests.collect()).into_iter().map(transition).collect()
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
    let mut stuck = read::await_gone(attempt.client, &addresses);
    objects
        .iter()
        .map(|state| stuck.remove(&state.object.id).map_or(Transition::Stay, Transition::Failed))
        .collect()
}

/// The server tells what it would store only for a name that is free, and not while the old object
/// holds a port or the quota.
fn preview_under_alias(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let alias = |at: usize| format!("yconverge-preview-{at}");
    let requests = objects.iter().enumerate().map(|(at, state)| {
        let mut copy = state.source().clone();
        json::set(&mut copy, &["metadata", "name"], alias(at).into());
        let options = SendOptions { dry_run: true, as_json: true, ..SendOptions::new(&CREATE_BARE) };
        let mut request = Request::new(state, options).with_body(&copy);
        request.id.name = alias(at);
        request
    });
    let transition = |(at, outcome): (usize, _)| {
        let Outcome::Stored(mut stored) = outcome else {
            return Transition::done(objects[at].expected_action());
        };
        replace::rename(&mut stored, &alias(at), &objects[at].object.id.name);
        Transition::stored(objects[at].expected_action(), Some(stored))
    };
    send::all(attempt, requests.collect()).into_iter().enumerate().map(transition).collect()
}
