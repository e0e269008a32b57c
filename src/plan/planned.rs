//! What is to be done about one object, and the facts that this was decided on.

use std::borrow::Cow;

use serde_json::Value;

use super::change::{self, Change, ChangeOptions};
use super::mode;
use super::mode::{Existing, KubectlCommand, Mode};
use crate::error::Cause;
use crate::error::{ApiError, Detail};
use crate::hooks::annotations::{Order, Phase};
use crate::hooks::hook::{self, Hook};
use crate::inventory::additions;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live;
use crate::k8s::live::Live;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::resource::{Address, ApiResource};
use crate::preview::hand_edits;
use crate::yaml;

/// What the cluster has for an object.
#[derive(Clone)]
pub struct Observed {
    /// `None` while the server does not offer the kind.
    pub resource: Option<ApiResource>,
    /// The resource that a CRD of the plan defines for the kind, if one does.
    pub defined: Option<ApiResource>,
    pub live: Live,
}

/// What may bring a namespace that no source has.
#[derive(Clone, Copy, PartialEq)]
pub enum AwaitedNamespace {
    /// A cluster-scoped custom object of its name, such as an OpenShift Project.
    FromProject,
    FromOperator,
}

/// The planner builds it in several passes. Once it is part of an `Outcome` it never changes, and a new read makes a new one.
#[derive(Clone)]
pub struct Planned {
    pub object: Object,
    /// The position of its wave in the step.
    pub wave: usize,
    pub hook: Option<Box<Hook>>,
    /// The source as a second render has it, if that differs. What differs is made at random.
    pub twin: Option<Box<Value>>,
    observed: Observed,
    change: Change,
    pub awaited_namespace: Option<AwaitedNamespace>,
    /// Why it must not be written.
    pub refusal: Option<ApiError>,
}

impl Planned {
    pub fn new(mut object: Object, observed: Observed, options: &ChangeOptions) -> Self {
        mark_addition(&mut object, &observed.live, options);
        let hook = Order::of(&object.value).hook.map(|spec| Box::new(Hook::new(spec)));
        let change = decide(&object, hook.as_deref(), &observed.live, options);
        Self { object, wave: 0, hook, twin: None, observed, change, awaited_namespace: None, refusal: None }
    }

    /// Takes in a newer read, whose id differs if the kind has turned out to be cluster-scoped, and decides the change anew.
    pub fn observe(&mut self, id: ObjectId, observed: Observed, options: &ChangeOptions) {
        self.object.id = id;
        mark_addition(&mut self.object, &observed.live, options);
        self.change = decide(&self.object, self.hook.as_deref(), &observed.live, options);
        self.observed = observed;
    }

    pub fn with_change(&self, change: Change) -> Self {
        Self { change, ..self.clone() }
    }

    /// The same plan, for an old object that has turned out to be gone already.
    pub fn without_live(&self) -> Self {
        Self { observed: Observed { live: Live::Missing, ..self.observed.clone() }, ..self.clone() }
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

    /// Whether the error is only that of a namespace which is expected to come.
    pub fn awaits_namespace(&self, error: &ApiError) -> bool {
        self.awaited_namespace.is_some() && error.has(&Detail::MissingNamespace)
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

    pub fn is_config(&self) -> bool {
        matches!(self.object.id.group_kind(), kinds::CONFIG_MAP | kinds::SECRET)
    }

    pub fn is_write(&self) -> bool {
        self.refusal.is_none() && self.change.is_write()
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
        self.observed.defined.as_ref()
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

    #[cfg(test)]
    pub fn from_yaml(source: &str, live: Option<&str>) -> Self {
        let stored = |text| crate::k8s::live::StoredObject::from_value(&crate::testing::yaml(text));
        let live = live.map_or(Live::Missing, |text| Live::Present(stored(text)));
        Self::new(
            Object::from_yaml(source),
            Observed { resource: None, defined: None, live },
            &ChangeOptions::default(),
        )
    }
}

pub fn positions<T>(objects: &[T], is_chosen: impl Fn(&T) -> bool) -> Vec<usize> {
    (0..objects.len()).filter(|at| is_chosen(&objects[*at])).collect()
}

/// The objects at these positions, in that order.
pub fn pick<'a, T>(objects: &'a mut [T], positions: &[usize]) -> Vec<&'a mut T> {
    let mut all: Vec<_> = objects.iter_mut().map(Some).collect();
    positions.iter().filter_map(|at| all[*at].take()).collect()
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
