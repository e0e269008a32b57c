//! Reading the user's files: kustomization trees, settings and CUE imports.

pub mod cue;
mod files;
pub mod kustomize;
pub mod settings;
mod step_dir;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::kustomize::tree::Tree;
use self::settings::evaluate;
use self::settings::file::SettingsFile;
use self::settings::parse::Settings;
use crate::model::format::text::shown;
use crate::model::input::Inputs;
use crate::model::options::Options;
use crate::model::step::{DeclaredAction, DeclaredCheck, Node, Step};
use crate::tool::cancel::Cancel;

const MAX_STEPS: usize = 1000;

/// The target, and every directory that can be reached from it through dependencies.
#[derive(Default)]
pub struct Repository {
    /// The target comes first.
    pub nodes: Vec<Node>,
    trees: Vec<Tree>,
    settings: HashMap<PathBuf, Option<SettingsFile>>,
}

impl Repository {
    /// `seen` gets every input on the way, even after an error: a watch needs them to see the fix.
    pub fn explore(target: &Path, seen: &mut Inputs) -> Result<Self> {
        let mut repository = Self::default();
        let mut dirs = vec![step_dir::resolve(target, seen)?];
        let mut known: HashSet<_> = dirs.iter().cloned().collect();
        while let Some(dir) = dirs.get(repository.nodes.len()).cloned() {
            let node = repository.add(dir, seen)?;
            dirs.extend(node.depends_on.iter().filter(|dir| known.insert(dir.to_path_buf())).cloned());
            if dirs.len() > MAX_STEPS {
                bail!("{} has more than the limit of {MAX_STEPS} steps", shown(target));
            }
        }
        Ok(repository)
    }

    fn add(&mut self, dir: PathBuf, seen: &mut Inputs) -> Result<&Node> {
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
        Ok(self.nodes.push_mut(Node { dir, bases, depends_on }))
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
            let (dir, tree) = (&self.nodes[node].dir, &self.trees[node]);
            let mut step = Step {
                dir: dir.clone(),
                depends_on,
                has_kustomization: tree.has_kustomization,
                has_remote_resource: tree.has_remote_resource,
                inputs: tree.inputs.clone(),
                ..Step::default()
            };
            let mut placed = HashSet::new();
            for member in &tree.members {
                let Some(file) = &self.settings[&member.dir] else { continue };
                let Some(Settings { checks, actions, inventory }) = declared.get(&file.path) else {
                    continue;
                };
                // A base that is included twice is checked in each place, but acts only once.
                if placed.insert((&member.dir, &member.placement)) {
                    step.checks.extend(checks.iter().map(|check| DeclaredCheck {
                        check: check.clone(),
                        file: file.path.clone(),
                        placement: member.placement.clone(),
                    }));
                }
                if with_actions_taken.insert(&member.dir) {
                    step.actions.extend(actions.iter().map(|action| DeclaredAction {
                        action: action.clone(),
                        file: file.path.clone(),
                        placement: member.placement.clone(),
                    }));
                }
                if member.dir == *dir {
                    step.inventory.clone_from(inventory);
                }
            }
            steps.push(step);
        }
        Ok(steps)
    }
}
