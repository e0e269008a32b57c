//! Walks a kustomization and its local bases and components.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::input::{Input, Inputs};
use super::kustomization::{self, FileKind, Kustomization};
use super::step::{Chart, Placement, Remote};
use super::step_dir;
use crate::sys::files::{self, MissingInput, clean};
use crate::text::shown;

const MAX_DEPTH: usize = 100;
const MAX_MEMBERS: usize = 10_000;

#[derive(Default)]
pub struct Tree {
    /// Bases before their overlays. A directory stands once for each way that leads to it.
    pub members: Vec<Member>,
    /// In the order in which kustomize renders them.
    pub charts: Vec<Chart>,
    pub remotes: Vec<Remote>,
    pub files: Vec<(PathBuf, FileKind)>,
    /// The YAML that stands in kustomizations, each with its file.
    pub inline_yaml: Vec<(PathBuf, String)>,
    pub missing: Vec<MissingInput>,
    pub inputs: Inputs,
    pub has_kustomization: bool,
    pub has_remote_resource: bool,
    /// kustomize may read something that `inputs` leaves out.
    pub may_read_more: bool,
}

pub struct Member {
    pub dir: PathBuf,
    pub placement: Placement,
}

/// Where, in each list of the tree, the entries of a kustomization begin.
#[derive(Clone, Copy)]
struct Start {
    members: usize,
    charts: usize,
    remotes: usize,
}

impl Tree {
    pub fn walk(dir: &Path, seen: &mut Inputs) -> Result<Self> {
        let mut tree = Self::default();
        let walked = tree.visit(dir, None, &mut Vec::new());
        seen.extend(tree.inputs.iter().cloned());
        walked.map(|()| tree)
    }

    /// A component transforms all that its parent has gathered, from `gathered` on.
    fn visit(&mut self, dir: &Path, gathered: Option<Start>, trail: &mut Vec<PathBuf>) -> Result<()> {
        if let Some(start) = trail.iter().position(|earlier| earlier == dir) {
            let cycle: Vec<_> = trail[start..].iter().map(|dir| shown(dir)).collect();
            bail!("the kustomizations form a cycle: {} -> {}", cycle.join(" -> "), shown(dir));
        }
        if trail.len() > MAX_DEPTH || self.members.len() > MAX_MEMBERS {
            bail!("{}: a tree may have {MAX_MEMBERS} directories, {MAX_DEPTH} deep", shown(dir));
        }
        self.inputs.extend(step_dir::own_files(dir));
        let mut member = Member { dir: dir.into(), placement: Placement::default() };
        if let Some(kustomization) = Kustomization::read(dir)? {
            self.has_kustomization = true;
            self.may_read_more |= kustomization.may_read_more();
            let first = gathered.unwrap_or(Start {
                members: self.members.len(),
                charts: self.charts.len(),
                remotes: self.remotes.len(),
            });
            trail.push(dir.into());
            let mut of_bases = self.visit_entries(dir, &kustomization, "resources", None, trail)?;
            of_bases.extend(self.visit_entries(dir, &kustomization, "bases", None, trail)?);
            self.charts.extend(kustomization.chart_entries());
            let first_component = self.members.len();
            let of_components = self.visit_entries(dir, &kustomization, "components", Some(first), trail)?;
            trail.pop();
            let of_only_base = if of_bases.len() == 1 { of_bases.remove(0) } else { None };
            member.placement.inner_namespace = of_components.into_iter().flatten().last().or(of_only_base);
            // A component's checks are about the objects that it is applied to.
            for component in self.members[first_component..].iter_mut().map(|inner| &mut inner.placement) {
                if component.inner_namespace.is_none() {
                    component.inner_namespace.clone_from(&member.placement.inner_namespace);
                }
            }
            member.placement.own = kustomization.transform();
            let own = &member.placement.own;
            self.members[first.members..].iter_mut().for_each(|inner| inner.placement.outer.wrap(own));
            self.charts[first.charts..].iter_mut().for_each(|chart| chart.transforms.push(own.clone()));
            self.remotes[first.remotes..].iter_mut().for_each(|remote| remote.transforms.push(own.clone()));
            self.add_other_inputs(dir, &kustomization);
        }
        self.members.push(member);
        Ok(())
    }

    /// Gives the namespace of each entry of `field` that is a directory.
    fn visit_entries(
        &mut self,
        dir: &Path,
        kustomization: &Kustomization,
        field: &str,
        gathered: Option<Start>,
        trail: &mut Vec<PathBuf>,
    ) -> Result<Vec<Option<String>>> {
        let mut namespaces = Vec::new();
        for entry in kustomization.strings(field) {
            match self.locate(dir, entry, kustomization) {
                Some(base) if base.is_dir() => {
                    self.visit(&base.canonicalize()?, gathered, trail)?;
                    let namespace = self.members.last().and_then(|member| member.placement.namespace());
                    namespaces.push(namespace.map(String::from));
                }
                Some(file) => self.files.push((file, FileKind::Resource)),
                None => self.remotes.push(Remote { url: entry.into(), transforms: Vec::new() }),
            }
        }
        Ok(namespaces)
    }

    /// The path of an entry that is on disk.
    fn locate(&mut self, dir: &Path, entry: &str, kustomization: &Kustomization) -> Option<PathBuf> {
        let path = clean(&dir.join(entry));
        if !path.exists() && kustomization::looks_remote(entry) {
            self.has_remote_resource = true;
            return None;
        }
        self.inputs.insert(Input::File(path.clone()));
        if !path.exists() {
            self.missing.push(MissingInput::new(&kustomization.path, entry));
            return None;
        }
        Some(path)
    }

    fn add_other_inputs(&mut self, dir: &Path, kustomization: &Kustomization) {
        for text in kustomization.inline_yaml() {
            self.inline_yaml.push((kustomization.path.clone(), text.into()));
        }
        for (entry, kind) in kustomization.files() {
            match self.locate(dir, entry, kustomization) {
                Some(path) if path.is_dir() => _ = self.inputs.insert(Input::Tree(path)),
                Some(path) => self.files.push((path, kind)),
                None => {}
            }
        }
        // The file of a transformer or a generator can name other files in turn.
        for entry in ["transformers", "generators"].map(|field| kustomization.strings(field)).concat() {
            for config in files::read_documents(&dir.join(entry)).unwrap_or_default() {
                let entries = ["path", "paths", "env", "envs", "files"]
                    .map(|field| kustomization::strings(&config, field));
                let paths = entries.concat().into_iter().filter_map(|entry| entry.rsplit('=').next());
                self.inputs.extend(paths.map(|path| Input::File(clean(&dir.join(path)))));
            }
        }
        let (charts, is_fetched) = kustomization.charts();
        self.has_remote_resource |= is_fetched && !charts.iter().all(|chart| dir.join(chart).exists());
        self.inputs.extend(charts.iter().map(|chart| Input::Tree(clean(&dir.join(chart)))));
    }
}
