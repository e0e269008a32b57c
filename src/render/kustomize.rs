//! Gets the documents of a kustomization, and names the mistakes in its files.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::RunContext;
use crate::helm::charts::Charts;
use crate::helm::wrapper;
use crate::kubectl::kustomize::{self, KustomizeFailure};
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

pub fn build(run: &RunContext, step: &Step, sources: &Sources, charts: &mut Charts) -> Result<Output> {
    let helm = charts.command(run, step)?;
    let (mut verified, refused) = (Ok(()), run.cancel.child());
    let finished = std::thread::scope(|scope| {
        scope.spawn(|| verified = sources.verify().inspect_err(|_| refused.raise()));
        run.connection.kubectl.kustomize(&step.dir, step, helm.as_ref(), &refused)
    });
    verified?;
    let (name, mut finished) = (step.name(), finished?);
    charts.calls = wrapper::take_calls(&mut finished.stderr);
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
    sources.learn_secrets(&run.events.secrets);
    sources.find_error()?;
    charts.error(step).map_or(Ok(()), Err)?;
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
            bail!("{name}: kubectl kustomize failed ({status}):\n{}", indented(&message))
        }
    }
}
