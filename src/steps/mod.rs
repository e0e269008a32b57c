//! Reading the user's files: kustomization trees, settings and CUE imports.

mod cue;
mod graph;
mod inherit;
pub mod kustomize;
pub mod manifests;
pub mod planning;
pub mod resources;
pub mod schedule;
pub mod settings;
mod step_dir;
pub mod variables;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::inherit::Inherited;
use self::kustomize::tree::Tree;
use self::settings::evaluate;
use self::settings::file::SettingsFile;
use self::variables::Variables;
use crate::model::command::Command;
use crate::model::error::MultiError;
use crate::model::input::{Inputs, ManifestSource};
use crate::model::options::RunOptions;
use crate::model::step::{Chart, Step, StepNode};
use crate::model::text::shown;
use crate::sys::cancel::Cancel;

const MAX_STEPS: usize = 1000;

/// The targets, and every directory that can be reached from them through dependencies.
#[derive(Default)]
pub struct Repository {
    /// The targets come first.
    pub nodes: Vec<StepNode>,
    trees: Vec<Tree>,
    settings: HashMap<PathBuf, Option<SettingsFile>>,
}

impl Repository {
    /// `seen` gets every input on the way, even after an error: a watch needs them to see the fix.
    pub fn explore(targets: &[PathBuf], seen: &mut Inputs) -> Result<Self> {
        let (mut repository, mut known) = (Self::default(), HashSet::new());
        let mut dirs =
            targets.iter().map(|target| step_dir::resolve(target, seen)).collect::<Result<Vec<_>>>()?;
        dirs.retain(|dir| known.insert(dir.clone()));
        let target_count = dirs.len();
        while let Some(dir) = dirs.get(repository.nodes.len()).cloned() {
            let node = repository.add(dir, repository.nodes.len() < target_count, seen)?;
            dirs.extend(node.depends_on.iter().filter(|dir| known.insert(dir.to_path_buf())).cloned());
            if dirs.len() > MAX_STEPS {
                bail!("{} has more than the limit of {MAX_STEPS} steps", shown(&dirs[0]));
            }
        }
        Ok(repository)
    }

    fn add(&mut self, dir: PathBuf, is_target: bool, seen: &mut Inputs) -> Result<&StepNode> {
        let mut tree = Tree::walk(&dir, seen)?;
        let mut depends_on = Vec::new();
        for member in &tree.members {
            if !self.settings.contains_key(&member.dir) {
                self.settings.insert(member.dir.clone(), SettingsFile::read(&member.dir, seen)?);
            }
            if let Some(file) = &self.settings[&member.dir] {
                depends_on.extend(file.depends_on.iter().cloned());
                tree.inputs.extend(file.inputs.iter().cloned());
            }
        }
        let bases =
            tree.members.iter().map(|member| member.dir.clone()).filter(|base| *base != dir).collect();
        self.trees.push(tree);
        Ok(self.nodes.push_mut(StepNode { dir, is_target, bases, depends_on }))
    }

    /// Evaluates the settings. `order` has a node and the earlier steps that it needs, for each step.
    pub fn steps(
        &self,
        order: Vec<(usize, Vec<usize>)>,
        command: Command,
        options: &RunOptions,
        cancel: &Cancel,
    ) -> Result<Vec<Step>> {
        let mut files: Vec<_> = self.settings.values().flatten().collect();
        files.sort_by_key(|file| &file.path);
        let declared = evaluate::evaluate_all(&files, command, cancel)?;
        let (mut steps, mut has_acted) = (Vec::new(), HashSet::new());
        for (node, depends_on) in order {
            let mut step = Step { depends_on, enables_helm: options.enable_helm, ..self.bare_step(node) };
            let mut is_checked = HashSet::new();
            for member in &self.trees[node].members {
                let Some(SettingsFile { path, .. }) = &self.settings[&member.dir] else { continue };
                let Some(settings) = declared.get(path) else { continue };
                let inherited = Inherited { settings, file: path, member };
                // A base that is included twice is checked in each place, but acts only once.
                if is_checked.insert((&member.dir, &member.placement)) {
                    step.checks.extend(inherited.declare(&settings.checks));
                }
                if has_acted.insert(&member.dir) {
                    step.actions.extend(inherited.declare(&settings.actions));
                }
                inherited.add_to(&mut step)?;
            }
            // This cannot wait for the render, which may come after other steps have written.
            if !matches!(command, Command::Lint { .. } | Command::Check(_)) {
                MultiError::result(Variables::of(&step).unset.into_iter().map(anyhow::Error::msg).collect())?;
            }
            steps.push(step);
        }
        Ok(steps)
    }

    /// A step as it is without its settings.
    fn bare_step(&self, node: usize) -> Step {
        let (dir, tree) = (&self.nodes[node].dir, &self.trees[node]);
        let mut step = Step {
            dir: dir.clone(),
            is_target: self.nodes[node].is_target,
            has_kustomization: tree.has_kustomization,
            has_remote_resource: tree.has_remote_resource,
            inputs: tree.inputs.clone(),
            ..Step::default()
        };
        for member in &tree.members {
            step.charts.extend(member.charts.iter().map(|namespace| Chart {
                namespace: namespace.clone(),
                placement: member.placement.clone(),
            }));
        }
        if !step_dir::is_step(dir) {
            step.add_manifests(ManifestSource::Globs(step_dir::manifest_globs(dir), None));
        }
        step
    }
}

/// The one step of `-f`, which has no settings.
pub fn step_of_files(sources: &[ManifestSource]) -> Result<Step> {
    let mut step = Step { dir: std::env::current_dir()?, is_target: true, ..Step::default() };
    for source in sources {
        step.add_manifests(match source {
            ManifestSource::File(dir) if dir.is_dir() => {
                if Tree::walk(dir, &mut Inputs::new())?.has_kustomization {
                    bail!("{} has a kustomization; use -k in place of -f", shown(dir));
                } else if !step_dir::has_manifest_files(dir, &mut Inputs::new()) {
                    bail!("{} holds no *.yaml, *.yml or *.json file", shown(dir));
                }
                ManifestSource::Globs(step_dir::manifest_globs(&std::path::absolute(dir)?), None)
            }
            ManifestSource::File(file) => ManifestSource::File(std::path::absolute(file)?),
            other => other.clone(),
        });
    }
    Ok(step)
}
