//! `--delete`: finds every object of the plan, and has those of the targets deleted.

use anyhow::Result;

use super::context::{RunContext, StepContext};
use super::render::{self, Render};
use super::{apply, lock, prune};
use crate::model::k8s::object::ObjectId;
use crate::plan::planned::PlannedObject;

pub fn run(run: &RunContext, renders: Vec<Render>) -> Result<()> {
    let client = run.client()?;
    let mut selected: Vec<Vec<ObjectId>> = Vec::new();
    for ((index, step), render) in run.steps.iter().enumerate().zip(renders) {
        let ctx = StepContext { run, index, step };
        let objects = apply::unread(ctx, &client, render::finish(ctx, render, |_| ())?.objects);
        // What `-l` leaves out stays planned, and so is held like an object of a dependency.
        let mut planned = run.planned.lock();
        let planned = planned.entry(step.dir.clone()).or_default();
        planned.retain(|object| !object.is_selected);
        planned.extend(objects.iter().map(|state| PlannedObject::of(&state.object)));
        selected.push(objects.into_iter().map(|state| state.object.id).collect());
    }
    lock::open_inventories(run, &client)?;
    run.events.flush();
    prune::delete_targets(run, &client, &selected)
}
