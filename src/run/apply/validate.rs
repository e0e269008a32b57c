//! Has the server look for unknown fields before a step writes. kubectl then need not parse the
//! server's schemas, which is most of what a call costs.

use super::attempt::Attempt;
use crate::model::error::{ApiError, ApiResult, Cause, Detail};
use crate::model::k8s::params::WriteParams;
use crate::model::options::Validation;
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::shape;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::cluster::write_client::WriteClient;
use crate::run::pool;

/// An older server ignores `fieldValidation`.
const MIN_MINOR_VERSION: u32 = 25;

/// What this leaves unvalidated, such as an object whose CRD has yet to be written, is validated by
/// kubectl as it is written.
pub fn fields(attempt: &Attempt, objects: &mut StepObjects) {
    let is_supported =
        attempt.client.info.version.as_ref().is_some_and(|version| version.minor >= MIN_MINOR_VERSION);
    if !is_supported || attempt.ctx.run.options.validation == Validation::Ignore {
        return;
    }
    let members = objects.select(|state| {
        state.is_open_write()
            && state.awaits_field_validation()
            && !state.is_unserved()
            && !attempt.pending_writes.has_kind(&state.object.id)
    });
    objects.advance(&members, |states| ask_server(attempt, states));
}

fn ask_server(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let (client, level) = (attempt.client, attempt.ctx.run.options.validation);
    let params = WriteParams { validation: Validation::Strict, ..WriteParams::default() };
    let check = |at: usize| {
        if shape::is_stored(objects[at]) {
            return Ok(());
        }
        let address = objects[at].address().ok_or_else(|| ApiError::other("its kind is not served"))?;
        // Fields are checked first, so a create can stand in for an update.
        match WriteClient::dry_run(client).create(address, objects[at].source(), &params) {
            Err(error) if !comes_after_decoding(&error) => Err(error),
            _ => Ok(()),
        }
    };
    let mut results = vec![Ok(()); objects.len()];
    let sets = shape::sets(objects);
    let firsts = pool::map(MAX_REQUESTS, &sets, |set| check(set[0]));
    // After any error, each object of the set gets an answer of its own.
    let mut rest = Vec::new();
    for (set, first) in sets.iter().zip(firsts) {
        if first.is_err() {
            rest.extend(&set[1..]);
        }
        results[set[0]] = first;
    }
    for (at, result) in pool::map(MAX_REQUESTS, rest, |at: usize| (at, check(at))) {
        results[at] = result;
    }
    let transition = |result: ApiResult<()>| match result {
        Err(error) if error.has(&Detail::BadField) && level == Validation::Strict => {
            Transition::Failed(error)
        }
        result => Transition::FieldsChecked { are_valid: result.is_ok() },
    };
    results.into_iter().map(transition).collect()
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
