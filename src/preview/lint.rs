//! `--dry-run=client`: what each group would get, with no cluster to ask.

use crate::events::Events;
use crate::hooks::waves;
use crate::k8s::kinds;
use crate::k8s::object::SourceObject;
use crate::plan::groups;
use crate::report::{Event, ObjectAction, ObjectReport};
use crate::run_options::RunOptions;
use crate::runner::report::report_of;
use crate::steps::step::Step;

pub fn list(events: &Events, step: &Step, options: &RunOptions, objects: Vec<SourceObject>) {
    let objects: Vec<_> = objects
        .into_iter()
        .map(|object| kinds::with_guessed_id(object, options.namespace.as_deref()))
        .collect();
    for wave in waves::of_sources(&objects) {
        for group in groups::plan(&wave, step.inventory_namespace(), |_| None) {
            for object in group.members.iter().map(|at| wave[*at]) {
                let line = Some(format!("{} (dry run)", object.id.kubectl_name()));
                events.emit(step.index, Event::Group(group.mode));
                events.emit(
                    step.index,
                    Event::Object(ObjectReport { line, ..report_of(object, ObjectAction::Skipped) }),
                );
            }
        }
    }
}
