//! Refuses a `-n` in whose place the run would act in a namespace that the source names.

use anyhow::{Result, bail};

use super::summary::{self, ObjectSummary, Summaries};
use crate::cluster::discovery;
use crate::context::RunContext;
use crate::k8s::kinds;

/// What `-n` does for one step.
#[derive(Default)]
struct FlagUse {
    may_place: bool,
    /// Something that names another namespace.
    elsewhere: Option<String>,
}

/// Fails unless `-n` places an object of the plan, of its targets together, and under `--delete` of each target.
pub fn refuse_unused(run: &RunContext, summaries: &Summaries) -> Result<()> {
    let Some(wanted) = &run.options.namespace else { return Ok(()) };
    let effects: Vec<_> = (0..run.steps.len()).map(|index| effect(run, summaries, index, wanted)).collect();
    let targets: Vec<_> =
        effects.iter().zip(run.steps).filter(|(_, step)| step.is_target).map(|it| it.0).collect();
    let each_target = targets.chunks(1).filter(|_| run.removal.is_delete());
    for steps in each_target.chain([&targets[..], &Vec::from_iter(&effects)]) {
        if let Some(what) = steps.iter().find_map(|step| step.elsewhere.as_ref())
            && !steps.iter().any(|step| step.may_place)
        {
            bail!(
                "-n {wanted} places no object, as the source names another namespace, such as for {what}; leave -n \
                 out, or remove the namespace from the source"
            );
        }
    }
    refuse_data_elsewhere(run, summaries, wanted)
}

/// Fails if `--delete-data` would take data outside `-n`. Such data is the same for every `-n`, so it is not that of
/// the environment which is being closed.
fn refuse_data_elsewhere(run: &RunContext, summaries: &Summaries, wanted: &str) -> Result<()> {
    let targets = summaries.iter().zip(run.steps).filter(|(_, step)| step.is_target).flat_map(|it| it.0);
    let mut ids = targets
        .flat_map(|it| &it.objects)
        .filter(|it| it.is_selected && it.keep_mark.is_none())
        .map(|it| &it.id);
    let data = ids.find(|id| match id.group_kind() {
        kinds::NAMESPACE => id.name != wanted,
        kinds::PVC => id.namespace.as_ref().is_some_and(|name| name != wanted),
        _ => false,
    });
    match data.filter(|_| run.removal.is_delete() && run.options.delete_data) {
        Some(id) => {
            bail!("--delete-data would take {id}, which is outside -n {wanted}; leave one of the flags out")
        }
        None => Ok(()),
    }
}

fn effect(run: &RunContext, summaries: &Summaries, index: usize, wanted: &str) -> FlagUse {
    let step = &run.steps[index];
    let Some(summary) = &summaries[index] else {
        // A step that is rendered late goes by its kustomization, so that no earlier step writes first.
        let fixed =
            step.placement.namespace_of_objects().filter(|name| *name != wanted && !name.contains('$'));
        return FlagUse {
            may_place: step.has_source() && fixed.is_none(),
            elsewhere: fixed.map(|_| step.name()),
        };
    };
    let selected = summary.objects.iter().filter(|object| object.is_selected);
    let (here, other): (Vec<_>, Vec<_>) =
        selected.partition(|object| object.id.namespace.as_ref().is_none_or(|name| name == wanted));
    let scope = |object: &ObjectSummary| is_namespaced(run, summaries, object);
    FlagUse {
        // An object of a kind that nothing serves may be on its way into the namespace, but is not there to delete.
        may_place: here.iter().any(|object| scope(object).unwrap_or(!run.removal.is_delete())),
        elsewhere: other
            .iter()
            .find(|object| scope(object) == Some(true))
            .map(|object| object.id.to_string()),
    }
}

/// Whether the object's kind has a namespace, going by the plan's CRDs and by the cluster, if the run has connected.
fn is_namespaced(run: &RunContext, summaries: &Summaries, object: &ObjectSummary) -> Option<bool> {
    let (api_version, kind) = (&object.api_version, &object.id.kind);
    let defined = || {
        let mut resources = summary::all_objects(summaries).flat_map(|crd| &crd.defines);
        resources.find(|it| it.api_version == *api_version && it.kind == *kind).cloned()
    };
    let served =
        || discovery::resolve_one(&run.cluster.connected_client()?, (api_version.clone(), kind.clone())).ok();
    run.cluster.kinds.is_namespaced(api_version, kind).or_else(|| Some(defined().or_else(served)?.namespaced))
}
