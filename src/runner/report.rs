//! Tells what became of a step's objects.

use std::cell::LazyCell;

use anyhow::{Result, anyhow};

use super::advice;
use crate::check::stale_env;
use crate::context::StepChanges;
use crate::context::StepContext;
use crate::error::{ApiError, Detail, MultiError};
use crate::events::Events;
use crate::hooks::annotations::Phase;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{Object, ObjectId};
use crate::kubectl::answer;
use crate::plan::groups::Group;
use crate::plan::outcome::Done;
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::render::origin::Origins;
use crate::report::{Event, ObjectAction, ObjectReport};
use crate::steps::step::Step;
use crate::text::{self, indented};

pub fn report_of(object: &Object, action: ObjectAction) -> ObjectReport {
    ObjectReport::new(&object.id, object.api_version(), object.mode, action)
}

/// Prints the group's header, and gives a report for each member that has not failed, in render order.
pub fn begin_group<'a>(
    events: &Events,
    step: &Step,
    group: &Group,
    all: &'a [Outcome],
) -> Vec<(&'a Outcome, &'a Done, ObjectReport)> {
    let objects = Vec::from_iter(group.members.iter().map(|at| &all[*at]));
    events.emit(step.index, Event::Group(group.mode));
    note_oversize(events, &objects);
    let report = |outcome: &'a Outcome| {
        let (done, hook) =
            (outcome.done()?, outcome.hook.as_ref().and_then(|hook| hook.due).map(Phase::word));
        Some((outcome, done, ObjectReport { hook, ..report_of(&outcome.object, done.action) }))
    };
    objects.into_iter().filter_map(report).collect()
}

/// Prints kubectl's lines for a group, whichever way its objects were sent. `failures` reports the failed ones.
pub fn lines(events: &Events, step: &Step, group: &Group, all: &[Outcome], is_dry_run: bool) {
    let reports = begin_group(events, step, group, all);
    group
        .members
        .iter()
        .filter_map(|at| deletion_line(&all[*at]))
        .for_each(|line| events.emit_line(step.index, line));
    for (outcome, done, report) in reports {
        let line = done
            .line
            .clone()
            .or_else(|| answer::line_for_action(&outcome.object.id, group.mode, done.action, is_dry_run));
        events.emit(step.index, Event::Object(ObjectReport { line, ..report }));
    }
}

/// What later steps have to know of these writes. It also names the workloads that keep old values in their environment.
pub fn changes(ctx: StepContext, objects: &[Outcome]) -> StepChanges {
    let changed_keys = stale_env::changed_keys(objects);
    let all_keys = ctx.earlier.changed_keys.clone().into_iter().chain(changed_keys.clone()).collect();
    objects
        .iter()
        .filter_map(|outcome| stale_env::note(outcome, &all_keys, ctx.run.options))
        .for_each(|note| ctx.run.events.note(note));
    let changed = objects
        .iter()
        .filter(|outcome| outcome.has_changed())
        .map(|outcome| outcome.object.id.clone())
        .collect();
    StepChanges { changed_keys, changed, ..StepChanges::default() }
}

fn note_oversize(events: &Events, objects: &[&Outcome]) {
    let is_oversize = |outcome: &&&Outcome| {
        outcome.has_changed() && outcome.change().write().is_some_and(|write| write.is_oversize)
    };
    let [first, others @ ..] = &Vec::from_iter(objects.iter().filter(is_oversize))[..] else { return };
    let how = if first.command().is_some_and(|it| it.is_server_side()) {
        "is applied server-side"
    } else {
        "is created without it"
    };
    let others = if others.is_empty() {
        String::new()
    } else {
        format!(". The same goes for {}", text::count(others.len(), "other object"))
    };
    events.note(format!(
        "{} is too large for the last-applied annotation, so it {how}{others}",
        first.object.id
    ));
}

/// A preview that could not validate a replacement has not tried its delete either.
fn deletion_line(outcome: &Outcome) -> Option<String> {
    let is_replaced = outcome.done().is_some_and(|done| done.action == ObjectAction::Replaced);
    outcome
        .deletion()
        .map(Into::into)
        .or_else(|| is_replaced.then(|| answer::deleted_line(&outcome.object.id, true)))
}

/// Fails if the planner has refused an object.
pub fn refusals(ctx: StepContext, objects: &[Planned]) -> Result<()> {
    failures(ctx, objects.iter().map(|outcome| (outcome, outcome.refusal.as_ref())), Ok(()))
}

/// The errors of the failed objects, each with its source file, and then that of the step as a whole.
pub fn failures<'a>(
    ctx: StepContext,
    objects: impl Iterator<Item = (&'a Planned, Option<&'a ApiError>)>,
    result: Result<()>,
) -> Result<()> {
    let failed = Vec::from_iter(objects.filter_map(|(outcome, error)| Some((outcome, error?))));
    if result.is_ok() && failed.is_empty() {
        return Ok(());
    }
    ctx.run.cancel.check()?;
    let origins = LazyCell::new(|| Origins::of(ctx.run.cluster, ctx.step));
    let mut errors = Vec::new();
    for (outcome @ Planned { object, .. }, error) in failed {
        let lines = [advice::explain(outcome, error, ctx.run.options)]
            .into_iter()
            .chain(node_port_advice(ctx, outcome, error));
        let text = lines.collect::<Vec<_>>().join("\n");
        let text = if text.contains('\n') { format!("\n{}", indented(&text)) } else { format!(" {text}") };
        let message = format!(
            "{}: {}:{text}",
            object.origin.as_deref().unwrap_or_else(|| origins.source_of(&object.value)),
            object.id
        );
        ctx.run.events.emit(
            ctx.step.index,
            Event::Object(ObjectReport {
                error: Some(message.clone()),
                ..report_of(object, ObjectAction::Failed)
            }),
        );
        errors.push(anyhow!(message));
    }
    errors.extend(result.err());
    MultiError::result(errors)
}

/// Names the Service that has the node port which an object was refused for.
fn node_port_advice(ctx: StepContext, outcome: &Planned, error: &ApiError) -> Option<String> {
    let Some(Detail::NodePortTaken(port)) = error.detail else { return None };
    let client = ctx.run.cluster.connected_client()?;
    let services =
        client.list_visible(&kinds::resource(kinds::SERVICE), &outcome.object.id.namespace, &[]).ok()?;
    let holder = services
        .iter()
        .find(|service| service.list("/spec/ports").iter().any(|held| held["nodePort"] == port))?;
    let id = ObjectId::of(holder);
    let is_listed =
        ctx.run.inventories.store(ctx.step.index).is_some_and(|store| store.entries.contains_key(&id));
    let way_out = if is_listed && !client.desired(&ctx.summaries[ctx.step.index]).contains_key(&id) {
        let command = text::kubectl(ctx.run.options, &["-n", &id.namespace, "delete", "service", &id.name]);
        format!("It has left the source, but a prune comes last. Run: {command}")
    } else {
        "Choose another, or delete that Service.".into()
    };
    Some(format!("{} holds the port. {way_out}", id.located()))
}
