//! Gets the documents of a kustomization, gives its charts the facts that Helm would have asked the cluster
//! for, and names the mistakes in its files.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::RunContext;
use crate::k8s::kinds;
use crate::k8s::object::SourceObject;
use crate::kubectl::stderr::{self, KustomizeFailure};
use crate::model::step::{HelmFacts, Step};
use crate::model::text::indented;
use crate::steps::sources::Sources;
use crate::sys::pool;
use crate::yaml;

#[derive(Default, Deserialize, Serialize)]
pub struct Output {
    /// Each as text and as a value.
    pub documents: Vec<(String, Value)>,
    pub warnings: Vec<String>,
}

pub fn build(run: &RunContext, step: &Step, sources: &Sources, helm: &HelmFacts) -> Result<Output> {
    let (mut verified, refused) = (Ok(()), run.cancel.child());
    let finished = std::thread::scope(|scope| {
        scope.spawn(|| verified = sources.verify().inspect_err(|_| refused.raise()));
        run.connection.kubectl.kustomize(&step.dir, step, helm, &refused)
    });
    verified?;
    let name = step.name();
    let failure = match stderr::parse_kustomize(finished?) {
        Ok(stderr::KustomizeOutput { yaml, warnings }) => {
            let parse = |text: &str| Ok((text.to_owned(), yaml::parse_like_kubectl(text)?));
            let documents = pool::CORES.map(yaml::documents(&yaml), parse).into_iter().collect::<Result<_>>();
            return Ok(Output {
                documents: documents.with_context(|| format!("{name}: cannot read the render"))?,
                warnings,
            });
        }
        Err(failure) => failure,
    };
    sources.learn_secrets(&run.events.secrets);
    sources.find_error()?;
    match failure {
        KustomizeFailure::NeedsHelm => {
            bail!("{name} uses helmCharts, which needs --enable-helm, or `enableHelm: true` in its settings")
        }
        KustomizeFailure::TakesNoHelmFacts => {
            run.events.warn("this kubectl is too old to tell charts the server's version and APIs");
            build(
                run,
                step,
                sources,
                &HelmFacts { namespace: helm.namespace.clone(), ..HelmFacts::default() },
            )
        }
        KustomizeFailure::LoadRestricted(message) => bail!(
            "{name} reads a file outside its kustomization's directory, which needs \
             --load-restrictor=LoadRestrictionsNone:\n{}",
            indented(&message)
        ),
        KustomizeFailure::Other(status, message) => {
            bail!("{name}: kubectl kustomize failed ({status}):\n{}", indented(&message))
        }
    }
}

pub fn helm_facts(run: &RunContext, step: &Step) -> Result<HelmFacts> {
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
