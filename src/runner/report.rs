//! Tells what became of a step's objects.

use std::cell::LazyCell;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::advice;
use crate::context::StepContext;
use crate::drift::{diff, managed_fields};
use crate::error::{ApiError, Detail, MultiError};
use crate::hooks::annotations::Phase;
use crate::hooks::waves;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::live::StoredObject;
use crate::k8s::object::{Object, ObjectId, SourceObject};
use crate::kubectl::outcome;
use crate::plan::groups::{self, Group};
use crate::plan::references;
use crate::plan::state::{self, Done, ObjectState};
use crate::preview::hand_edits;
use crate::render::origin::Origins;
use crate::report::{Event, ObjectAction, ObjectReport, Problem};
use crate::text::{self, indented};

fn report_of(object: &Object, action: ObjectAction) -> ObjectReport {
    ObjectReport::new(&object.id, object.api_version(), object.mode, action)
}

/// `--dry-run=client`: what each group would get, with no cluster to ask.
pub fn list(ctx: StepContext, objects: Vec<SourceObject>) {
    let namespace = ctx.run.options.namespace.as_deref();
    let objects: Vec<_> =
        objects.into_iter().map(|object| kinds::with_guessed_id(object, namespace)).collect();
    for wave in waves::of_sources(&objects) {
        for group in groups::plan(&wave, ctx.step.inventory_namespace(), |_| None) {
            for object in group.members.iter().map(|at| wave[*at]) {
                let line = Some(format!("{} (dry run)", object.id.kubectl_name()));
                ctx.emit(Event::Group(group.mode));
                ctx.emit(Event::Object(ObjectReport { line, ..report_of(object, ObjectAction::Skipped) }));
            }
        }
    }
}

/// In render order, whichever way the objects were sent. `failures` reports the failed ones.
/// Gives the generated objects that a diff has shown beside their successors.
pub fn group(ctx: StepContext, group: &Group, all: &[ObjectState]) -> Vec<ObjectId> {
    let (mode, objects) = (group.mode, Vec::from_iter(group.members.iter().map(|at| &all[*at])));
    let mut predecessors = Vec::new();
    let (events, command) = (ctx.run.events, ctx.run.command);
    ctx.emit(Event::Group(mode));
    if !command.is_diff() {
        for line in objects.iter().filter_map(|state| deletion_line(state)) {
            events.emit_line(ctx.step.index, line);
        }
    }
    note_oversize(ctx, &objects);
    for state in objects {
        let (object, Some(done)) = (&state.object, state.done()) else { continue };
        let mut report = report_of(object, done.action);
        report.hook = state.hook.as_ref().and_then(|hook| hook.due).map(Phase::word);
        if command.is_diff() {
            name_hand_edits(ctx, state, done);
        }
        if !command.is_diff() {
            report.line = done
                .line
                .clone()
                .or_else(|| outcome::line_for_action(&object.id, mode, done.action, command.is_preview()));
        } else if command.is_status() && state.hook.is_some() {
            // The status names a due hook as one that is not ready.
            report.action = ObjectAction::Skipped;
        } else if state.has_changed() || state.due_hook().is_some_and(|hook| hook.is_shown) {
            let [before, after] = diff_sides(state, done);
            let earlier = if before.is_null() { find_predecessor(ctx, state, all) } else { None };
            predecessors.extend(earlier.iter().map(ObjectId::of));
            let shown = earlier.and_then(|earlier| events.masked_sides(earlier, after.clone()));
            // A hook that only runs again is no difference, whether its last run is there or gone.
            let anew = state.hook.as_ref().filter(|hook| hook.is_shown).map(|_| after.clone());
            let differs =
                (state.hook.is_none() || !before.is_null()) && events.attach_diff(&mut report, before, after);
            // The first apply of an object leaves kubectl's annotation, so the run calls it configured.
            let is_taken_over = || {
                state.hook.is_none()
                    && !state.is_replacement()
                    && state.live().value().is_some_and(|live| managed_fields::is_unapplied(&live))
            };
            if !differs
                && !anew.is_some_and(|after| events.attach_diff(&mut report, Value::Null, after))
                && !is_taken_over()
            {
                report.action = ObjectAction::Unchanged;
            }
            report.sides = shown.or(report.sides);
        }
        ctx.emit(Event::Object(report));
    }
    predecessors
}

fn note_oversize(ctx: StepContext, objects: &[&ObjectState]) {
    let is_oversize = |state: &&&ObjectState| {
        state.has_changed() && state.change().write().is_some_and(|write| write.is_oversize)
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
    ctx.note(format!(
        "{} is too large for the last-applied annotation, so it {how}{others}",
        first.object.id
    ));
}

/// An existing `create` object is left out, as the source has no say in it.
fn name_hand_edits(ctx: StepContext, state: &ObjectState, done: &Done) {
    let is_edited =
        |stored: &StoredObject| hand_edits::MANAGERS.iter().any(|manager| stored.mentions(manager));
    if !state.live().stored().is_some_and(is_edited) || done.action == ObjectAction::Skipped {
        return;
    }
    let ([live, after], id, events) = (diff_sides(state, done), &state.object.id, ctx.run.events);
    events.secrets.learn(&live);
    for edit in hand_edits::describe(&state.object.value, &live, &after) {
        if ctx.run.command.is_status() {
            events.add_finding(ctx.step.index, id, Problem::EditedByHand, &edit);
        } else {
            events.note(format!("{}: {edit}", id.located()));
        }
    }
}

pub fn note_due_hooks(ctx: StepContext, objects: &[ObjectState]) {
    let mut hooks: Vec<_> =
        objects.iter().filter_map(|state| Some((state, state.hook.as_ref()?.due?))).collect();
    hooks.sort_by_key(|(state, _)| state.wave);
    let titles: Vec<_> = hooks
        .iter()
        .map(|(state, phase)| format!("{} ({})", state.object.id.located(), phase.word()))
        .collect();
    if !titles.is_empty() {
        ctx.note(format!(
            "{}: these hooks would run, in this order:\n{}",
            ctx.step.name(),
            indented(&titles.join("\n"))
        ));
    }
}

/// A preview that could not validate a replacement has not tried its delete either.
fn deletion_line(state: &ObjectState) -> Option<String> {
    let is_replaced = state.done().is_some_and(|done| done.action == ObjectAction::Replaced);
    state
        .deletion()
        .map(Into::into)
        .or_else(|| is_replaced.then(|| outcome::deleted_line(&state.object.id, true)))
}

/// The live object, and what a real run would make of it.
pub fn diff_sides(state: &ObjectState, done: &Done) -> [Value; 2] {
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

/// In a diff, a generated ConfigMap or Secret is compared with the live one that has another hash: the one
/// that the step's workloads use or its inventory lists, or else the newest.
pub fn find_predecessor(ctx: StepContext, state: &ObjectState, objects: &[ObjectState]) -> Option<Value> {
    let (new, resource) = state.address()?;
    let unhashed = new.without_hash()?;
    let is_earlier = |id: &ObjectId| id != new && id.without_hash().as_ref() == Some(&unhashed);
    let changed = objects.iter().filter(|other| other.change().is_write());
    let mut used = changed.flat_map(|other| {
        references::of(&other.live().value().unwrap_or_default(), &other.object.id.namespace)
    });
    let listed =
        || ctx.run.inventories.store(ctx.step.index)?.entries.keys().find(|id| is_earlier(id)).cloned();
    let client = ctx.run.cluster.connected_client()?.without_retries();
    let newest = || {
        let all = client.list_metadata(resource, &new.namespace).ok()?;
        let ids = all
            .iter()
            .map(|it| (it.text("/metadata/creationTimestamp"), resource.id(&new.namespace, it.name())));
        ids.filter(|(_, id)| is_earlier(id)).max().map(|(_, id)| id)
    };
    let earlier = used.find(is_earlier).or_else(listed).or_else(newest)?;
    let live = client.get((&earlier, resource)).ok()??;
    ctx.run.events.secrets.learn(&live);
    Some(live)
}

/// The errors of the failed objects, each with its source file, and then that of the step as a whole.
pub fn failures(ctx: StepContext, objects: &[ObjectState], result: Result<()>) -> Result<()> {
    if result.is_ok() && !state::has_failure(objects) {
        return Ok(());
    }
    ctx.run.cancel.check()?;
    let origins = LazyCell::new(|| Origins::of(ctx.run.cluster, ctx.step));
    let mut errors = Vec::new();
    for state in objects {
        let (object, Some(error)) = (&state.object, state.error()) else { continue };
        let lines = [advice::explain(state, error, ctx.run.options)]
            .into_iter()
            .chain(node_port_advice(ctx, state, error, objects));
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
        errors.push(anyhow!(message));
    }
    errors.extend(result.err());
    MultiError::result(errors)
}

/// Names the Service that has the node port which an object was refused for.
fn node_port_advice(
    ctx: StepContext,
    state: &ObjectState,
    error: &ApiError,
    objects: &[ObjectState],
) -> Option<String> {
    let Some(Detail::NodePortTaken(port)) = error.detail else { return None };
    let client = ctx.run.cluster.connected_client()?;
    let services =
        client.list_visible(&kinds::resource(kinds::SERVICE), &state.object.id.namespace, &[]).ok()?;
    let holder = services
        .iter()
        .find(|service| service.list("/spec/ports").iter().any(|held| held["nodePort"] == port))?;
    let id = ObjectId::of(holder);
    let is_listed =
        ctx.run.inventories.store(ctx.step.index).is_some_and(|store| store.entries.contains_key(&id));
    let way_out = if is_listed && objects.iter().all(|other| other.object.id != id) {
        let command = text::kubectl(ctx.run.options, &["-n", &id.namespace, "delete", "service", &id.name]);
        format!("It has left the source, but a prune comes last. Run: {command}")
    } else {
        "Choose another, or delete that Service.".into()
    };
    Some(format!("{} holds the port. {way_out}", id.located()))
}
