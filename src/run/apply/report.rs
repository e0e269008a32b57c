//! Tells what became of a step's objects.

use std::cell::LazyCell;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{node_port, predecessor};
use crate::model::error::MultiError;
use crate::model::event::Event;
use crate::model::format::text::indented;
use crate::model::k8s::kinds;
use crate::model::k8s::object::{Object, ObjectId, SourceObject};
use crate::model::mode::Mode;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::plan::apply::objects::StepObjects;
use crate::plan::apply::state::{Done, ObjectState};
use crate::plan::apply::{advice, groups};
use crate::plan::drift::diff;
use crate::run::context::StepContext;
use crate::run::origin::Origins;
use crate::tool::kubectl::lines;

fn report_of(object: &Object, action: ObjectAction) -> ObjectReport {
    ObjectReport::new(&object.id, object.api_version(), object.mode, action)
}

/// `--dry-run=client`: what each group would get, with no cluster to ask.
pub fn list(ctx: StepContext, objects: Vec<SourceObject>) {
    let default_namespace = ctx.run.options.namespace.as_deref().unwrap_or_default();
    let with_guessed_id = |object: SourceObject| {
        let id = kinds::guess_id(&object.id, default_namespace);
        object.with_id(id)
    };
    let objects: Vec<_> = objects.into_iter().map(with_guessed_id).collect();
    for group in groups::plan(&Vec::from_iter(&objects), ctx.step.inventory_namespace(), |_| false) {
        for object in group.members.iter().map(|at| &objects[*at]) {
            let line = Some(format!("{} (dry run)", object.id.kubectl_name()));
            ctx.emit(Event::Group(group.mode));
            ctx.emit(Event::Object(ObjectReport { line, ..report_of(object, ObjectAction::Skipped) }));
        }
    }
}

/// In render order, whichever way the objects were sent. `attach_sources` reports the failed ones.
/// Gives the generated objects that a diff has shown beside their successors.
pub fn group(ctx: StepContext, mode: Mode, objects: &[&ObjectState], all: &[ObjectState]) -> Vec<ObjectId> {
    let mut predecessors = Vec::new();
    let (events, command) = (ctx.run.events, ctx.run.command);
    ctx.emit(Event::Group(mode));
    if !command.is_diff() {
        for line in objects.iter().filter_map(|state| deletion_line(state)) {
            events.emit_line(ctx.index, line);
        }
    }
    for state in objects {
        let (object, Some(done)) = (&state.object, state.done()) else { continue };
        if let Some(write) = state.change().write()
            && write.is_oversize
            && done.action != ObjectAction::Unchanged
        {
            let how = if write.command.is_server_side() {
                "is applied server-side"
            } else {
                "is created without it"
            };
            events.note(format!("{} is too large for the last-applied annotation, so it {how}", object.id));
        }
        let mut report = report_of(object, done.action);
        if !command.is_diff() {
            report.line = done
                .line
                .clone()
                .or_else(|| lines::for_action(&object.id, mode, done.action, command.is_preview()));
        } else if !matches!(done.action, ObjectAction::Unchanged | ObjectAction::Skipped) {
            let [before, after] = diff_sides(state, done);
            let earlier = if before.is_null() { predecessor::find(ctx, state, all) } else { None };
            predecessors.extend(earlier.iter().map(ObjectId::of));
            let shown = earlier.and_then(|earlier| events.masked_sides(earlier, after.clone()));
            if !events.attach_diff(&mut report, before, after) {
                report.action = ObjectAction::Unchanged;
            }
            report.sides = shown.or(report.sides);
        }
        ctx.emit(Event::Object(report));
    }
    predecessors
}

/// A preview that could not validate a replacement has not tried its delete either.
fn deletion_line(state: &ObjectState) -> Option<String> {
    let is_replaced = state.done().is_some_and(|done| done.action == ObjectAction::Replaced);
    state.deletion().map(Into::into).or_else(|| is_replaced.then(|| lines::deleted(&state.object.id, true)))
}

/// The live object, and what a real run would make of it.
fn diff_sides(state: &ObjectState, done: &Done) -> [Value; 2] {
    let live = if state.live().is_being_deleted() { None } else { state.live().value() };
    let mut after = done.stored.clone().unwrap_or_else(|| diff::predict(&state.object, live.as_ref()));
    if let (Some(write), Some(live)) = (state.change().write(), &live) {
        if write.command.is_server_side() && !write.is_handover {
            after = diff::finish_migration(&after, &state.object, live);
        }
        if let Some(preparation) = &write.preparation {
            preparation.apply_to(&mut after);
        }
    }
    [live.unwrap_or_default(), after]
}

/// The error is empty, as `attach_sources` fills in those of the objects.
pub fn stop_on_failure(objects: &StepObjects) -> Result<()> {
    if objects.has_failure() {
        bail!(MultiError(Vec::new()));
    }
    Ok(())
}

/// Adds the error of each failed object to a failed `result`, with the object's source file.
pub fn attach_sources(ctx: StepContext, objects: &[ObjectState], result: Result<()>) -> Result<()> {
    let Err(step_error) = result else { return Ok(()) };
    ctx.run.cancel.check()?;
    let origins = LazyCell::new(|| Origins::of(ctx.run, ctx.step));
    let mut errors = Vec::new();
    for state in objects {
        let (object, Some(error)) = (&state.object, state.error()) else { continue };
        let lines = [advice::explain(state, error, ctx.run.options)]
            .into_iter()
            .chain(node_port::advice(ctx, state, error, objects));
        let text = lines.collect::<Vec<_>>().join("\n");
        let text = if text.contains('\n') { format!("\n{}", indented(&text)) } else { format!(" {text}") };
        let message = format!(
            "{}: {}:{text}",
            object.origin.as_deref().unwrap_or_else(|| origins.source_of(&object.value)),
            object.id
        );
        ctx.emit(Event::Object(ObjectReport {
            error: Some(message.clone()),
            ..report_of(object, ObjectAction::Failed)
        }));
        errors.push(message);
    }
    errors.extend(MultiError::messages(&step_error));
    bail!(MultiError(errors))
}
