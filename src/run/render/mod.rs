//! Renders each directory once, and finds the mistakes in it before anything is written.

mod cache;
mod kustomize;

use std::cell::LazyCell;
use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::context::{RunContext, StepContext};
use super::origin::Origins;
use super::pool;
use super::snapshot::Snapshot;
use crate::discover::kustomize::sources::Sources;
use crate::discover::kustomize::tree::Missing;
use crate::model::error::MultiError;
use crate::model::format::yaml;
use crate::model::k8s::object::{Object, ObjectId};
use crate::model::options::Intent;
use crate::model::step::Step;
use crate::plan::apply::corrections::Autoscaled;
use crate::plan::check::target;
use crate::plan::planned::PlannedObject;

pub enum Render {
    Done(Rendered),
    /// The step is rendered just before it runs, as its inputs may not exist yet.
    Later,
    /// A preview goes on with the other steps.
    Failed(anyhow::Error),
}

#[derive(Default)]
pub struct Rendered {
    /// The objects that `-l` selects.
    pub objects: Vec<Object>,
    /// An autoscaler counts even if `-l` leaves it out.
    pub autoscaled: Autoscaled,
    /// The inputs as they were rendered, where an earlier step's action could rewrite them.
    snapshot: Option<Snapshot>,
}

/// Renders all that can be rendered before the first step starts.
pub fn ahead(run: &RunContext) -> Result<Vec<Render>> {
    let renders =
        pool::map(run.options.jobs.min(pool::cores() + 1), 0..run.steps.len(), |index| one_ahead(run, index));
    run.cancel.check()?;
    let errors = renders
        .iter()
        .filter_map(|render| if let Render::Failed(error) = render { Some(error) } else { None });
    let errors: Vec<_> = errors.flat_map(MultiError::messages).collect();
    if !errors.is_empty() && !run.options.intent.is_preview() {
        bail!(MultiError(errors));
    }
    let is_empty = |render: &Render| matches!(render, Render::Done(rendered) if rendered.objects.is_empty());
    if renders.iter().all(is_empty) {
        refuse_idle_selector(run)?;
    }
    Ok(renders)
}

/// Call this when no step has an object.
pub fn refuse_idle_selector(run: &RunContext) -> Result<()> {
    match &run.options.selector {
        Some(selector) if run.selected.iter().all(|selected| *selected) => {
            bail!("the selector {selector} matches no object in any step")
        }
        _ => Ok(()),
    }
}

fn one_ahead(run: &RunContext, index: usize) -> Render {
    let step = &run.steps[index];
    if !run.selected[index] {
        return Render::Done(Rendered::default());
    }
    if !is_needed(run, step) {
        learn_secrets(run, step);
        return Render::Done(Rendered::default());
    }
    if run.runs_actions(step) || step.has_remote_resource && run.options.intent != Intent::ClientDryRun {
        learn_secrets(run, step);
        return Render::Later;
    }
    let follows_action =
        run.selected_steps().any(|(earlier, step)| earlier < index && run.runs_actions(step));
    let snapshot = follows_action.then(|| Snapshot::of(&step.inputs));
    match now(run, step) {
        Ok(rendered) => Render::Done(Rendered { snapshot, ..rendered }),
        Err(error) if error.is::<Missing>() && awaits_action(run.steps, index) => match run.options.intent {
            Intent::ClientDryRun | Intent::ChecksOnly => {
                run.events.note(format!(
                    "{} is not rendered, as an action may have to run first: {error}",
                    step.name()
                ));
                Render::Done(Rendered::default())
            }
            _ => Render::Later,
        },
        Err(error) => Render::Failed(error),
    }
}

/// For a step that is not rendered before a command runs, which may print one of its values.
fn learn_secrets(run: &RunContext, step: &Step) {
    if let Ok(sources) = Sources::find(&step.dir) {
        sources.learn_secrets(&run.events.secrets);
    }
}

/// Checks alone need the objects only to find one that an overlay has renamed.
fn is_needed(run: &RunContext, step: &Step) -> bool {
    let options = &run.options;
    options.intent != Intent::ChecksOnly
        || options.wait
        || options.selector.is_some()
        || step.checks.iter().any(target::may_move)
}

/// Whether the step, or one that it depends on, has an action that may write a missing file.
fn awaits_action(steps: &[Step], index: usize) -> bool {
    let mut awaits = Vec::new();
    for step in &steps[..=index] {
        awaits.push(!step.actions.is_empty() || step.depends_on.iter().any(|earlier| awaits[*earlier]));
    }
    awaits[index]
}

/// The step's objects, now that its turn has come. `on_render` is called if it renders now.
pub fn finish(ctx: StepContext, render: Render, on_render: impl FnOnce(&[Object])) -> Result<Rendered> {
    let StepContext { run, step, .. } = ctx;
    match render {
        Render::Failed(error) => Err(error),
        Render::Done(rendered) if !rendered.snapshot.as_ref().is_some_and(Snapshot::is_outdated) => {
            Ok(rendered)
        }
        Render::Done(_) | Render::Later => match now(run, step) {
            Err(error)
                if error.is::<Missing>() && run.options.intent.is_preview() && !step.actions.is_empty() =>
            {
                Err(error).context("cannot preview a step whose inputs its action has yet to write")
            }
            rendered => rendered.inspect(|rendered| on_render(&rendered.objects)),
        },
    }
}

fn now(run: &RunContext, step: &Step) -> Result<Rendered> {
    run.events.progress(step.name(), Some("rendering"));
    let documents = if step.has_kustomization { run_kustomize(run, step) } else { Ok(Vec::new()) };
    run.events.progress(step.name(), None);
    let mut documents = documents?;
    if let Some(edit_objects) = &run.options.edit_objects {
        let mut values = documents.iter().map(|(_, value)| value.clone()).collect();
        edit_objects(&step.dir, &mut values).map_err(|error| anyhow!("{}: {error}", step.name()))?;
        documents = with_rendered_bytes(values, documents);
    }
    for (_, value) in &documents {
        run.events.secrets.learn(value);
    }
    let mut objects = route(run, step, documents)?;
    run.planned.lock().insert(step.dir.clone(), objects.iter().map(PlannedObject::of).collect());
    let autoscaled = Autoscaled::among(&objects);
    if let Some(selector) = &run.options.selector {
        objects.retain(|object| selector.matches(&object.value["metadata"]["labels"]));
    }
    Ok(Rendered { objects, autoscaled, snapshot: None })
}

fn run_kustomize(run: &RunContext, step: &Step) -> Result<Vec<(String, Value)>> {
    let mut sources = Sources::find(&step.dir)?;
    sources.refuse_missing()?;
    let output = cache::reuse_or(run, step, &sources, || kustomize::build(run, step, &sources))?;
    for warning in output.warnings {
        run.events.warn(format!("{}: {warning}", step.name()));
    }
    Ok(output.documents)
}

/// An object that `edit_objects` left as it was keeps its bytes.
fn with_rendered_bytes(values: Vec<Value>, rendered: Vec<(String, Value)>) -> Vec<(String, Value)> {
    let mut texts: HashMap<_, _> = rendered.into_iter().map(|(text, value)| (value, text)).collect();
    values
        .into_iter()
        .map(|value| (texts.remove(&value).unwrap_or_else(|| yaml::as_document(&value)), value))
        .collect()
}

fn route(run: &RunContext, step: &Step, documents: Vec<(String, Value)>) -> Result<Vec<Object>> {
    let origins = LazyCell::new(|| Origins::of(run, step));
    let (mut objects, mut errors) = (Vec::new(), Vec::new());
    for (text, value) in documents {
        match Object::mode_of(&value) {
            Ok(mode) => objects.push(Object { id: ObjectId::of(&value), mode, text, value }),
            Err(error) => {
                errors.push(format!("{}: {}: {error}", origins.source_of(&value), ObjectId::of(&value)))
            }
        }
    }
    MultiError(errors).into_result().map(|()| objects)
}
