//! Renders each chart as Helm would: in its namespace, against the cluster, and as an install or an upgrade.
//!
//! Part of that follows only from a render. So the first render goes by the inventory or by a guess, and the step is
//! rendered again for as long as a render shows that the guess was wrong.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::api::{self, Api};
use super::entry::Entries;
use super::output::{self, Home, Printed};
use super::program;
use super::relay::Request;
use super::releases::Release;
use crate::cluster::discovery;
use crate::inventory::format::ReleaseState;
use crate::inventory::store::InventoryStore;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceId};
use crate::k8s::resource::ApiResource;
use crate::render::renderer::Renderer;
use crate::steps::input::Input;
use crate::steps::step::{Chart, Step};
use crate::steps::variables::Variables;
use crate::sys::files;
use crate::text::{indented, shown};
use crate::yaml;

const MAX_RENDERS: usize = 5;

/// What the charts of a step are told, and what has come of it.
#[derive(Default)]
pub struct Charts {
    /// What the cluster or an earlier step has. `None` for the lint.
    served: Option<BTreeSet<ApiResource>>,
    /// The API versions whose kinds are not known.
    down: Vec<String>,
    /// What the step's own CRDs define, which Helm would install before it renders the rest.
    own: BTreeSet<ApiResource>,
    store: Option<InventoryStore>,
    /// For each call, whether the render before has shown it to be an install.
    installs: Vec<bool>,
    entries: Entries,
    /// kustomize has failed, and may have put two objects in one place.
    disguises: bool,
    /// Those of the latest render.
    calls: Vec<HelmCall>,
    /// One for each call. The lint has none.
    pub releases: Vec<Release>,
}

/// One `helm template`.
struct HelmCall {
    request: Request,
    home: Home,
    /// Its `is_install` is what the chart was told.
    release: Release,
    objects: Vec<Printed>,
    /// Those of its `crds/`, if it is an install whose entry does not say whether it wants them.
    left_out_crds: Vec<Printed>,
    has_lookups: bool,
}

impl Charts {
    /// Renders a step until its charts have been told the truth. `render` gives the step's documents. It has to call
    /// `read_cluster`, and then to pass each call of helm to `answer`, and each object to `adopt`.
    pub fn render<D: AsRef<Value>>(
        &mut self,
        renderer: &Renderer,
        step: &Step,
        mut render: impl FnMut(&mut Self) -> Result<Vec<D>>,
    ) -> Result<Vec<D>> {
        if !step.may_have_charts() || renderer.is_offline {
            return self.pass(&mut render);
        }
        for _ in 0..MAX_RENDERS {
            let documents = self.pass(&mut render)?;
            let objects = Vec::from_iter(documents.iter().map(D::as_ref));
            if !self.learn(renderer, step, &objects)? {
                self.refuse_unknown_kinds(renderer, step, &objects)?;
                return Ok(documents);
            }
        }
        bail!(
            "{}: its charts still differ after {MAX_RENDERS} renders, each with what the one before has shown",
            step.name()
        )
    }

    /// Finds out what the charts have to be told, unless an earlier render has.
    pub fn read_cluster(&mut self, renderer: &Renderer, step: &Step) -> Result<()> {
        if self.served.is_some() || renderer.is_offline {
            return Ok(());
        }
        let client = &renderer.cluster.client()?;
        let read = std::thread::scope(|scope| {
            let load = || step.inventory.as_ref().map(|name| InventoryStore::load(client, name)).transpose();
            let store = scope.spawn(load);
            let capabilities = discovery::capabilities(client)?;
            self.store = store.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            anyhow::Ok(capabilities)
        });
        let (served, down) = renderer.cluster.await_answer().and(read)?;
        (self.served, self.down) = (Some(served), down);
        Ok(())
    }

    /// The step's inventory as it was before the charts looked at the cluster.
    pub fn inventory(&self) -> Option<&InventoryStore> {
        self.store.as_ref()
    }

    /// One render. A kustomize that moves every object fails if two of them meet, and gets those in disguise.
    fn pass<D>(&mut self, render: &mut impl FnMut(&mut Self) -> Result<Vec<D>>) -> Result<Vec<D>> {
        (self.calls, self.entries) = Default::default();
        let may_collide =
            |call: &HelmCall| call.objects.iter().any(|it| call.home.may_collide(&it.value, &call.objects));
        match render(self) {
            Err(_) if !self.disguises && self.calls.iter().any(may_collide) => {
                self.disguises = true;
                self.pass(render)
            }
            documents => documents,
        }
    }

    /// The objects for one of kustomize's calls of helm.
    pub fn answer(&mut self, renderer: &Renderer, step: &Step, request: Request) -> Result<String> {
        let entry = self.entries.next(step, &request)?;
        ensure!(
            entry.values_files.is_some() || !has_null(&entry.inline_values),
            "{}: `valuesMerge: merge` would ignore a null in the valuesInline of {}; move it to a file of values",
            step.name(),
            entry.name
        );
        let of_run = renderer.cluster.namespace();
        let mut home = Home::of(&entry, request.namespace.as_deref(), of_run);
        // The chart sees the value of a variable, and kustomize sees its name.
        let filled = home.namespace.as_deref().and_then(|name| Variables::of(step).fill_text(name).ok());
        home.overruled.extend(filled.clone().filter(|name| Some(name) != home.namespace.as_ref()));
        let helm_name = request.release.clone();
        let mut release = Release {
            name: format!(
                "chart {} as {}",
                request.chart.file_name().unwrap_or_default().display(),
                entry.rename(helm_name.as_deref().unwrap_or("release"))
            ),
            namespace: filled.or(home.namespace.clone()).unwrap_or(of_run.unwrap_or("default").into()),
            helm_name,
            ..Release::default()
        };
        let recorded = self.store.as_ref().and_then(|store| store.hooks.releases.get(&release.key()));
        let known = recorded
            .map(|state| *state == ReleaseState::Installing)
            .or(self.installs.get(self.calls.len()).copied())
            .or(self.served.is_none().then_some(true));
        release.is_install = known.unwrap_or(self.store.as_ref().is_some_and(|store| !store.exists()));
        let mut call = HelmCall {
            request,
            home,
            release,
            objects: Vec::new(),
            left_out_crds: Vec::new(),
            has_lookups: false,
        };
        let mut output = self.template(renderer, step, &entry, &mut call)?;
        // Many charts refuse an upgrade that finds no password, and any chart has to allow a delete.
        if output.is_err() && (known.is_none() || renderer.removal.is_delete()) && !call.release.is_install {
            call.release.is_install = true;
            output = self.template(renderer, step, &entry, &mut call)?;
        }
        let failure = format!("{}: the chart {} failed", step.name(), shown(&call.request.chart));
        let output = output.map_err(|text| anyhow!("{failure}:\n{}", indented(&text)))?;
        call.objects = output::parse(&output).context(failure)?;
        if !call.request.includes_crds() {
            call.left_out_crds =
                call.objects.extract_if(.., |it| !it.template.contains("/templates/")).collect();
        }
        let stream = call.home.hand_over(self.calls.len(), &mut call.objects, self.disguises);
        self.calls.push(call);
        Ok(stream)
    }

    fn template(
        &self,
        renderer: &Renderer,
        step: &Step,
        entry: &Chart,
        call: &mut HelmCall,
    ) -> Result<Result<String, String>> {
        let HelmCall { request, release, .. } = &*call;
        let mut args = Vec::from_iter(request.release.clone());
        args.extend([request.chart.display().to_string(), format!("--namespace={}", release.namespace)]);
        args.extend(request.other_flags.clone());
        // kustomize's merge of the values would lose a null, and the name of a file with a mistake.
        let values =
            entry.values_files.clone().unwrap_or(Vec::from_iter(request.values_files.first().cloned()));
        args.extend(
            values
                .into_iter()
                .chain(request.values_files.iter().skip(1).cloned())
                .map(|file| format!("--values={file}")),
        );
        let inline = yaml::as_document(&entry.inline_values);
        let Some(served) = &self.served else {
            args.extend(request.api_versions.iter().map(|api| format!("--api-versions={api}")));
            args.extend(request.kube_version.iter().map(|version| format!("--kube-version={version}")));
            return program::template(&args, &inline, None, &renderer.cluster.cancel);
        };
        args.extend(renderer.helm_flags()?.iter().map(ToString::to_string));
        args.extend((!release.is_install).then(|| "--is-upgrade".into()));
        args.extend((release.is_install && entry.includes_crds.is_none()).then(|| "--include-crds".into()));
        let (client, variables) = (&renderer.cluster.client()?, Variables::of(step));
        let version =
            request.kube_version.as_deref().or(client.info.version().map(|version| version.text.as_str()));
        // What a chart renders for a delete matters little, and must not keep that from happening.
        let version = version.or(renderer.removal.is_delete().then_some("v1.999.0")).with_context(|| {
            format!("{}: the server's /version cannot be read, and the chart {} may need it; set `kubeVersion` in its entry", step.name(), shown(&request.chart))
        })?;
        // A chart looks for its objects under the names that it has given them.
        let places = |id: ObjectId| {
            let id = ObjectId { namespace: variables.fill_text(&id.namespace).unwrap_or(id.namespace), ..id };
            let renamed = ObjectId { name: entry.rename(&id.name), ..id.clone() };
            if renamed == id { vec![id] } else { vec![renamed, id] }
        };
        let assumed = request.api_versions.iter().chain(&self.down).map(|name| api::assumed(name));
        let is_new = |it: &ApiResource| {
            !served.iter().any(|known| (&known.api_version, &known.kind) == (&it.api_version, &it.kind))
        };
        let resources =
            served.iter().cloned().chain(self.own.iter().cloned().chain(assumed).filter(is_new)).collect();
        let mut api = Api {
            client,
            version,
            resources,
            unserved: Vec::new(),
            places: &places,
            lookups: Mutex::default(),
            is_rendered: false.into(),
        };
        loop {
            let output =
                api.serve(|url| program::template(&args, &inline, Some(url), &renderer.cluster.cancel))??;
            match output.as_ref().err().map(|failure| program::unserved_kinds(failure)).unwrap_or_default() {
                kinds if kinds.is_empty() || !api.unserved.is_empty() => {
                    call.has_lookups = !api.lookups.into_inner().is_empty();
                    return Ok(output);
                }
                kinds => {
                    (api.unserved, api.is_rendered) =
                        (kinds.iter().map(|name| api::assumed(name)).collect(), false.into())
                }
            }
        }
    }

    /// If an object that kustomize has built is a chart's, puts it in its place and gives its template.
    pub fn adopt(&mut self, built: &mut Value) -> Option<String> {
        let (call, at) = output::untag(built)?;
        let call = self.calls.get_mut(call)?;
        let Printed { value, template } = call.objects.get(at)?;
        call.home.restore(value, built);
        call.release.members.insert(SourceId::of(built));
        Some(template.clone())
    }

    /// A line for each object of a chart that an error of kustomize is about.
    pub fn templates_in(&self, error: &str) -> String {
        let words: HashSet<_> = error.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
        let is_named = |Printed { value, .. }: &&Printed| {
            words.contains(value.kind()) && value.name().split(['.', ':']).all(|part| words.contains(part))
        };
        let named = self.calls.iter().flat_map(|call| &call.objects).filter(is_named);
        named
            .map(|it| format!("\n{} {} comes from {}", it.value.kind(), it.value.name(), it.template))
            .collect()
    }

    /// Finds the state of each release. Tells whether a chart has been told something else.
    fn learn(&mut self, renderer: &Renderer, step: &Step, objects: &[&Value]) -> Result<bool> {
        let (variables, mut was_wrong) = (Variables::of(step), false);
        let filled = |text: &String| variables.fill_text(text).unwrap_or(text.clone());
        self.installs.resize(self.calls.len(), true);
        self.releases.clear();
        for (call, is_install) in self.calls.iter().zip(&mut self.installs) {
            let members = call.release.members.iter().map(|id| SourceId {
                name: filled(&id.name),
                namespace: id.namespace.as_ref().map(filled),
                ..id.clone()
            });
            let mut release =
                Release { members: members.collect(), is_install: false, ..call.release.clone() };
            // An object that only an install renders may be the one that shows the chart to be installed.
            if *is_install {
                release.read_state(&renderer.cluster.client()?, step, self.store.as_ref(), objects)?;
            }
            let may_stay = renderer.removal.is_delete() && !*is_install;
            was_wrong |= release.is_install != call.release.is_install && !may_stay;
            *is_install = release.is_install;
            self.releases.push(release);
        }
        let defined =
            objects.iter().flat_map(|object| kinds::defined_by(object)).filter(|_| !self.calls.is_empty());
        for resource in defined.filter(|resource| !self.served.iter().any(|served| served.contains(resource)))
        {
            was_wrong |= self.own.insert(resource);
        }
        Ok(was_wrong)
    }

    /// A chart must not take the kinds of an API that is down for ones that the cluster lacks. The step may be its repair.
    fn refuse_unknown_kinds(&self, renderer: &Renderer, step: &Step, objects: &[&Value]) -> Result<()> {
        let is_foreign =
            |api: &&String| objects.iter().all(|object| ObjectId::of(object) != kinds::api_service_id(api));
        for api in self.down.iter().filter(is_foreign).filter(|_| !renderer.removal.is_delete()) {
            for HelmCall { request, .. } in &self.calls {
                let asks = files::paths_of(&Input::Tree(request.chart.clone()))
                    .iter()
                    .any(|file| mentions(file, &format!("\"{api}/")));
                let (step, chart, service) = (step.name(), shown(&request.chart), kinds::api_service_id(api));
                ensure!(
                    !asks,
                    "{step}: cannot tell the chart {chart} which kinds {api} has, as that API is down; repair or delete the {service}"
                );
            }
        }
        Ok(())
    }

    /// Whether the cluster may have changed, since the render, in a way that a chart would see.
    pub fn is_outdated(&self, renderer: &Renderer, follows_writes: bool) -> Result<bool> {
        let has_lookups = self.calls.iter().any(|call| call.has_lookups);
        Ok(follows_writes
            && !self.releases.is_empty()
            && (has_lookups || Some(discovery::capabilities(&renderer.cluster.client()?)?.0) != self.served))
    }

    /// Fails if the cluster lacks the CRDs of a chart whose entry says nothing about them. Helm installs the `crds/`
    /// of a chart with its first release, and kustomize only on request.
    pub fn refuse_missing_crds(&self, step: &Step) -> Result<()> {
        let is_there = |resource: &ApiResource| {
            self.served.iter().chain([&self.own]).any(|known| known.contains(resource))
        };
        for HelmCall { request, left_out_crds, .. } in &self.calls {
            let is_missing = |crd: &&Printed| {
                crd.value.kind() == kinds::CRD.1 && !kinds::defined_by(&crd.value).iter().any(is_there)
            };
            if let Some(crd) = left_out_crds.iter().find(is_missing) {
                bail!(
                    "{}: the cluster lacks CRDs of the chart {}, such as {}; add `includeCRDs: true` to its entry, or \
                     `includeCRDs: false` to go without them",
                    step.name(),
                    shown(&request.chart),
                    crd.value.name()
                );
            }
        }
        Ok(())
    }
}

fn has_null(values: &Value) -> bool {
    values.entries("").any(|(_, value)| value.is_null() || has_null(value))
}

/// A packed chart has its templates as plain text once it is unzipped.
fn mentions(file: &Path, text: &str) -> bool {
    let (bytes, mut unzipped) = (std::fs::read(file).unwrap_or_default(), Vec::new());
    let is_packed = flate2::read::GzDecoder::new(bytes.as_slice()).read_to_end(&mut unzipped).is_ok();
    String::from_utf8_lossy(if is_packed { &unzipped } else { &bytes }).contains(text)
}
