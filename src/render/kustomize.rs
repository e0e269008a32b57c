//! Gets the documents of a kustomization, and names the mistakes in its files.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::RunContext;
use crate::kubectl::kustomize::{self, Failure};
use crate::model::helm::HelmFacts;
use crate::model::step::Step;
use crate::model::text::indented;
use crate::steps::kustomize::sources::Sources;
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
    let failure = match kustomize::parse(finished?) {
        Ok(kustomize::Output { yaml, warnings }) => {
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
        Failure::NeedsHelm => {
            bail!("{name} uses helmCharts, which needs --enable-helm, or `enableHelm: true` in its settings")
        }
        Failure::TakesNoHelmFacts => {
            run.events.warn("this kubectl is too old to tell charts the server's version and APIs");
            build(
                run,
                step,
                sources,
                &HelmFacts { namespace: helm.namespace.clone(), ..HelmFacts::default() },
            )
        }
        Failure::LoadRestricted(message) => bail!(
            "{name} reads a file outside its kustomization's directory, which needs \
             --load-restrictor=LoadRestrictionsNone:\n{}",
            indented(&message)
        ),
        Failure::Other(status, message) => {
            bail!("{name}: kubectl kustomize failed ({status}):\n{}", indented(&message))
        }
    }
}
