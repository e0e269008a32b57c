//! One object on its way into the cluster.

use std::borrow::Cow;

use serde_json::Value;

use super::change::{self, Change, ChangeOptions};
use super::mode;
use super::mode::{Existing, KubectlCommand, Mode};
use crate::error::Cause;
use crate::error::{ApiError, ApiResult, Detail};
use crate::hooks::annotations::{Order, Phase};
use crate::hooks::hook::{self, Hook};
use crate::inventory::additions;
use crate::k8s::json::Json;
use crate::k8s::live;
use crate::k8s::live::Live;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::resource::{Address, ApiResource};
use crate::preview::hand_edits;
use crate::prune::cascade::Cascade;
use crate::report::ObjectAction;
use crate::yaml;

/// What a write is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMode {
    Apply,
    /// The dry run before a step's real writes. Only its failures count.
    Preflight,
    /// `--dry-run=server` and `--diff`.
    DryRun,
}

impl WriteMode {
    pub fn is_dry_run(self) -> bool {
        self != WriteMode::Apply
    }
}

/// What the cluster has for an object.
#[derive(Clone)]
pub struct Observed {
    /// `None` while the server does not offer the kind.
    pub resource: Option<ApiResource>,
    /// The resource that a CRD of the plan defines for the kind, if one does.
    pub planned: Option<ApiResource>,
    pub live: Live,
}

/// A successful end.
#[derive(Clone, Debug)]
pub struct Done {
    pub action: ObjectAction,
    /// kubectl's line, if kubectl wrote the object.
    pub line: Option<String>,
    /// In a diff, what the server would store, if it could tell. For a hook's Job, what it has stored.
    pub stored: Option<Value>,
}

/// What may bring a namespace that no source has.
#[derive(Clone, Copy, PartialEq)]
pub enum AwaitedNamespace {
    /// A cluster-scoped custom object of its name, such as an OpenShift Project.
    FromProject,
    FromOperator,
}

#[derive(Clone)]
pub struct ObjectState {
    pub object: Object,
    /// The position of its wave in the step.
    pub wave: usize,
    pub hook: Option<Box<Hook>>,
    /// The source as a second render has it, if that differs. What differs is made at random.
    pub twin: Option<Box<Value>>,
    observed: Observed,
    change: Change,
    /// `None` until the server has been asked. It is false if the server could not tell.
    pub has_valid_fields: Option<bool>,
    /// What the delete of a replaced object involves. `None` until its replacement is validated.
    pub cascade: Option<Box<Cascade>>,
    /// The line for the delete, and what was deleted.
    deletion: Option<(String, Live)>,
    /// The deleted object has been put back from a copy.
    pub is_restored: bool,
    pub awaited_namespace: Option<AwaitedNamespace>,
    is_deferred: bool,
    outcome: Option<ApiResult<Done>>,
}

impl ObjectState {
    pub fn new(mut object: Object, observed: Observed, options: &ChangeOptions) -> Self {
        mark_addition(&mut object, &observed.live, options);
        let hook = Order::of(&object.value).hook.map(|spec| Box::new(Hook::new(spec)));
        let change = decide(&object, hook.as_deref(), &observed.live, options);
        Self {
            object,
            wave: 0,
            hook,
            twin: None,
            observed,
            change,
            has_valid_fields: None,
            cascade: None,
            deletion: None,
            is_restored: false,
            awaited_namespace: None,
            is_deferred: false,
            outcome: None,
        }
    }

    /// Takes in a newer read, whose id differs if the kind has turned out to be cluster-scoped, and decides the change anew.
    pub fn observe(&mut self, id: ObjectId, observed: Observed, options: &ChangeOptions) {
        self.object.id = id;
        mark_addition(&mut self.object, &observed.live, options);
        self.change = decide(&self.object, self.hook.as_deref(), &observed.live, options);
        // The object that is gone by now had the count that an autoscaler had chosen.
        if let (Change::Send(write), Live::Missing, Some((_, deleted))) =
            (&mut self.change, &observed.live, &self.deletion)
            && let Some(body) =
                deleted.value().and_then(|old| options.autoscaled.with_live_count(&self.object, &old))
            && self.object.mode != Mode::Replace
        {
            write.body = Some(body);
        }
        self.observed = observed;
    }

    pub fn replace_source(&mut self, source: Value, options: &ChangeOptions) {
        self.object.set_value(source);
        self.change = decide(&self.object, self.hook.as_deref(), self.live(), options);
    }

    pub fn make_due(&mut self, phase: Phase, options: &ChangeOptions) {
        if let Some(hook) = &mut self.hook {
            hook.due = Some(phase);
            self.change = hook.change(&self.object, &self.observed.live, options);
        }
    }

    /// The source in two renders, with its namespace.
    pub fn renders(&self) -> [Value; 2] {
        let first = &self.object.value;
        [first, self.twin.as_deref().unwrap_or(first)]
            .map(|render| self.object.with_namespace(render.clone()))
    }

    pub fn due_hook(&self) -> Option<&Hook> {
        self.hook.as_deref().filter(|hook| hook.due.is_some())
    }

    /// Whether it is a hook that is not due, which a run leaves as it is, there or gone.
    pub fn is_idle_hook(&self) -> bool {
        self.hook.is_some() && self.due_hook().is_none()
    }

    pub fn is_hook_job(&self) -> bool {
        self.hook.is_some() && hook::is_job(&self.object.id)
    }

    /// The uid of the Job that this run has started for a hook, or has found still running.
    pub fn hook_job_uid(&self) -> Option<&str> {
        let done = self.done().filter(|_| self.is_hook_job())?;
        done.stored.as_ref().map(Json::uid).or(self.live().uid())
    }

    /// Whether the error is only that of a namespace which is expected to come.
    pub fn awaits_namespace(&self, error: &ApiError) -> bool {
        self.awaited_namespace.is_some() && error.has(&Detail::MissingNamespace)
    }

    /// `stored` is for a diff: what the server would store, if it could tell.
    pub fn succeed(&mut self, action: ObjectAction, stored: Option<Value>) {
        self.outcome = Some(Ok(Done { action, line: None, stored }));
    }

    pub fn succeed_with_line(&mut self, action: ObjectAction, line: String) {
        self.outcome = Some(Ok(Done { action, line: Some(line), stored: None }));
    }

    pub fn fail(&mut self, error: ApiError) {
        self.outcome = Some(Err(error));
    }

    /// Sets the object aside until the rest of the step is written.
    pub fn defer(&mut self) {
        (self.is_deferred, self.outcome) = (true, None);
    }

    /// Drops the outcome, so that the change is tried again.
    pub fn reopen(&mut self) {
        (self.outcome, self.is_deferred) = (None, false);
        // What a delete would take along is found out anew, just before it.
        if self.deletion.is_none() {
            self.cascade = None;
        }
    }

    pub fn retry_with(&mut self, change: Change) {
        self.change = change;
        self.reopen();
    }

    /// The write's `Preparation` has been stored.
    pub fn set_prepared(&mut self) {
        if let Change::Send(write) = &mut self.change {
            write.preparation = None;
        }
    }

    /// The old object has been deleted, and `line` says so. With no line, it was gone already.
    pub fn set_deleted(&mut self, line: Option<String>) {
        match line {
            Some(line) => self.deletion = Some((line, self.live().clone())),
            None if self.deletion.is_none() => self.observed.live = Live::Missing,
            None => {}
        }
    }

    /// As last read, which is before the write.
    pub fn live(&self) -> &Live {
        &self.observed.live
    }

    pub fn resource(&self) -> Option<&ApiResource> {
        self.observed.resource.as_ref()
    }

    pub fn address(&self) -> Option<Address<'_>> {
        Some((&self.object.id, self.resource()?))
    }

    pub fn change(&self) -> &Change {
        &self.change
    }

    pub fn command(&self) -> Option<&'static KubectlCommand> {
        self.change.write().map(|write| write.command)
    }

    /// What is sent, as a value.
    pub fn source(&self) -> &Value {
        self.change.write().and_then(|write| write.body.as_ref()).unwrap_or(&self.object.value)
    }

    /// What is sent, as YAML.
    pub fn document(&self) -> Cow<'_, str> {
        let body = self.change.write().and_then(|write| write.body.as_ref());
        body.map_or(Cow::Borrowed(self.object.text.as_str()), |body| yaml::as_document(body).into())
    }

    /// The line for the delete of the old object, once that has happened.
    pub fn deletion(&self) -> Option<&str> {
        self.deletion.as_ref().map(|(line, _)| line.as_str())
    }

    pub fn deleted_object(&self) -> Option<Value> {
        self.deletion.as_ref()?.1.value()
    }

    pub fn done(&self) -> Option<&Done> {
        self.outcome.as_ref()?.as_ref().ok()
    }

    /// Whether a write has changed the object, or would have in a preview.
    pub fn has_changed(&self) -> bool {
        self.done()
            .is_some_and(|done| !matches!(done.action, ObjectAction::Unchanged | ObjectAction::Skipped))
    }

    pub fn error(&self) -> Option<&ApiError> {
        self.outcome.as_ref()?.as_ref().err()
    }

    /// Whether it has no outcome yet, and is not set aside.
    pub fn is_open(&self) -> bool {
        self.outcome.is_none() && !self.is_deferred
    }

    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    pub fn is_open_write(&self) -> bool {
        self.is_open() && self.change.is_write()
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.change, Change::Replace(_))
    }

    /// Whether it has to wait for its kind, which is not served or is down.
    pub fn is_unserved(&self) -> bool {
        let is_down =
            matches!(self.live(), Live::Unknown(error) if live::is_down(&self.object.id.group, error));
        (is_down || matches!(self.live(), Live::Unserved(_))) && !self.is_idle_hook()
    }

    /// Why it cannot be written as it was read. A blind write would skip the guards and the corrections, so that is
    /// only for a user who may not get the object, and for whom kubectl's own command would work.
    pub fn read_error(&self) -> Option<&ApiError> {
        let can_go_blind =
            self.hook.is_none() && self.resource().is_some() && self.command() != Some(&mode::APPLY);
        match self.live() {
            Live::Unknown(error) if error.cause == Cause::Forbidden && can_go_blind => None,
            Live::Unknown(error) | Live::Unserved(error) => Some(error),
            Live::Present(_) | Live::Missing => None,
        }
    }

    pub fn planned_resource(&self) -> Option<&ApiResource> {
        self.observed.planned.as_ref()
    }

    /// Whether the object's kind is not served yet, and a CRD of the plan defines it.
    pub fn awaits_planned_crd(&self) -> bool {
        self.resource().is_none() && self.planned_resource().is_some() && !self.is_idle_hook()
    }

    /// An object that could not be read counts as existing.
    pub fn may_exist(&self) -> bool {
        matches!(self.live(), Live::Present(_) | Live::Unknown(_))
    }

    /// Whether the live object was made from this source, and has not drifted.
    pub fn has_same_source(&self) -> bool {
        self.live().value().is_some_and(|live| change::is_same_source(&self.object, &live))
    }

    /// Whether it is a replacement that a diff has nothing to show for. An oversize object has no record of its
    /// source, so only the server can show a dropped key.
    pub fn is_replaced_by_the_same(&self) -> bool {
        matches!(&self.change, Change::Replace(write) if !write.is_oversize)
            && self.hook.is_none()
            && self.has_same_source()
            && self
                .live()
                .value()
                .is_some_and(|live| hand_edits::describe(self.source(), &live, &live).is_empty())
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

    #[cfg(test)]
    pub fn from_yaml(source: &str, live: Option<&str>) -> Self {
        let stored = |text| crate::k8s::live::StoredObject::from_value(&crate::testing::yaml(text));
        let live = live.map_or(Live::Missing, |text| Live::Present(stored(text)));
        Self::new(
            Object::from_yaml(source),
            Observed { resource: None, planned: None, live },
            &ChangeOptions::default(),
        )
    }
}

pub fn has_failure(objects: &[ObjectState]) -> bool {
    objects.iter().any(|state| state.error().is_some())
}

pub fn positions(objects: &[ObjectState], is_chosen: impl Fn(&ObjectState) -> bool) -> Vec<usize> {
    (0..objects.len()).filter(|at| is_chosen(&objects[*at])).collect()
}

/// The objects at these positions, in that order.
pub fn pick<'a>(objects: &'a mut [ObjectState], positions: &[usize]) -> Vec<&'a mut ObjectState> {
    let mut all: Vec<_> = objects.iter_mut().map(Some).collect();
    positions.iter().filter_map(|at| all[*at].take()).collect()
}

/// The chosen objects of a batch that have no outcome yet.
pub fn open<'a>(
    batch: &'a mut [&mut ObjectState],
    is_chosen: impl Fn(&ObjectState) -> bool,
) -> Vec<&'a mut ObjectState> {
    batch.iter_mut().map(|state| &mut **state).filter(|state| state.is_open() && is_chosen(state)).collect()
}

fn decide(object: &Object, hook: Option<&Hook>, live: &Live, options: &ChangeOptions) -> Change {
    hook.map_or_else(|| change::decide(object, live, options), |hook| hook.change(object, live, options))
}

fn mark_addition(object: &mut Object, live: &Live, options: &ChangeOptions) {
    if object.mode.spec().existing == Existing::Update
        && (object.mode != Mode::Apply || Order::of(&object.value).hook.is_none())
        && let Some(live) = live.value()
        && let is_ours = (options.own_uids.contains(live.uid())
            || additions::is_from_same_release(&object.value, &live, &options.releases))
        && let Some(marked) = additions::marked_source(object, &live, is_ours)
    {
        object.set_value(marked);
    }
}
