//! Tells what became of a step's objects.

use std::cell::LazyCell;

use anyhow::{Result, bail};
use serde_json::Value;

use super::item::{Done, Item};
use super::{Apply, Writer};
use crate::model::error::{ApiError, Cause};
use crate::model::event::Event;
use crate::model::format::text::indented;
use crate::model::k8s::kinds;
use crate::model::k8s::object::Object;
use crate::model::mode::{MODE_LABEL, Mode};
use crate::model::options::Intent;
use crate::model::report::{ObjectAction, ObjectReport};
use crate::plan::apply::replace;
use crate::plan::drift::{compare, diff};
use crate::run::events::MultiError;
use crate::run::origin::Origins;

fn report_of(object: &Object, action: ObjectAction) -> ObjectReport {
    ObjectReport::new(&object.id, object.api_version(), object.mode, action)
}

impl Writer<'_> {
    /// In render order, whichever way the objects were sent. The failed ones follow with `blame`.
    pub(super) fn report(&self, mode: Mode, group: &[&mut Item]) {
        let (ctx, events) = (self.ctx, self.ctx.run.events);
        let is_diff = ctx.run.options.intent == Intent::Diff;
        ctx.emit(Event::Group(mode));
        for line in group.iter().filter_map(|item| item.deletion.clone()).filter(|_| !is_diff) {
            events.emit_line(ctx.index, line);
        }
        for item in group {
            let Some(Ok(done)) = &item.outcome else { continue };
            if let Some(write) = item
                .change
                .write()
                .filter(|write| write.is_oversize && done.action != ObjectAction::Unchanged)
            {
                let way = if write.command.is_server_side() {
                    "is applied server-side"
                } else {
                    "is created without it"
                };
                events.note(format!(
                    "{} is too large for the last-applied annotation, so it {way}",
                    item.object.id
                ));
            }
            let mut report = report_of(&item.object, done.action);
            if !is_diff {
                report.line.clone_from(&done.line);
            } else if !matches!(done.action, ObjectAction::Unchanged | ObjectAction::Skipped) {
                let [before, after] = sides(item, done);
                if !events.attach_diff(&mut report, before, after) {
                    report.action = ObjectAction::Unchanged;
                }
            }
            ctx.emit(Event::Object(report));
        }
    }
}

/// The live object, and what a real run would make of it.
fn sides(item: &Item, done: &Done) -> [Value; 2] {
    let live = item.live.value();
    let mut after = done.stored.clone().unwrap_or_else(|| diff::predict(&item.object, live.as_ref()));
    if let (Some(write), Some(live)) = (item.change.write(), &live) {
        if write.command.is_server_side() && !write.is_handover {
            after = diff::finish_migration(&after, &item.object, live);
        }
        write.preparation.iter().for_each(|preparation| preparation.apply_to(&mut after));
    }
    [live.unwrap_or_default(), after]
}

impl Apply<'_> {
    /// What each mode would get, with no cluster to ask.
    pub fn list(&mut self) {
        let default = self.ctx.run.options.namespace.as_deref().unwrap_or_default();
        for Item { object, .. } in &mut self.items {
            object.set_namespace(
                kinds::built_in(object.id.group_kind()).is_none_or(|resource| resource.namespaced),
                default,
            );
        }
        self.assign_tiers();
        self.items.sort_by_key(|item| (item.stage, item.object.mode));
        for Item { object, .. } in &self.items {
            let line = Some(format!("{} (dry run)", object.id.kubectl_name()));
            self.ctx.emit(Event::Group(object.mode));
            self.ctx.emit(Event::Object(ObjectReport { line, ..report_of(object, ObjectAction::Skipped) }));
        }
    }

    pub(super) fn stop_on_failure(&self) -> Result<()> {
        if self.items.iter().any(|item| item.error().is_some()) {
            bail!(MultiError(Vec::new()));
        }
        Ok(())
    }

    /// Puts each failed object's own error, with its source file, in place of a bare failure.
    pub(super) fn blame(&self, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        self.ctx.run.cancel.check()?;
        let origins = LazyCell::new(|| Origins::of(self.ctx.run, self.ctx.step));
        let mut errors = Vec::new();
        for item in &self.items {
            let Some(error) = item.error() else { continue };
            let explanation = explain(item, error);
            let gap = if explanation.contains('\n') {
                format!("\n{}", indented(&explanation))
            } else {
                format!(" {explanation}")
            };
            let message = format!("{}: {}:{gap}", origins.source_of(&item.object.value), item.object.id);
            let report = report_of(&item.object, ObjectAction::Failed);
            self.ctx.emit(Event::Object(ObjectReport { error: Some(message.clone()), ..report }));
            errors.push(message);
        }
        errors.extend(MultiError::messages(&error));
        bail!(MultiError(errors))
    }
}

/// The fault, and the ways out of it.
fn explain(item: &Item, error: &ApiError) -> String {
    let advice = match error.cause {
        Cause::Immutable if item.live.value().is_some_and(|live| replace::would_lose_data(&live)) => {
            "The field is immutable, and even --recreate-immutable never deletes this object, as data \
             would go with it. Undo the edit, or move the data to an object with a new name."
                .into()
        }
        Cause::Immutable => format!(
            "The field is immutable. Undo the edit, give the object a new name or the label \
             {MODE_LABEL}: replace, or pass --recreate-immutable to delete and recreate it."
        ),
        Cause::OwnedBy(_) => format!(
            "Drop the fields from the source, or take them with the label {MODE_LABEL}: serverside-force."
        ),
        Cause::Conflict if item.pins_version() => "Drop metadata.resourceVersion from the source.".into(),
        Cause::UnknownKind => {
            "Check the apiVersion and kind, or add its CRD to this step or to a dependency.".into()
        }
        _ => return error.text.clone(),
    };
    // For some kinds the server names only the fields that may change.
    let live = item
        .live
        .value()
        .filter(|_| error.cause == Cause::Immutable && error.text.contains(" spec: Forbidden"));
    let edited = live.map(|live| compare::differing_spec_fields(item.source(), &live)).unwrap_or_default();
    let edited = if edited.is_empty() { String::new() } else { format!("Edited: {}\n", edited.join(", ")) };
    format!("{error}\n{edited}{advice}")
}
