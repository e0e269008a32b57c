//! Gives a chart the facts that Helm would have asked the cluster for.

use anyhow::Result;

use crate::context::RunContext;
use crate::k8s::kinds;
use crate::k8s::object::SourceObject;
use crate::model::helm::HelmFacts;
use crate::model::step::Step;

pub fn facts(run: &RunContext, step: &Step) -> Result<HelmFacts> {
    // Helm takes one namespace for all the entries that name none.
    let mut without_namespace = step.charts.iter().filter(|chart| chart.namespace.is_none());
    let namespace = without_namespace.find_map(|chart| chart.placement.namespace_of_objects());
    let namespace = namespace.or(run.options.namespace.as_deref()).map(String::from);
    if step.charts.is_empty() || !step.enables_helm || run.command.is_lint() {
        return Ok(HelmFacts { namespace, ..HelmFacts::default() });
    }
    let client = run.client()?;
    Ok(HelmFacts {
        namespace: namespace.or(Some(client.namespace().into())),
        version: client.info.version.as_ref().map(|version| version.text.clone()),
        apis: run.discovery.api_names(&client)?,
    })
}

/// kustomize leaves the namespace of an entry to the chart's templates, and many set none.
pub fn warn_of_missed_namespace(run: &RunContext, step: &Step, objects: &[SourceObject], facts: &HelmFacts) {
    let mut wanted = step.charts.iter().filter_map(|chart| chart.namespace.as_ref());
    if let Some(wanted) = wanted.find(|wanted| facts.namespace.as_ref() != Some(wanted))
        && let Some(object) = objects
            .iter()
            .find(|object| object.id.namespace.is_none() && !kinds::is_cluster_scoped(object.id.group_kind()))
    {
        run.events.warn(format!(
            "{}: objects such as {} name no namespace, so they miss the chart's namespace {wanted}; \
             add `namespace: {wanted}` to the kustomization",
            step.name(),
            object.id.kubectl_name()
        ));
    }
}
