//! What only a dry run has to deal with: the check of fields before a step writes, and the objects
//! whose CRD or Namespace has not been stored.

use std::collections::BTreeSet;

use super::shape;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::k8s::object::ObjectId;
use crate::k8s::params::WriteParams;
use crate::k8s::{json, kinds};
use crate::kubectl::classify;
use crate::plan::change::Change;
use crate::plan::state::{ObjectState, WriteMode};
use crate::plan::tasks;
use crate::report::ObjectAction;
use crate::run_options::Validation;
use crate::runner::attempt::Attempt;
use crate::sys::pool;

/// An older server ignores `fieldValidation`.
const MIN_MINOR_VERSION: u32 = 25;
const NAMESPACE: [&str; 2] = ["metadata", "namespace"];

/// Has the server look for unknown fields, so that kubectl need not parse the server's schemas, which is
/// most of what a call costs. kubectl validates what this leaves out, such as an object of a new CRD.
pub fn validate_fields(attempt: &Attempt, objects: &mut [ObjectState], wave: usize) {
    let level = attempt.ctx.run.options.validation;
    let is_supported =
        attempt.client.info.version.as_ref().is_some_and(|version| version.minor >= MIN_MINOR_VERSION);
    if !is_supported || level == Validation::Ignore {
        return;
    }
    let is_due = |state: &&mut ObjectState| {
        state.is_open_write()
            && state.has_valid_fields.is_none()
            && (state.wave <= wave || tasks::can_be_tried_early(state))
            && !state.is_unserved()
            && !attempt.pending_writes.has_kind(&state.object.id)
    };
    let due: Vec<_> = objects.iter_mut().filter(is_due).collect();
    let results = ask_about_fields(attempt, &Vec::from_iter(due.iter().map(|state| &**state)));
    for (state, result) in due.into_iter().zip(results) {
        match result {
            Err(error) if error.has(&Detail::BadField) && level == Validation::Strict => state.fail(error),
            result => state.has_valid_fields = Some(result.is_ok()),
        }
    }
}

fn ask_about_fields(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<ApiResult<()>> {
    let (client, valid_shapes) = (attempt.client, &attempt.ctx.run.valid_shapes);
    let params = WriteParams { validation: Validation::Strict, ..WriteParams::default() };
    let check = |at: usize| {
        if shape::is_stored(objects[at]) || valid_shapes.contains(objects[at]) {
            return Ok(());
        }
        let address = objects[at].address().ok_or_else(|| ApiError::other("its kind is not served"))?;
        attempt.allow_dry_run(objects[at])?;
        // Fields are checked first, so a create can stand in for an update.
        match WriteClient::dry_run(client).create(address, objects[at].source(), &params) {
            Err(error) if !comes_after_decoding(&error) => Err(error),
            _ => {
                valid_shapes.insert(objects[at]);
                Ok(())
            }
        }
    };
    let mut results = vec![Ok(()); objects.len()];
    let sets = shape::group_by_shape(objects);
    let firsts = pool::REQUESTS.map(&sets, |set| check(set[0]));
    // After any error, each object of the set gets an answer of its own.
    let mut rest = Vec::new();
    for (set, first) in sets.iter().zip(firsts) {
        if first.is_err() {
            rest.extend(&set[1..]);
        }
        results[set[0]] = first;
    }
    for (at, result) in pool::REQUESTS.map(rest, |at: usize| (at, check(at))) {
        results[at] = result;
    }
    results
}

/// Other errors are left for the real write, as new objects often need each other.
fn comes_after_decoding(error: &ApiError) -> bool {
    let is_from_admission = matches!(
        error.detail,
        Some(
            Detail::MissingNamespace
                | Detail::MissingObject { .. }
                | Detail::QuotaExceeded { .. }
                | Detail::NodePortTaken(_)
        )
    );
    error.cause == Cause::AlreadyExists || is_from_admission && error.cause != Cause::UnknownKind
}

/// Gives an outcome to each object that needs no request.
pub fn settle_without_request(attempt: &Attempt, mut objects: Vec<&mut ObjectState>) {
    for state in &mut objects {
        if let Some(action) = known_action(attempt, state) {
            state.succeed(action, None);
        } else if let Some(refusal) = state.change().write().and_then(|write| write.refusal.clone()) {
            state.fail(refusal);
        } else if attempt.mode.is_dry_run() && has_pending_kind(attempt, state) {
            attempt.assume_success(state, None);
        } else if let Some(error) = state.read_error() {
            state.fail(error.clone());
        }
    }
    attempt.progress(objects.iter().filter(|state| !state.is_open()).count());
}

fn known_action(attempt: &Attempt, state: &ObjectState) -> Option<ObjectAction> {
    match state.change() {
        // A real run would wait until it is gone.
        _ if attempt.mode == WriteMode::DryRun
            && state.live().is_being_deleted()
            && !state.is_idle_hook() =>
        {
            Some(ObjectAction::Created)
        }
        Change::Unchanged => Some(ObjectAction::Unchanged),
        Change::Leave => Some(ObjectAction::Skipped),
        // A diff first asks whether the object may be deleted.
        Change::Replace(_) if attempt.ctx.run.command.is_status() && state.is_replaced_by_the_same() => {
            Some(ObjectAction::Unchanged)
        }
        _ => None,
    }
}

/// Whether the plan would first create or change the CRD or APIService of the object's kind.
fn has_pending_kind(attempt: &Attempt, state: &ObjectState) -> bool {
    let id = &state.object.id;
    if state.is_unserved() {
        attempt.pending_writes.has_api_service(&id.group) || state.planned_resource().is_some()
    } else {
        attempt.pending_writes.has_kind(id)
    }
}

/// Names the kinds of the objects that a preview has passed unseen.
pub fn note_unvalidated_kinds(attempt: &Attempt, objects: &[ObjectState]) {
    let is_unvalidated = |state: &&ObjectState| {
        state.done().is_some() && has_pending_kind(attempt, state) && known_action(attempt, state).is_none()
    };
    let kinds: BTreeSet<_> =
        objects.iter().filter(is_unvalidated).map(|state| state.object.id.kind.as_str()).collect();
    if attempt.mode == WriteMode::DryRun && !kinds.is_empty() {
        attempt.ctx.note(format!(
            "the server could not validate the objects of kind {}, as the plan would create or change their CRD",
            Vec::from_iter(kinds).join(", ")
        ));
    }
}

pub fn lacks_namespace(attempt: &Attempt, state: &ObjectState) -> bool {
    attempt.mode.is_dry_run() && attempt.pending_writes.has_namespace(&state.object.id.namespace)
}

/// Has the server judge the objects in a namespace that exists.
pub fn try_in_fallback_namespace(attempt: &Attempt, objects: Vec<&mut ObjectState>) {
    if objects.is_empty() {
        return;
    }
    let fallback = fallback_namespace(attempt);
    let try_there = |state: &mut ObjectState| {
        let id = &state.object.id;
        let mut body = state.source().clone();
        json::set(&mut body, &NAMESPACE, fallback.into());
        match attempt.dry_run_create(state, &ObjectId { namespace: fallback.into(), ..id.clone() }, &body) {
            // The quotas and policies of that namespace say nothing about the new one.
            Err(error) if error.cause == Cause::Forbidden || error.has(&Detail::DeniedInNamespace) => {
                let what = format!("{id} in full, as it was tried in the namespace {fallback}: {error}");
                attempt.assume_success(state, Some(what))
            }
            Err(error) if error.has(&Detail::NoDryRun) => {
                attempt.assume_success(state, Some(format!("{id}: {error}")))
            }
            // AlreadyExists comes after validation, so the object is valid.
            Err(error) if error.cause == Cause::AlreadyExists => state.succeed(ObjectAction::Created, None),
            Err(error) => attempt.fail(state, error),
            Ok(mut reply) => {
                // A Pod would show the defaults of that namespace's LimitRange.
                let is_shown = attempt.is_diff() && id.group_kind() != kinds::POD;
                let stored = if is_shown { reply.json().ok() } else { None };
                reply.warnings.retain(|warning| !classify::is_pod_security_warning(warning));
                attempt.server_warnings(reply.warnings);
                state
                    .succeed(ObjectAction::Created, stored.map(|stored| state.object.with_namespace(stored)));
            }
        }
    };
    pool::REQUESTS.map(objects, try_there);
}

fn fallback_namespace<'a>(attempt: &Attempt<'a>) -> &'a str {
    let own = attempt.client.namespace();
    if own == "default" || attempt.pending_writes.has_namespace(own) || attempt.client.lacks_namespace(own) {
        "default"
    } else {
        own
    }
}
