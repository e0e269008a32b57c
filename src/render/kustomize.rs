//! Gets the documents of a kustomization, and names the mistakes in its files.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::helm::charts::Charts;
use crate::helm::{program, relay};
use crate::kubectl::kustomize::{self, KustomizeFailure};
use crate::render::renderer::Renderer;
use crate::steps::sources::Sources;
use crate::steps::step::Step;
use crate::sys::pool;
use crate::text::indented;
use crate::yaml;

#[derive(Default, Deserialize, Serialize)]
pub struct Output {
    /// Each as text and as a value.
    pub documents: Vec<(String, Value)>,
    pub warnings: Vec<String>,
}

pub fn build(renderer: &Renderer, step: &Step, sources: &Sources, charts: &mut Charts) -> Result<Output> {
    let (mut verified, refused) = (Ok(()), renderer.cluster.cancel.child());
    let finished = std::thread::scope(|scope| {
        scope.spawn(|| verified = sources.verify().inspect_err(|_| refused.raise()));
        let kustomize = |helm: Option<(&Path, _)>| {
            renderer.cluster.connection.kubectl.kustomize(&step.dir, step, helm, &refused)
        };
        let helm = match program::find() {
            _ if !step.may_have_charts() => return Ok(kustomize(None)?),
            // A remote base need not have a chart.
            Err(_) if step.charts.is_empty() => return Ok(kustomize(None)?),
            helm => helm?,
        };
        if !step.charts.is_empty() && !renderer.is_offline {
            // The run keeps the result, good or bad.
            scope.spawn(|| renderer.helm_flags());
        }
        anyhow::Ok(relay::run(
            &helm,
            |script, socket| kustomize(Some((script, socket))),
            |calls| {
                charts.read_cluster(renderer, step)?;
                calls.answer_each(|request| charts.answer(renderer, step, request))
            },
        )??)
    });
    verified?;
    let (name, finished) =
        (step.name(), finished.inspect_err(|_| sources.learn_secrets(&renderer.cluster.events.secrets))?);
    let failure = match kustomize::parse(finished) {
        Ok(kustomize::KustomizeOutput { yaml, warnings }) => {
            let parse = |text: &str| Ok((text.to_owned(), yaml::parse_like_kubectl(text)?));
            let documents = pool::CORES.map(yaml::documents(&yaml), parse).into_iter().collect::<Result<_>>();
            return Ok(Output {
                documents: documents.with_context(|| format!("{name}: cannot read the render"))?,
                warnings,
            });
        }
        Err(failure) => failure,
    };
    sources.learn_secrets(&renderer.cluster.events.secrets);
    sources.find_error()?;
    match failure {
        KustomizeFailure::NeedsHelm => {
            bail!("{name} uses helmCharts, which needs --enable-helm, or `enableHelm: true` in its settings")
        }
        KustomizeFailure::LoadRestricted(message) => bail!(
            "{name} reads a file outside its kustomization's directory, which needs \
             --load-restrictor=LoadRestrictionsNone:\n{}",
            indented(&message)
        ),
        KustomizeFailure::Other(status, message) => {
            bail!(
                "{name}: kubectl kustomize failed ({status}):\n{}",
                indented(&format!("{message}{}", charts.templates_in(&message)))
            )
        }
    }
}
