//! Has the server look for unknown fields before a step writes. kubectl then need not parse the
//! server's schemas, which is most of what a call costs.

use super::attempt::Attempt;
use crate::model::error::{ApiError, Cause, Detail};
use crate::model::k8s::params::WriteParams;
use crate::model::options::Validation;
use crate::plan::apply::state::{ObjectState, Transition};
use crate::run::cluster::connection::MAX_REQUESTS;
use crate::run::pool;

/// An older server ignores `fieldValidation`.
const MIN_MINOR_VERSION: u32 = 25;

/// An object that this leaves unvalidated is validated by kubectl as it is written.
pub fn fields(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let (client, level) = (attempt.client, attempt.ctx.run.options.validation);
    let can_validate = level != Validation::Ignore
        && client.info.version.as_ref().is_some_and(|version| version.minor >= MIN_MINOR_VERSION);
    let params = WriteParams { dry_run: true, validation: Validation::Strict, ..WriteParams::default() };
    let validate = |state: &&ObjectState| {
        let (true, Some(address)) = (can_validate, state.address()) else { return Transition::Stay };
        // Fields are checked first, so a create can stand in for an update.
        match client.create(address, state.source(), &params) {
            Err(error) if error.has(&Detail::BadField) && level == Validation::Strict => {
                Transition::Failed(error)
            }
            result => Transition::FieldsChecked {
                are_valid: result.err().is_none_or(|error| comes_after_decoding(&error)),
            },
        }
    };
    pool::map(MAX_REQUESTS, objects, validate)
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
