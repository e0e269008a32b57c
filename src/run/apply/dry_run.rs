//! The objects that are not sent as they are: those with nothing to do, and those whose CRD or
//! Namespace a dry run has not stored.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use crate::model::error::{Cause, Detail};
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::{json, kinds};
use crate::model::report::ObjectAction;
use crate::plan::apply::change::Change;
use crate::plan::apply::state::{ObjectState, Transition, WriteMode};
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::cluster::discovery::gvk_of;
use crate::run::pool;
use crate::tool::kubectl::classify;

const NAMESPACE: [&str; 2] = ["metadata", "namespace"];

/// Gives an outcome to each object that needs no request.
pub fn without_request(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let transition = |state: &&ObjectState| match known_action(attempt, state) {
        Some(action) => Transition::done(action),
        None if let Some(refusal) = state.change().write().and_then(|write| write.refusal.clone()) => {
            Transition::Failed(refusal)
        }
        None if attempt.mode.is_dry_run() && has_pending_kind(attempt, state) => {
            attempt.assume_success(state, None)
        }
        None => fail_if_unserved(state),
    };
    let transitions: Vec<_> = objects.iter().map(transition).collect();
    attempt.progress(transitions.iter().filter(|transition| !matches!(transition, Transition::Stay)).count());
    transitions
}

fn known_action(attempt: &Attempt, state: &ObjectState) -> Option<ObjectAction> {
    match state.change() {
        // A real run would wait until it is gone.
        _ if attempt.mode == WriteMode::DryRun && state.live().is_being_deleted() => {
            Some(ObjectAction::Created)
        }
        Change::Unchanged => Some(ObjectAction::Unchanged),
        Change::Leave => Some(ObjectAction::Skipped),
        // An oversize object has no record of its source, so only the server can show a dropped key.
        Change::Replace(write) if attempt.is_diff() && !write.is_oversize && state.has_same_source() => {
            Some(ObjectAction::Unchanged)
        }
        _ => None,
    }
}

pub fn fail_if_unserved(state: &ObjectState) -> Transition {
    match state.live() {
        Live::Unserved(error) => Transition::Failed(error.clone()),
        _ => Transition::Stay,
    }
}

/// Whether the plan would first create or change the CRD or APIService of the object's kind.
fn has_pending_kind(attempt: &Attempt, state: &ObjectState) -> bool {
    let id = &state.object.id;
    if state.is_unserved() {
        attempt.pending_writes.has_api_service(&id.group)
            || attempt.ctx.run.discovery.expected(&gvk_of(&state.object.value)).is_some()
    } else {
        attempt.pending_writes.has_kind(id)
    }
}

/// The kinds of the objects that a preview passes unseen, in alphabetical order.
pub fn unvalidated_kinds(attempt: &Attempt, objects: &[ObjectState]) -> Vec<String> {
    let is_unvalidated = |state: &&ObjectState| {
        state.is_open() && has_pending_kind(attempt, state) && known_action(attempt, state).is_none()
    };
    let kinds: BTreeSet<_> =
        objects.iter().filter(is_unvalidated).map(|state| state.object.id.kind.clone()).collect();
    kinds.into_iter().collect()
}

pub fn lacks_namespace(attempt: &Attempt, state: &ObjectState) -> bool {
    attempt.mode.is_dry_run() && attempt.pending_writes.has_namespace(&state.object.id.namespace)
}

/// Has the server judge the objects in a namespace that exists.
pub fn in_fallback_namespace(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let fallback = fallback_namespace(attempt);
    let try_there = |state: &&ObjectState| {
        let id = &state.object.id;
        let mut body = state.source().clone();
        json::set(&mut body, &NAMESPACE, fallback.into());
        match attempt.dry_run_create(state, &ObjectId { namespace: fallback.into(), ..id.clone() }, &body) {
            // The quotas and policies of that namespace say nothing about the new one.
            Err(error) if error.cause == Cause::Forbidden || error.has(&Detail::DeniedInNamespace) => {
                let what = format!("{id} in full, as it was tried in the namespace {fallback}: {error}");
                attempt.assume_success(state, Some(what))
            }
            // AlreadyExists comes after validation, so the object is valid.
            Err(error) if error.cause == Cause::AlreadyExists => Transition::done(ObjectAction::Created),
            Err(error) => attempt.fail(state, error),
            Ok(mut reply) => {
                // A Pod would show the defaults of that namespace's LimitRange.
                let is_shown = attempt.is_diff() && id.group_kind() != kinds::POD;
                let stored = if is_shown { reply.json().ok() } else { None };
                reply.warnings.retain(|warning| !classify::is_pod_security_warning(warning));
                attempt.server_warnings(reply.warnings);
                Transition::stored(
                    ObjectAction::Created,
                    stored.map(|stored| state.object.with_namespace(stored)),
                )
            }
        }
    };
    pool::map(MAX_REQUESTS, objects, try_there)
}

fn fallback_namespace<'a>(attempt: &Attempt<'a>) -> &'a str {
    let own = attempt.client.namespace();
    if own == "default" || attempt.pending_writes.has_namespace(own) || attempt.client.lacks_namespace(own) {
        "default"
    } else {
        own
    }
}
