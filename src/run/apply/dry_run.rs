//! Dry runs for objects whose Namespace the plan has yet to create.

use super::Writer;
use super::item::Item;
use super::send::Request;
use super::settle::WriteMode;
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::{json, kinds};
use crate::model::mode::CREATE_BARE;
use crate::model::report::ObjectAction;
use crate::tool::kubectl::outcome::Outcome;

const NAMESPACE: [&str; 2] = ["metadata", "namespace"];

impl Writer<'_> {
    /// Has the server judge the objects in a namespace that exists.
    pub(super) fn try_elsewhere(&self, items: Vec<&mut Item>, pass: WriteMode) {
        if items.is_empty() {
            return;
        }
        let elsewhere = self.existing_namespace();
        let requests = items.iter().map(|item| {
            let mut body = item.source().clone();
            json::set(&mut body, &NAMESPACE, elsewhere.into());
            let mut request = Request::for_item(item, &CREATE_BARE, true, self.is_diff()).with_body(&body);
            (request.id.namespace, request.is_stand_in) = (elsewhere.into(), true);
            request
        });
        let outcomes = self.send(requests.collect());
        for (item, outcome) in items.into_iter().zip(outcomes) {
            let id = &item.object.id;
            match outcome {
                Outcome::Failed(error) if is_about_the_namespace(&error) => {
                    let what = format!("{id} in full, as it was tried in the namespace {elsewhere}: {error}");
                    self.assume(item, pass, Some(what));
                }
                // A namesake there is found only after the object has passed.
                Outcome::Failed(error) if error.cause != Cause::AlreadyExists => self.fail(item, error, pass),
                // A Pod would show the defaults of that namespace's LimitRange.
                Outcome::Stored(mut stored) if id.group_kind() != kinds::POD => {
                    json::set(&mut stored, &NAMESPACE, id.namespace.as_str().into());
                    item.succeed(ObjectAction::Created, true, Some(stored));
                }
                _ => item.succeed(ObjectAction::Created, true, None),
            }
        }
    }

    fn existing_namespace(&self) -> &str {
        let own = &self.cluster.context.namespace;
        if own == "default" || self.pending_writes.has_namespace(own) || self.cluster.lacks_namespace(own) {
            "default"
        } else {
            own
        }
    }
}

/// The quotas and policies of the stand-in say nothing about the new Namespace.
fn is_about_the_namespace(error: &ApiError) -> bool {
    error.cause == Cause::Forbidden || error.text.contains("denied") && error.text.contains("namespace")
}
