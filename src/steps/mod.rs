//! From the user's files to the steps of a plan: kustomization trees, settings and dependencies.

mod cue;
mod graph;
pub mod input;
pub mod kustomization;
pub mod manifests;
pub mod planning;
pub mod resources;
pub mod schedule;
pub mod settings;
pub mod sources;
pub mod step;
mod step_dir;
pub mod tree;
pub mod variables;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use anyhow::{Result, bail};
use glob::Pattern;

use self::input::{Glob, Input, Inputs, ManifestSource};
use self::settings::parse::Settings;
use self::settings::{SettingsFile, evaluate};
use self::step::{ContextList, Declared, Step, StepNode};
use self::tree::{Member, Tree};
use self::variables::Variables;
use crate::error::MultiError;
use crate::run_options::RunOptions;
use crate::sys::cancel::Cancel;
use crate::text::shown;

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
    /// Finds the steps that the targets lead to. `seen` gets every input on the way, even after an error: a watch
    /// needs them to see the fix.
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
        step_dir::refuse_chart(&dir)?;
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
        fills_variables: bool,
        options: &RunOptions,
        cancel: &Cancel,
    ) -> Result<Vec<Step>> {
        let mut files: Vec<_> = self.settings.values().flatten().collect();
        files.sort_by_key(|file| &file.path);
        let declared = evaluate::evaluate_all(&files, cancel)?;
        let (mut steps, mut has_acted) = (Vec::new(), HashSet::new());
        for (node, depends_on) in order {
            let mut step = Step {
                index: steps.len(),
                depends_on,
                enables_helm: options.enable_helm,
                timeout: options.timeout(),
                ..self.bare_step(node)
            };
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
            if fills_variables {
                MultiError::result(
                    Variables::of(&step).faults.into_iter().map(anyhow::Error::msg).collect(),
                )?;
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
            remotes: tree.remotes.clone(),
            charts: tree.charts.clone(),
            placement: tree.members.last().map(|own| own.placement.clone()).unwrap_or_default(),
            inputs: tree.inputs.clone(),
            ..Step::default()
        };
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
                step_dir::refuse_chart(dir)?;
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

pub struct Inherited<'a> {
    pub settings: &'a Settings,
    pub file: &'a Path,
    pub member: &'a Member,
}

impl Inherited<'_> {
    pub fn declare<T: Clone>(&self, items: &[T]) -> Vec<Declared<T>> {
        let placement = &self.member.placement;
        let declare =
            |item: &T| Declared { item: item.clone(), file: self.file.into(), placement: placement.clone() };
        items.iter().map(declare).collect()
    }

    /// Adds all but the checks and the actions to the step.
    pub fn add_to(&self, step: &mut Step) -> Result<()> {
        let Self { settings, file, member } = *self;
        if member.dir == step.dir {
            step.inventory.clone_from(&settings.inventory);
        }
        if let Some(patterns) = settings.contexts.clone() {
            step.contexts.push(ContextList { patterns, file: file.into() });
        }
        step.variables.extend(self.declare(&settings.variables));
        // A base that is included twice filters only once.
        if step.commands.iter().all(|earlier| earlier.file != file) {
            step.commands.extend(self.declare(settings.render.as_slice()));
        }
        step.enables_helm |= settings.enable_helm;
        step.restarts_on_config_change =
            settings.restart_on_config_change.unwrap_or(step.restarts_on_config_change);
        step.waits = settings.wait.unwrap_or(step.waits);
        step.timeout = settings.timeout.unwrap_or(step.timeout);
        step.inputs.extend(self.globs(&settings.inputs).into_iter().map(Input::Glob));
        self.add_manifests(step)
    }

    fn add_manifests(&self, step: &mut Step) -> Result<()> {
        let Self { settings, file, .. } = *self;
        match &settings.manifests {
            Some(_) if step.has_kustomization => bail!(
                "{}: `manifests` is for a directory with no kustomization; list the files under `resources`",
                shown(file)
            ),
            Some(patterns) => {
                step.add_manifests(ManifestSource::Globs(self.globs(patterns), Some(file.into())))
            }
            None if !step.has_kustomization => self.refuse_manifests()?,
            None => {}
        }
        Ok(())
    }

    /// A manifest beside the settings would be passed over, unless it is the input of a command.
    fn refuse_manifests(&self) -> Result<()> {
        let Self { settings, file, member } = *self;
        let actions = settings
            .actions
            .iter()
            .flat_map(|it| [Some(&it.command), it.unless.as_ref(), it.preview.as_ref()]);
        let commands: Vec<_> = actions.flatten().chain(&settings.render).collect();
        let inputs = manifests::matching(&self.globs(&settings.inputs));
        let paths = manifests::matching(&step_dir::manifest_globs(&member.dir));
        let names = paths.iter().filter(|path| !inputs.contains(path) && manifests::is_manifest(path));
        let names = names.filter_map(|path| path.file_name()?.to_str());
        let words =
            || commands.iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)));
        let names: Vec<_> =
            names.filter(|name| !words().any(|word| word == *name)).map(Pattern::escape).collect();
        let parent = if file.ends_with("yconverge.cue") { "yconverge: " } else { "" };
        ensure!(
            names.is_empty(),
            "{}: the manifests beside it would not be applied; add `{parent}manifests: {}`, or `{parent}manifests: []` \
         if they are only the input of a command",
            shown(file),
            serde_json::json!(names)
        );
        Ok(())
    }

    fn globs(&self, patterns: &[Pattern]) -> Vec<Glob> {
        patterns.iter().map(|pattern| Glob::new(&self.member.dir, pattern.as_str())).collect()
    }
}
