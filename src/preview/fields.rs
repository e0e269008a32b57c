//! The check of fields, which comes before a step writes.

use super::dry_run;
use super::shape;
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::error::{ApiError, ApiResult, Cause, Detail};
use crate::k8s::kinds;
use crate::k8s::params::WriteParams;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::plan::tasks;
use crate::preview::pending::PendingWrites;
use crate::preview::shape::ValidShapes;
use crate::run_options::Validation;
use crate::sys::pool;

/// An older server ignores `fieldValidation`.
const MIN_MINOR_VERSION: u32 = 25;

/// Has the server look for unknown fields, so that kubectl need not parse the server's schemas, which is
/// most of what a call costs. kubectl validates what this leaves out, such as an object of a new CRD.
pub fn validate(
    client: &Client,
    valid_shapes: &ValidShapes,
    pending: &PendingWrites,
    objects: &mut [Outcome],
    wave: usize,
) {
    let level = client.options.validation;
    let is_supported = client.info.version().is_some_and(|version| version.minor >= MIN_MINOR_VERSION);
    if !is_supported || level == Validation::Ignore {
        return;
    }
    let is_due = |outcome: &&mut Outcome| {
        outcome.is_pending_write()
            && outcome.has_valid_fields.is_none()
            && (outcome.wave <= wave || tasks::can_be_tried_early(outcome))
            && !outcome.is_unserved()
            && !pending.has_kind(&outcome.object.id)
    };
    let due: Vec<_> = objects.iter_mut().filter(is_due).collect();
    let results =
        ask_about_fields(client, valid_shapes, &Vec::from_iter(due.iter().map(|outcome| &**outcome)));
    for (outcome, result) in due.into_iter().zip(results) {
        match result {
            Err(error) if error.has(&Detail::BadField) && level == Validation::Strict => outcome.fail(error),
            result => outcome.has_valid_fields = Some(result.is_ok()),
        }
    }
}

/// Makes the check of the first wave ahead of its turn, for a step that has to wait for another answer anyway. Only
/// `valid_shapes` keeps the result, so a fault is still found and reported in its turn.
pub fn validate_ahead(client: &Client, valid_shapes: &ValidShapes, objects: &[Planned]) {
    let can_be_kept =
        |planned: &&Planned| planned.is_write() && kinds::is_built_in_group(&planned.object.id.group);
    let objects = Vec::from_iter(objects.iter().filter(can_be_kept).cloned().map(Outcome::from));
    let sets = shape::group_by_shape(&Vec::from_iter(&objects));
    let mut firsts = Vec::from_iter(sets.iter().map(|set| objects[set[0]].clone()));
    validate(client, valid_shapes, &PendingWrites::default(), &mut firsts, 0);
}

fn ask_about_fields(client: &Client, valid_shapes: &ValidShapes, objects: &[&Outcome]) -> Vec<ApiResult<()>> {
    let params = WriteParams { validation: Validation::Strict, ..WriteParams::default() };
    let check = |at: usize| {
        if shape::is_stored(objects[at]) || valid_shapes.contains(objects[at]) {
            return Ok(());
        }
        let address = objects[at].address().ok_or_else(|| ApiError::other("its kind is not served"))?;
        dry_run::allow(client, objects[at])?;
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

/// Whether the error shows that the fields were valid. Other errors are left for the real write, as new objects often
/// need each other.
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
