//! The ways out of an object's error.

use super::state::ObjectState;
use crate::model::error::{ApiError, Cause, Detail};
use crate::model::mode::MODE_LABEL;
use crate::plan::delete::{self, Loss};
use crate::plan::drift::compare;

/// The error's text, followed by what the user can do about it.
pub fn explain(state: &ObjectState, error: &ApiError) -> String {
    let live = state.live().value().unwrap_or_default();
    let advice = match error.cause {
        Cause::Immutable if let Some(loss) = delete::own_loss(&live) => never_recreated(&loss),
        Cause::Immutable => format!(
            "The field is immutable. Undo the edit, give the object a new name or the label \
             {MODE_LABEL}: replace, or pass --recreate-immutable to delete and recreate it."
        ),
        Cause::OwnedBy(_) => format!(
            "Drop the fields from the source, or take them with the label {MODE_LABEL}: serverside-force."
        ),
        Cause::Conflict if state.object.pins_resource_version() => {
            "Drop metadata.resourceVersion from the source.".into()
        }
        Cause::UnknownKind => {
            "Check the apiVersion and kind, or add its CRD to this step or to a dependency.".into()
        }
        _ => return error.text.clone(),
    };
    // For some kinds the server names only the fields that may change.
    if error.cause == Cause::Immutable && error.has(&Detail::SpecForbidden) && !live.is_null() {
        let edited = compare::differing_spec_fields(state.source(), &live);
        if !edited.is_empty() {
            return format!("{error}\nEdited: {}\n{advice}", edited.join(", "));
        }
    }
    format!("{error}\n{advice}")
}

pub fn never_recreated(loss: &Loss) -> String {
    format!(
        "The field is immutable, and even --recreate-immutable never deletes this object, as {loss}. \
         Undo the edit, or move the data to an object with a new name."
    )
}
