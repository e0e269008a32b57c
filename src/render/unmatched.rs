//! `-n`, `-l` and `--image` that apply to no object of the plan.

use anyhow::{Result, bail};

use crate::context::RunContext;
use crate::plan::summary::{self, ObjectSummary, Summaries};

/// A custom kind counts as namespaced until a step has looked it up.
pub fn warn_of_namespace(run: &RunContext, summaries: &Summaries) {
    let Some(wanted) = &run.options.namespace else { return };
    let is_namespaced = |object: &&ObjectSummary| {
        run.discovery.is_namespaced(&object.api_version, &object.id.kind) != Some(false)
    };
    let mut namespaces =
        summary::all_objects(summaries).filter(is_namespaced).map(|object| &object.id.namespace).peekable();
    if summaries.iter().all(Option::is_some)
        && namespaces.peek().is_some()
        && namespaces.all(|written| written.as_ref().is_some_and(|written| written != wanted))
    {
        run.events.warn(format!("-n {wanted} moves nothing, as every object names another namespace"));
    }
}

/// Call this when no step has an object.
pub fn refuse_selector(run: &RunContext) -> Result<()> {
    match &run.options.selector {
        Some(selector) if !run.selected.contains(&false) && !run.options.has_only_an_inventory() => {
            bail!("the selector {selector} matches no object in any step")
        }
        _ => Ok(()),
    }
}

/// Does nothing until every step is rendered.
pub fn refuse_images(run: &RunContext, summaries: &Summaries) -> Result<()> {
    let is_all_rendered = summaries.iter().all(Option::is_some)
        && (!run.command.is_lint() || run.steps.iter().all(|step| step.commands.is_empty()));
    let is_matched = |name| summaries.iter().flatten().any(|summary| summary.matched_images.contains(name));
    match run.options.images.iter().find(|image| !is_matched(&image.name)) {
        Some(image) if is_all_rendered && !run.selected.contains(&false) => {
            bail!("--image {} matches no container in any step", image.name)
        }
        _ => Ok(()),
    }
}
