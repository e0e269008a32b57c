//! When each step is rendered: ahead of the first write if it can be, and else at its turn.

mod cache;
pub mod images;
mod kustomize;
pub mod namespace_flag;
mod objects;
pub mod origin;
pub mod print;
pub mod renderer;
mod source;
pub mod summary;
pub mod typos;

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use self::summary::{RenderSummary, Summaries};
use crate::check::{job, target};
use crate::context::RunContext;
use crate::error::MultiError;
use crate::helm::charts::Charts;
use crate::hooks::due;
use crate::inventory::format;
use crate::inventory::lock::Basis;
use crate::k8s::kinds;
use crate::k8s::object::SourceObject;
use crate::steps::manifests;
use crate::steps::planning;
use crate::steps::sources::Sources;
use crate::steps::step::Step;
use crate::steps::variables::Variables;
use crate::sys::files::{MissingInput, Snapshot};
use crate::sys::pool;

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

/// Renders all that can be rendered before the first step starts, and notes it in `summaries`.
pub fn render_in_advance(run: &RunContext, summaries: &mut Summaries) -> Result<Vec<Render>> {
    let renders = pool::Pool::new(run.options.jobs.min(pool::cores() + 1))
        .map(0..run.steps.len(), |index| render_step_in_advance(run, index));
    run.cancel.check()?;
    if run.view.is_none() && renders.iter().any(|render| matches!(render, Render::Failed(_))) {
        let error = |render| if let Render::Failed(error) = render { Some(error) } else { None };
        return MultiError::result(renders.into_iter().filter_map(error).collect()).map(|()| Vec::new());
    }
    for (index, _) in run.selected_steps() {
        if let Render::Done(rendered, _) = &renders[index] {
            summaries[index].clone_from(&rendered.summary);
        }
    }
    let is_empty =
        |render: &Render| matches!(render, Render::Done(rendered, _) if rendered.objects.is_empty());
    if renders.iter().all(is_empty) {
        refuse_unmatched_selector(run)?;
    }
    refuse_unmatched_images(run, summaries)?;
    Ok(renders)
}

fn render_step_in_advance(run: &RunContext, index: usize) -> Render {
    let step = &run.steps[index];
    if !run.selected[index] {
        return Render::empty();
    }
    if !is_needed(run, step) {
        learn_secrets(run, step);
        return Render::empty();
    }
    let is_offline = run.renderer.is_offline;
    let has_action_before =
        |end: usize| run.selected_steps().any(|(other, step)| other < end && run.runs_actions(step));
    let uses_helm = !step.charts.is_empty() && step.enables_helm;
    // A command may use what the dependencies bring, and a chart needs the cluster that an action may make.
    let has_late_inputs = step.has_remote_resource
        || !step.commands.is_empty() && (!step.depends_on.is_empty() || has_action_before(index))
        || uses_helm && has_action_before(run.steps.len());
    if run.runs_actions(step) || has_late_inputs && !is_offline {
        learn_secrets(run, step);
        return Render::Later;
    }
    let snapshot = has_action_before(index).then(|| Snapshot::of(&step.inputs));
    match checked(run, step) {
        Ok(rendered) => Render::Done(rendered.into(), snapshot),
        Err(error) if error.is::<MissingInput>() && awaits_action(run.steps, index) => {
            if !is_offline && !run.only_checks {
                return Render::Later;
            }
            run.events.note(format!(
                "{} is not rendered, as an action may have to run first: {error}",
                step.name()
            ));
            Render::empty()
        }
        // A chart may insist on an API that a dependency has yet to bring.
        Err(_) if uses_helm && !step.depends_on.is_empty() && !is_offline => Render::Later,
        Err(error) => Render::Failed(error),
    }
}

/// An object that had the name of an inventory would overwrite it.
pub fn refuse_inventory_names(run: &RunContext, step: &Step, objects: &[SourceObject]) -> Result<()> {
    for name in run.steps.iter().flat_map(|step| &step.inventory) {
        // With no context to go by, an object that names no namespace may well be beside the inventory.
        let current =
            || run.cluster.connection.kubectl.context(run.options.context.as_deref(), &run.cancel).ok();
        let namespace = || {
            run.cluster
                .namespace()
                .map(String::from)
                .or_else(|| Some(current()?.namespace))
                .unwrap_or(name.namespace.clone())
        };
        let is_namesake =
            |it: &&SourceObject| it.id.name == name.name && it.id.group_kind() == kinds::CONFIG_MAP;
        if let Some(object) =
            objects.iter().filter(is_namesake).find(|it| it.id.resolve(true, &namespace()) == name.id())
        {
            bail!(
                "{}: {}: an inventory of the plan has the same name; rename one of them",
                step.name(),
                object.id
            );
        }
    }
    Ok(())
}

/// Renders a step of the plan, and refuses one that clashes with an inventory or lacks one.
fn checked(run: &RunContext, step: &Step) -> Result<Rendered> {
    let basis = Basis::of(run, step);
    let rendered = Rendered { basis, ..now(&run.renderer, step, Charts::default())? };
    if !run.removal.is_delete() {
        refuse_inventory_names(run, step, &rendered.objects)?;
    }
    let applies = (run.writer.is_some() || run.view.is_some()) && !run.removal.is_delete();
    let mut objects = rendered.objects.iter().chain(&rendered.unselected);
    if applies
        && step.inventory.is_none()
        && let Some(hook) = objects.find(|it| due::needs_record(&it.value))
    {
        let namespace =
            hook.id.namespace.as_deref().or(run.options.namespace.as_deref()).unwrap_or("default");
        let name =
            step.dir.file_name().and_then(|name| name.to_str()).filter(|name| format::is_dns_label(name));
        bail!(
            "{}: the hook {} runs only after a first install, and it takes an inventory to know whether it has; add this \
                 line to the step's yconverge.yaml:\n  inventory: {namespace}/{}-inventory",
            step.name(),
            hook.id.kubectl_name(),
            name.unwrap_or("app")
        );
    }
    Ok(rendered)
}

/// Learns the Secrets of a step that is not rendered before a command runs, which may print one of its values.
fn learn_secrets(run: &RunContext, step: &Step) {
    if let Ok(sources) = Sources::find(&step.dir) {
        sources.learn_secrets(&run.events.secrets);
    }
    for manifest in manifests::read_all(&step.manifests).unwrap_or_default() {
        manifest.learn_secrets(&run.events.secrets);
    }
    let variables = Variables::of(step);
    run.events.secrets.learn_filled(|text| variables.fill_text(text).unwrap_or_default());
}

/// Checks alone need the objects only to find one that an overlay has renamed, or a Job that is gone.
fn is_needed(run: &RunContext, step: &Step) -> bool {
    !run.only_checks
        || run.checks.awaits_readiness(step)
        || run.options.selector().is_some()
        || step
            .checks
            .iter()
            .any(|declared| target::may_move(declared) || job::may_need_source(&declared.item))
}

/// Whether the step, or one that it depends on, has an action that may write a missing file.
fn awaits_action(steps: &[Step], index: usize) -> bool {
    let mut awaits = Vec::new();
    for step in &steps[..=index] {
        awaits.push(!step.actions.is_empty() || step.depends_on.iter().any(|earlier| awaits[*earlier]));
    }
    awaits[index]
}

/// The step's objects, now that its turn has come. `follows_writes` says that an earlier step has changed
/// something, or would have in a preview. `on_render` is called if it renders now.
pub fn finish(
    run: &RunContext,
    index: usize,
    render: Render,
    summaries: &mut Summaries,
    follows_writes: bool,
    on_render: impl FnOnce(&Rendered),
) -> Result<Rendered> {
    let step = &run.steps[index];
    let has_stale_chart = |rendered: &Rendered| rendered.charts.is_outdated(&run.renderer, follows_writes);
    let rendered = match render {
        Render::Failed(error) => return Err(error),
        Render::Done(rendered, snapshot)
            if !snapshot.as_ref().is_some_and(Snapshot::is_outdated) && !has_stale_chart(&rendered)? =>
        {
            return Ok(*rendered);
        }
        Render::Done(..) | Render::Later => match checked(run, step) {
            Err(error) if error.is::<MissingInput>() && run.view.is_some() && !step.actions.is_empty() => {
                return Err(error).context("cannot preview a step whose inputs its action has yet to write");
            }
            rendered => rendered?,
        },
    };
    on_render(&rendered);
    summaries[index].clone_from(&rendered.summary);
    refuse_unmatched_images(run, summaries)?;
    Ok(rendered)
}

/// What `--skip-deps` leaves out is not written, but its objects must not be deleted either.
pub fn skipped_dependencies(run: &RunContext) -> Result<Vec<(Step, Result<Arc<RenderSummary>>)>> {
    let render = |step: Step| {
        let summary = now(&run.renderer, &step, Charts::default())
            .and_then(|rendered| rendered.summary.context("it was not rendered"));
        (step, summary)
    };
    Ok(planning::skipped_dependencies(run.options, &run.cancel)?.into_iter().map(render).collect())
}

/// Fails if a selector is the reason that no step has an object.
pub fn refuse_unmatched_selector(run: &RunContext) -> Result<()> {
    match run.options.selector() {
        Some(selector) if !run.selected.contains(&false) && !run.options.has_only_an_inventory() => {
            bail!("the selector {selector} matches no object in any step")
        }
        _ => Ok(()),
    }
}

/// Does nothing until every step is rendered.
pub fn refuse_unmatched_images(run: &RunContext, summaries: &Summaries) -> Result<()> {
    let is_all_rendered = summaries.iter().all(Option::is_some)
        && (!run.renderer.is_offline || run.steps.iter().all(|step| step.commands.is_empty()));
    let is_matched = |name| summaries.iter().flatten().any(|summary| summary.matched_images.contains(name));
    match run.options.images.iter().find(|image| !is_matched(&image.name)) {
        Some(image) if is_all_rendered && !run.selected.contains(&false) => {
            bail!("--image {} matches no container in any step", image.name)
        }
        _ => Ok(()),
    }
}
