//! Reading the user's files: kustomization trees, settings and CUE imports.

pub mod cue;
pub mod files;
pub mod kustomize;
pub mod manifests;
pub mod settings;
mod step_dir;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::kustomize::tree::Tree;
use self::settings::evaluate;
use self::settings::file::SettingsFile;
use self::settings::parse::Settings;
use crate::model::check::{Action, Check};
use crate::model::format::text::shown;
use crate::model::input::{Glob, Input, Inputs, ManifestSource};
use crate::model::options::Options;
use crate::model::step::{Chart, ContextList, DeclaredAction, DeclaredCheck, DeclaredRender, Node, Step};
use crate::tool::cancel::Cancel;

const MAX_STEPS: usize = 1000;

/// The targets, and every directory that can be reached from them through dependencies.
#[derive(Default)]
pub struct Repository {
    /// The targets come first.
    pub nodes: Vec<Node>,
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

    fn add(&mut self, dir: PathBuf, is_target: bool, seen: &mut Inputs) -> Result<&Node> {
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
        Ok(self.nodes.push_mut(Node { dir, is_target, bases, depends_on }))
    }

    /// Evaluates the settings. `order` has a node and the earlier steps that it needs, for each step.
    pub fn steps(
        &self,
        order: Vec<(usize, Vec<usize>)>,
        options: &Options,
        cancel: &Cancel,
    ) -> Result<Vec<Step>> {
        let mut files: Vec<_> = self.settings.values().flatten().collect();
        files.sort_by_key(|file| &file.path);
        let declared = evaluate::all(&files, options, cancel)?;
        let mut with_actions_taken = HashSet::new();
        let mut steps = Vec::new();
        for (node, depends_on) in order {
            let mut step = Step { depends_on, enables_helm: options.enable_helm, ..self.bare_step(node) };
            let mut placed = HashSet::new();
            for member in &self.trees[node].members {
                let Some(file) = &self.settings[&member.dir] else { continue };
                let Some(settings) = declared.get(&file.path) else { continue };
                let (file, placement) = (file.path.clone(), member.placement.clone());
                // A base that is included twice is checked in each place, but acts and filters only once.
                if placed.insert((&member.dir, &member.placement)) {
                    let declare = |check: &Check| DeclaredCheck {
                        check: check.clone(),
                        file: file.clone(),
                        placement: placement.clone(),
                    };
                    step.checks.extend(settings.checks.iter().map(declare));
                }
                if with_actions_taken.insert(&member.dir) {
                    let declare = |action: &Action| DeclaredAction {
                        action: action.clone(),
                        file: file.clone(),
                        placement: placement.clone(),
                    };
                    step.actions.extend(settings.actions.iter().map(declare));
                }
                if member.dir == step.dir {
                    step.inventory.clone_from(&settings.inventory);
                }
                add_manifests(&mut step, &member.dir, &file, settings)?;
                step.contexts.extend(
                    settings.contexts.clone().map(|patterns| ContextList { patterns, file: file.clone() }),
                );
                step.enables_helm |= settings.enable_helm;
                step.inputs.extend(
                    settings
                        .inputs
                        .iter()
                        .map(|pattern| Input::Glob(Glob::new(&member.dir, pattern.as_str()))),
                );
                if let Some(command) = settings.render.clone()
                    && step.commands.iter().all(|earlier| earlier.file != file)
                {
                    step.commands.push(DeclaredRender { command, file, placement });
                }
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

fn add_manifests(step: &mut Step, dir: &Path, file: &Path, settings: &Settings) -> Result<()> {
    match &settings.manifests {
        Some(_) if step.has_kustomization => {
            bail!(
                "{}: `manifests` is for a directory with no kustomization; list the files under `resources`",
                shown(file)
            )
        }
        Some(patterns) => {
            let globs = patterns.iter().map(|pattern| Glob::new(dir, pattern.as_str())).collect();
            step.add_manifests(ManifestSource::Globs(globs, Some(file.into())));
        }
        None if !step.has_kustomization
            && settings.actions.is_empty()
            && settings.render.is_none()
            && manifests::has_objects(dir) =>
        {
            step.warnings.push(format!(
                "the manifests beside {} are not applied; name them with `manifests: [\"*.yaml\"]`",
                shown(file)
            ));
        }
        None => {}
    }
    Ok(())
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
