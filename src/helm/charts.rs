//! Gives each chart what Helm would give it: its namespace, the cluster, and whether it is installed.
//!
//! Part of that follows only from a render. So the first render goes by a guess, which is right for charts that
//! are installed, and the step is rendered again for as long as a render shows that the guess was wrong.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::releases::Release;
use super::wrapper::{HelmCall, HelmCommand, HelmFailure, LOG_REQUESTS};
use crate::cluster::client::Client;
use crate::context::RunContext;
use crate::inventory::store::InventoryStore;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{SourceId, SourceObject};
use crate::steps::input::Input;
use crate::steps::step::{Chart, Placement, Step};
use crate::sys::files;
use crate::sys::process::{self, Limit, Process};
use crate::text::{indented, shown};
use crate::yaml;

const MAX_RENDERS: usize = 5;

/// What one chart is told.
#[derive(Clone, PartialEq)]
struct Facts {
    namespace: Option<String>,
    is_upgrade: bool,
    can_look_up: bool,
}

/// What the charts of a step are told, and what has come of it.
#[derive(Default)]
pub struct Charts {
    /// In the order of helm's calls. The last entry is for any further call.
    facts: Vec<Facts>,
    /// Each `GROUP/VERSION` and `GROUP/VERSION/KIND` that the cluster or an earlier step has.
    served_apis: BTreeSet<String>,
    /// Those of the step's own CRDs, which Helm would install before it renders the rest.
    own_apis: BTreeSet<String>,
    /// Those of the latest render.
    pub calls: Vec<HelmCall>,
    /// One for each call. The lint has none.
    pub releases: Vec<Release>,
}

impl Charts {
    /// `render` gives the step's documents, and has to fill in `calls`.
    pub fn render<D: AsRef<Value>>(
        run: &RunContext,
        step: &Step,
        mut render: impl FnMut(&mut Self) -> Result<Vec<D>>,
    ) -> Result<(Vec<D>, Self)> {
        let mut charts = Self::default();
        if !step.enables_helm || step.charts.is_empty() && !step.has_remote_resource {
            return Ok((render(&mut charts)?, charts));
        }
        let client = (!run.command.is_lint()).then(|| run.client()).transpose()?;
        let client = client.as_ref();
        let guess = |chart| Facts {
            namespace: namespace_of(run, client, step, chart),
            is_upgrade: client.is_some(),
            can_look_up: client.is_some(),
        };
        charts.facts = step.charts.iter().map(Some).chain([None]).map(guess).collect();
        let down;
        (charts.served_apis, down) =
            client.map(|client| run.discovery.api_names(client)).transpose()?.unwrap_or_default();
        let store = client
            .zip(step.inventory.as_ref())
            .map(|(client, name)| InventoryStore::load(client, name))
            .transpose()?;
        let mut renders = 0;
        loop {
            let rendered = render(&mut charts);
            let calls = charts.calls.len();
            if calls >= charts.facts.len() {
                charts.facts.resize(calls + 1, charts.facts[charts.facts.len() - 1].clone());
            }
            let (facts, own_apis) = (charts.facts.clone(), charts.own_apis.clone());
            match &rendered {
                Ok(documents) => charts.learn(
                    run,
                    client,
                    step,
                    store.as_ref(),
                    &Vec::from_iter(documents.iter().map(D::as_ref)),
                )?,
                Err(_) => charts.learn_from_failure(),
            }
            charts.refuse_unknown_capabilities(client, step, &down)?;
            renders += 1;
            if facts[..calls] == charts.facts[..calls] && own_apis == charts.own_apis {
                return Ok((rendered?, charts));
            }
            if renders == MAX_RENDERS {
                let rendered = rendered?;
                run.events.warn(format!(
                    "{}: its charts still differ after {MAX_RENDERS} renders, so the last one is used",
                    step.name()
                ));
                return Ok((rendered, charts));
            }
        }
    }

    /// A chart must not take what could not be read for something that the cluster lacks.
    fn refuse_unknown_capabilities(
        &self,
        client: Option<&Client>,
        step: &Step,
        down: &[String],
    ) -> Result<()> {
        for call in &self.calls {
            let doubt =
                |what: &str| anyhow!("{}: cannot tell the chart {} {what}", step.name(), shown(&call.chart));
            if client.is_some_and(|client| client.info.version.is_none()) {
                return Err(doubt("the server's version, as that could not be read"));
            }
            let asks_for_kind = |api: &&String| {
                let mut texts = files::paths_of(&Input::Tree(call.chart.clone()))
                    .into_iter()
                    .flat_map(std::fs::read_to_string);
                texts.any(|text| text.contains(&format!("{api}/")))
            };
            if let Some(api) = down.iter().find(asks_for_kind) {
                return Err(doubt(&format!("which kinds {api} has, as that API is down")));
            }
        }
        Ok(())
    }

    /// The program for `--helm-command`, if the step may have a chart.
    pub fn command(&self, run: &RunContext, step: &Step) -> Result<Option<HelmCommand>> {
        let helm = match find_helm() {
            _ if self.facts.is_empty() => return Ok(None),
            // A remote base need not have a chart.
            Err(_) if step.charts.is_empty() => return Ok(None),
            helm => helm?,
        };
        let mut common =
            Vec::from_iter(self.served_apis.union(&self.own_apis).map(|api| format!("--api-versions={api}")));
        if let Some(client) = run.connected_client() {
            let context = &client.info.context;
            common.extend([LOG_REQUESTS.into(), format!("--kube-context={}", context.name)]);
            common.extend(context.kubeconfig.iter().map(|file| format!("--kubeconfig={}", file.display())));
            common.extend(run.options.impersonate.iter().map(|user| format!("--kube-as-user={user}")));
            common
                .extend(client.info.version.iter().map(|version| format!("--kube-version={}", version.text)));
        }
        let flags = |facts: &Facts| {
            let namespace = format!("--namespace={}", facts.namespace.as_deref().unwrap_or("default"));
            let switches = [(facts.is_upgrade, "--is-upgrade"), (facts.can_look_up, "--dry-run=server")];
            switches
                .into_iter()
                .filter(|(is_on, _)| *is_on)
                .map(|(_, flag)| flag.into())
                .chain([namespace])
                .collect()
        };
        HelmCommand::new(&helm, &common, &Vec::from_iter(self.facts.iter().map(flags))).map(Some)
    }

    /// The error of the chart that has ended the latest render, if one did.
    pub fn error(&self, step: &Step) -> Option<anyhow::Error> {
        let call = self.calls.last()?;
        let text = match call.output.as_ref().err()? {
            HelmFailure::NoServerDryRun => "a chart's `lookup` needs Helm 3.13 or later; upgrade helm".into(),
            HelmFailure::UnservedKind(text) => format!(
                "{text}\nHelm 4 cannot do a chart's lookups while one of its kinds is missing. \
                 Install the CRDs in an earlier step, or use Helm 3."
            ),
            HelmFailure::Other(text) => text.clone(),
        };
        Some(anyhow!("{}: the chart {} failed:\n{}", step.name(), shown(&call.chart), indented(&text)))
    }

    fn learn(
        &mut self,
        run: &RunContext,
        client: Option<&Client>,
        step: &Step,
        store: Option<&InventoryStore>,
        objects: &[&Value],
    ) -> Result<()> {
        let (mut entries, ids) =
            (Vec::from_iter(&step.charts), Vec::from_iter(objects.iter().map(|it| SourceId::of(it))));
        let earlier = std::mem::take(&mut self.releases);
        for (at, (call, facts)) in self.calls.iter().zip(&mut self.facts).enumerate() {
            let is_entry =
                |chart: &&Chart| chart.release == call.release && call.chart.ends_with(&chart.name);
            let entry = entries.iter().position(is_entry).map(|found| entries.remove(found));
            let namespace = namespace_of(run, client, step, entry);
            let had_namespace = std::mem::replace(&mut facts.namespace, namespace) == facts.namespace;
            if client.is_none() {
                continue;
            }
            let placement = entry.map_or(&step.placement, |entry| &entry.placement);
            let namespace = facts.namespace.clone().unwrap_or_default();
            let mut release = Release { namespace, ..find_release(call, placement, &ids) };
            // An object that only an install renders may be the one that shows the chart to be installed.
            if had_namespace
                && earlier.get(at).is_none_or(|earlier| earlier.is_install || earlier.key() != release.key())
            {
                release.read_state(run, step, store, objects)?;
            }
            // A chart looks for its objects under the names and in the namespace that it has given them.
            let own_namespace = entry.and_then(|entry| entry.namespace.as_deref());
            let is_moved =
                own_namespace.zip(placement.namespace_of_objects()).is_some_and(|(own, set)| own != set);
            let misses_objects = call.looks_up && (is_moved || !placement.rename("").is_empty());
            // Such a chart may refuse an upgrade and is still applied, and any chart can still be deleted.
            let stays_install = !facts.is_upgrade && (misses_objects || run.command.is_delete());
            facts.is_upgrade = !release.is_install && !stays_install;
            release.looks_up = call.looks_up && !misses_objects && facts.is_upgrade;
            self.releases.push(release);
        }
        if client.is_some() && !self.calls.is_empty() {
            let defined =
                objects.iter().flat_map(|object| kinds::defined_by(object)).flat_map(|it| it.api_names());
            self.own_apis.extend(defined.filter(|api| !self.served_apis.contains(api)));
        }
        Ok(())
    }

    fn learn_from_failure(&mut self) {
        match self.calls.last().map(|call| (&call.output, call.looks_up)) {
            Some((Err(HelmFailure::UnservedKind(_)), false)) => {
                self.facts[self.calls.len() - 1].can_look_up = false
            }
            // Many charts refuse an upgrade that finds no password.
            _ if self.releases.is_empty() => self.facts.iter_mut().for_each(|facts| facts.is_upgrade = false),
            _ => {}
        }
    }

    /// Whether the cluster may have changed, since the render, in a way that a chart would see.
    pub fn is_outdated(&self, run: &RunContext, follows_writes: bool) -> Result<bool> {
        let looks_up = self.calls.iter().any(|call| call.looks_up);
        Ok(follows_writes
            && !self.releases.is_empty()
            && (looks_up || run.discovery.api_names(&run.client()?)?.0 != self.served_apis))
    }

    /// Helm installs the `crds/` of a chart with its first release, and kustomize only on request.
    pub fn warn_of_missing_crds(&self, run: &RunContext, step: &Step) -> Result<()> {
        let new = self.calls.iter().zip(&self.releases).filter(|(_, release)| release.is_install);
        for (call, _) in new.filter(|(call, _)| !call.includes_crds) {
            let args = [OsString::from("show"), "crds".into(), call.chart.clone().into()];
            let limit = Limit::Total(run.connection.kubectl.timeout());
            let crds =
                documents(&Process::new(&find_helm()?, args.into(), limit).capture("", &run.cancel)?.stdout);
            let is_there = |api: &String| self.served_apis.contains(api) || self.own_apis.contains(api);
            let is_missing =
                |crd: &&Value| kinds::defined_by(crd).iter().any(|it| !it.api_names().iter().all(is_there));
            if let Some(crd) = crds.iter().find(is_missing) {
                run.events.warn(format!(
                    "{}: the cluster lacks CRDs of the chart {}, such as {}; add `includeCRDs: true` to its entry",
                    step.name(),
                    shown(&call.chart),
                    crd.name()
                ));
            }
        }
        Ok(())
    }
}

fn find_helm() -> Result<std::path::PathBuf> {
    process::find("helm", "helmCharts needs it, from https://helm.sh/docs/intro/install/")
}

/// The namespace that kustomize puts the chart's objects in. `None` stands for a chart of a remote base.
fn namespace_of(
    run: &RunContext,
    client: Option<&Client>,
    step: &Step,
    chart: Option<&Chart>,
) -> Option<String> {
    let placement = chart.map_or(&step.placement, |chart| &chart.placement);
    let of_run = client.map(Client::namespace).or(run.options.namespace.as_deref());
    placement.namespace_of_objects().or(of_run).map(Into::into)
}

fn documents(stream: &str) -> Vec<Value> {
    yaml::documents(stream).into_iter().flat_map(yaml::parse_like_kubectl).collect()
}

/// Finds what helm has printed among the step's objects, which kustomize may have renamed and moved.
fn find_release(call: &HelmCall, placement: &Placement, ids: &[SourceId]) -> Release {
    let find = |printed: SourceId| {
        let (renamed, namespace) = (
            placement.rename(&printed.name),
            placement.namespace_of_objects().or(printed.namespace.as_deref()),
        );
        let same = ids
            .iter()
            .filter(|id| id.kind == printed.kind && (id.name == renamed || id.name == printed.name));
        same.max_by_key(|id| (id.namespace.as_deref() == namespace, id.name == renamed)).cloned()
    };
    let printed = documents(call.output.as_deref().unwrap_or_default());
    let members: HashSet<_> = printed.iter().map(SourceId::of).filter_map(find).collect();
    let chart = Path::file_name(&call.chart).unwrap_or_default().display();
    let name = format!("chart {chart} as {}", placement.rename(call.release.as_deref().unwrap_or("release")));
    Release { name, members, ..Release::default() }
}

/// kustomize leaves the namespace of an entry to the chart's templates, and many set none.
pub fn warn_of_missed_namespace(run: &RunContext, step: &Step, objects: &[SourceObject]) {
    let client = run.connected_client();
    let is_elsewhere =
        |chart: &&Chart| chart.namespace != namespace_of(run, client.as_ref(), step, Some(chart));
    if let Some(wanted) = step.charts.iter().filter(is_elsewhere).find_map(|chart| chart.namespace.as_ref())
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
