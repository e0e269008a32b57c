//! What becomes of a planned object, in a dry run and in a real write alike.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::change::{Change, ChangeOptions, Write};
use super::mode::Mode;
use super::planned::Planned;
use crate::error::{ApiError, ApiResult};
use crate::k8s::json::Json;
use crate::k8s::live::Live;
use crate::prune::cascade::Cascade;
use crate::report::ObjectAction;

/// A successful end.
#[derive(Clone, Debug)]
pub struct Done {
    pub action: ObjectAction,
    /// kubectl's line, if kubectl wrote the object.
    pub line: Option<String>,
    /// In a diff, what the server would store, if it could tell. For a hook's Job, what it has stored.
    pub stored: Option<Value>,
}

/// It is cheap to copy, so a question can be asked about a copy.
#[derive(Clone)]
pub struct Outcome {
    /// The latest plan for the object.
    planned: Arc<Planned>,
    result: Option<ApiResult<Done>>,
    /// It is set aside until the rest of the step is written.
    is_deferred: bool,
    /// `None` until the server has been asked. It is false if the server could not tell.
    pub has_valid_fields: Option<bool>,
    pub has_server_warning: bool,
    /// What the delete of a replaced object involves. `None` until its replacement is validated.
    pub cascade: Option<Box<Cascade>>,
    /// The line for the delete, and what was deleted.
    deletion: Option<(String, Live)>,
    /// The deleted object has been put back from a copy.
    pub is_restored: bool,
    /// It is a hook that has run and passed.
    pub has_passed: bool,
    /// It is a hook whose delete policy has been carried out.
    pub is_cleaned_up: bool,
}

impl Deref for Outcome {
    type Target = Planned;

    fn deref(&self) -> &Planned {
        &self.planned
    }
}

impl From<Planned> for Outcome {
    fn from(planned: Planned) -> Self {
        Self {
            result: planned.refusal.clone().map(Err),
            planned: planned.into(),
            is_deferred: false,
            has_valid_fields: None,
            has_server_warning: false,
            cascade: None,
            deletion: None,
            is_restored: false,
            has_passed: false,
            is_cleaned_up: false,
        }
    }
}

impl Outcome {
    /// Ends with success. `stored` is for a diff: what the server would store, if it could tell.
    pub fn succeed(&mut self, action: ObjectAction, stored: Option<Value>) {
        self.result = Some(Ok(Done { action, line: None, stored }));
    }

    pub fn succeed_with_line(&mut self, action: ObjectAction, line: String) {
        self.result = Some(Ok(Done { action, line: Some(line), stored: None }));
    }

    pub fn fail(&mut self, error: ApiError) {
        self.result = Some(Err(error));
    }

    pub fn defer(&mut self) {
        (self.is_deferred, self.result) = (true, None);
    }

    /// Drops the result, so that the change is tried again.
    pub fn clear(&mut self) {
        (self.result, self.is_deferred) = (None, false);
        // What a delete would take along is found out anew, just before it.
        if self.deletion.is_none() {
            self.cascade = None;
        }
    }

    pub fn retry_with(&mut self, change: Change) {
        self.planned = self.with_change(change).into();
        self.clear();
    }

    /// Goes on with the plan that a dry run has ended with. That may have read the object again, or found another way.
    pub fn learn_from(&mut self, predicted: &Self) {
        self.planned.clone_from(&predicted.planned);
        self.has_server_warning |= predicted.has_server_warning;
    }

    /// The write's `Preparation` has been stored.
    pub fn set_prepared(&mut self) {
        if let Change::Send(write) = self.change() {
            self.retry_with(Change::Send(Write { preparation: None, ..*write.clone() }.into()));
        }
    }

    /// The old object has been deleted, and `line` says so. With no line, it was gone already.
    pub fn set_deleted(&mut self, line: Option<String>) {
        match line {
            Some(line) => self.deletion = Some((line, self.live().clone())),
            None if self.deletion.is_none() => self.planned = self.without_live().into(),
            None => {}
        }
    }

    /// The line for the delete of the old object, once that has happened.
    pub fn deletion(&self) -> Option<&str> {
        self.deletion.as_ref().map(|(line, _)| line.as_str())
    }

    pub fn deleted_object(&self) -> Option<Value> {
        self.deletion.as_ref()?.1.value()
    }

    pub fn done(&self) -> Option<&Done> {
        self.result.as_ref()?.as_ref().ok()
    }

    pub fn error(&self) -> Option<&ApiError> {
        self.result.as_ref()?.as_ref().err()
    }

    /// Whether a write has changed the object, or would have in a preview.
    pub fn has_changed(&self) -> bool {
        self.done()
            .is_some_and(|done| !matches!(done.action, ObjectAction::Unchanged | ObjectAction::Skipped))
    }

    /// Whether it has no result yet, and is not set aside.
    pub fn is_pending(&self) -> bool {
        self.result.is_none() && !self.is_deferred
    }

    pub fn is_pending_write(&self) -> bool {
        self.is_pending() && self.is_write()
    }

    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// What a successful write amounts to, going by what was there.
    pub fn expected_action(&self) -> ObjectAction {
        if self.deletion.is_some() {
            ObjectAction::Replaced
        } else if self.may_exist() {
            ObjectAction::Configured
        } else {
            ObjectAction::Created
        }
    }

    /// The result of an object that needs no request, because it has nothing to write or cannot be written.
    pub fn settle_without_request(&mut self) {
        let refusal = || self.change().write().and_then(|write| write.refusal.as_ref());
        match self.change() {
            Change::Unchanged => self.succeed(ObjectAction::Unchanged, None),
            Change::Leave => self.succeed(ObjectAction::Skipped, None),
            _ => self.result = refusal().or(self.read_error()).cloned().map(Err),
        }
    }

    /// The uid of the Job that this run has started for a hook, or has found still running.
    pub fn hook_job_uid(&self) -> Option<&str> {
        let done = self.done().filter(|_| self.is_hook_job())?;
        done.stored.as_ref().map(Json::uid).or(self.live().uid())
    }

    #[cfg(test)]
    pub fn from_yaml(source: &str, live: Option<&str>) -> Self {
        Planned::from_yaml(source, live).into()
    }
}

/// Gives each object a new plan, which `read` makes from a copy of the one that it has.
pub fn replan<T>(
    objects: &mut [&mut Outcome],
    options: &ChangeOptions,
    read: impl FnOnce(&mut [&mut Planned]) -> T,
) -> T {
    let mut plans = Vec::from_iter(objects.iter().map(|outcome| Planned::clone(outcome)));
    let result = read(&mut Vec::from_iter(&mut plans));
    for (outcome, mut planned) in objects.iter_mut().zip(plans) {
        // The object that is gone by now had the count that an autoscaler had chosen.
        if let (Change::Send(write), Live::Missing, Some(old)) =
            (planned.change(), planned.live(), outcome.deleted_object())
            && let body @ Some(_) = options.autoscaled.with_live_count(&planned.object, &old)
            && planned.object.mode != Mode::Replace
        {
            planned = planned.with_change(Change::Send(Write { body, ..*write.clone() }.into()));
        }
        planned.refusal.iter().for_each(|refusal| outcome.fail(refusal.clone()));
        outcome.planned = planned.into();
    }
    result
}

pub fn has_failure(objects: &[Outcome]) -> bool {
    objects.iter().any(|outcome| outcome.error().is_some())
}

/// The chosen objects of a batch that have no result yet.
pub fn pending<'a>(
    batch: &'a mut [&mut Outcome],
    is_chosen: impl Fn(&Outcome) -> bool,
) -> Vec<&'a mut Outcome> {
    batch
        .iter_mut()
        .map(|outcome| &mut **outcome)
        .filter(|outcome| outcome.is_pending() && is_chosen(outcome))
        .collect()
}
