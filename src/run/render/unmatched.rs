//! `-n`, `-l` and `--image` that apply to no object of the plan.

use anyhow::{Result, bail};

use crate::model::k8s::kinds;
use crate::model::k8s::object::ObjectId;
use crate::model::step::Step;
use crate::run::context::RunContext;

/// `is_placed` tells that the steps have run, so that an object with no namespace is cluster-scoped.
pub fn warn_of_namespace(run: &RunContext, is_placed: bool) {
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
pub fn refuse_selector(run: &RunContext) -> Result<()> {
    match &run.options.selector {
        Some(selector) if !run.selected.contains(&false) => {
            bail!("the selector {selector} matches no object in any step")
        }
        _ => Ok(()),
    }
}

/// Does nothing until every step is rendered.
pub fn refuse_images(run: &RunContext) -> Result<()> {
    let planned = run.planned.lock();
    let is_known =
        |step: &Step| planned.contains_key(&step.dir) && (step.commands.is_empty() || !run.command.is_lint());
    let matched = run.matched_images.lock();
    match run.options.images.iter().find(|image| !matched.contains(&image.name)) {
        Some(image) if run.steps.iter().all(is_known) && !run.selected.contains(&false) => {
            bail!("--image {} matches no container in any step", image.name)
        }
        _ => Ok(()),
    }
}
