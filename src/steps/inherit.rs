//! What a step takes from the settings of one directory in its tree.

use std::path::Path;

use anyhow::{Result, bail};
use glob::Pattern;

use super::kustomize::tree::Member;
use super::manifests;
use super::settings::parse::Settings;
use crate::model::input::{Glob, Input, ManifestSource};
use crate::model::step::{ContextList, Declared, Step};
use crate::model::text::shown;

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

    /// All but the checks and the actions.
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
        step.inputs.extend(self.globs(&settings.inputs).into_iter().map(Input::Glob));
        self.add_manifests(step)
    }

    fn add_manifests(&self, step: &mut Step) -> Result<()> {
        let Self { settings, file, member } = *self;
        let runs_commands = !settings.actions.is_empty() || settings.render.is_some();
        match &settings.manifests {
            Some(_) if step.has_kustomization => bail!(
                "{}: `manifests` is for a directory with no kustomization; list the files under `resources`",
                shown(file)
            ),
            Some(patterns) => {
                step.add_manifests(ManifestSource::Globs(self.globs(patterns), Some(file.into())))
            }
            None if !step.has_kustomization && !runs_commands => {
                let patterns = manifests::suggest_patterns(&member.dir);
                let parent = if file.ends_with("yconverge.cue") { "yconverge: " } else { "" };
                step.warnings.extend((!patterns.is_empty()).then(|| {
                    format!(
                        "the manifests beside {} are not applied; to apply them, add this line to it: \
                     `{parent}manifests: {}`",
                        shown(file),
                        serde_json::json!(patterns)
                    )
                }));
            }
            None => {}
        }
        Ok(())
    }

    fn globs(&self, patterns: &[Pattern]) -> Vec<Glob> {
        patterns.iter().map(|pattern| Glob::new(&self.member.dir, pattern.as_str())).collect()
    }
}
