//! When each step is rendered: ahead of the first write if it can be, and else at its turn.

mod cache;
mod charts;
mod kustomize;
mod objects;
mod source;

use anyhow::{Context, Result, bail};

use super::context::{RunContext, StepContext};
use super::pool;
use super::snapshot::Snapshot;
use crate::discover::kustomize::sources::Sources;
use crate::discover::kustomize::tree::Missing;
use crate::discover::manifests;
use crate::model::error::MultiError;
use crate::model::k8s::kinds;
use crate::model::k8s::object::{Object, ObjectId};
use crate::model::options::Intent;
use crate::model::step::Step;
use crate::plan::check::target;

pub use self::objects::{Rendered, render as now};

pub enum Render {
    /// The snapshot has the inputs as they were, where an earlier step's action could rewrite them.
    Done(Box<Rendered>, Option<Snapshot>),
    /// The step is rendered just before it runs, as its inputs may not exist yet.
    Later,
    /// A preview goes on with the other steps.
    Failed(anyhow::Error),
}

impl Render {
    fn empty() -> Self {
        Self::Done(Box::default(), None)
    }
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
    let is_empty =
        |render: &Render| matches!(render, Render::Done(rendered, _) if rendered.objects.is_empty());
    if renders.iter().all(is_empty) {
        refuse_idle_selector(run)?;
    }
    refuse_idle_images(run)?;
    warn_of_idle_namespace(run, false);
    Ok(renders)
}

/// `is_placed` tells that the steps have run, so that an object with no namespace is cluster-scoped.
pub fn warn_of_idle_namespace(run: &RunContext, is_placed: bool) {
    let (Some(wanted), planned) = (&run.options.namespace, run.planned.lock()) else { return };
    let is_namespaced =
        |id: &&ObjectId| !(kinds::is_cluster_scoped(id.group_kind()) || is_placed && id.namespace.is_empty());
    let ids: Vec<_> = planned.values().flatten().map(|object| &object.id).filter(is_namespaced).collect();
    if run.steps.iter().all(|step| planned.contains_key(&step.dir))
        && !ids.is_empty()
        && ids.iter().all(|id| !id.namespace.is_empty() && id.namespace != *wanted)
    {
        run.events.warn(format!("-n {wanted} moves nothing, as every object names another namespace"));
    }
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

/// Does nothing until every step is rendered.
fn refuse_idle_images(run: &RunContext) -> Result<()> {
    let planned = run.planned.lock();
    let is_known = |step: &Step| {
        planned.contains_key(&step.dir)
            && (step.commands.is_empty() || run.options.intent != Intent::ClientDryRun)
    };
    let matched = run.matched_images.lock();
    match run.options.images.iter().find(|image| !matched.contains(&image.name)) {
        Some(idle) if run.steps.iter().all(is_known) && !run.selected.contains(&false) => {
            bail!("--image {} matches no container in any step", idle.name)
        }
        _ => Ok(()),
    }
}

fn one_ahead(run: &RunContext, index: usize) -> Render {
    let step = &run.steps[index];
    if !run.selected[index] {
        return Render::empty();
    }
    if !is_needed(run, step) {
        learn_secrets(run, step);
        return Render::empty();
    }
    let is_lint = run.options.intent == Intent::ClientDryRun;
    let any_acts =
        |steps: usize| run.selected_steps().any(|(other, step)| other < steps && run.runs_actions(step));
    let uses_helm = !step.charts.is_empty() && step.enables_helm;
    // A command may use what the dependencies bring, and a chart needs the cluster that an action may make.
    let has_late_inputs = step.has_remote_resource
        || !step.commands.is_empty() && (!step.depends_on.is_empty() || any_acts(index))
        || uses_helm && any_acts(run.steps.len());
    if run.runs_actions(step) || has_late_inputs && !is_lint {
        learn_secrets(run, step);
        return Render::Later;
    }
    let snapshot = any_acts(index).then(|| Snapshot::of(&step.inputs));
    match now(run, step) {
        Ok(rendered) => Render::Done(rendered.into(), snapshot),
        Err(error) if error.is::<Missing>() && awaits_action(run.steps, index) => match run.options.intent {
            Intent::ClientDryRun | Intent::ChecksOnly => {
                run.events.note(format!(
                    "{} is not rendered, as an action may have to run first: {error}",
                    step.name()
                ));
                Render::empty()
            }
            _ => Render::Later,
        },
        // A chart may insist on an API that a dependency has yet to bring.
        Err(_) if uses_helm && !step.depends_on.is_empty() && !is_lint => Render::Later,
        Err(error) => Render::Failed(error),
    }
}

/// For a step that is not rendered before a command runs, which may print one of its values.
fn learn_secrets(run: &RunContext, step: &Step) {
    if let Ok(sources) = Sources::find(&step.dir) {
        sources.learn_secrets(&run.events.secrets);
    }
    for manifest in manifests::read_all(&step.manifests).unwrap_or_default() {
        for (_, object) in manifest.objects().unwrap_or_default() {
            run.events.secrets.learn(&object);
        }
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
    let StepContext { run, step, index } = ctx;
    let has_new_apis = |rendered: &Rendered| -> Result<_> {
        Ok(index > 0 && !rendered.helm.apis.is_empty() && charts::facts(run, step)? != rendered.helm)
    };
    let rendered = match render {
        Render::Failed(error) => return Err(error),
        Render::Done(rendered, snapshot)
            if !snapshot.as_ref().is_some_and(Snapshot::is_outdated) && !has_new_apis(&rendered)? =>
        {
            return Ok(*rendered);
        }
        Render::Done(..) | Render::Later => match now(run, step) {
            Err(error)
                if error.is::<Missing>() && run.options.intent.is_preview() && !step.actions.is_empty() =>
            {
                return Err(error).context("cannot preview a step whose inputs its action has yet to write");
            }
            rendered => rendered?,
        },
    };
    on_render(&rendered.objects);
    refuse_idle_images(run)?;
    Ok(rendered)
}
