//! The files behind a render: the faults in them that kustomize misses, or reports without a name.

use std::path::Path;

use anyhow::{Result, bail};

use super::files;
use super::kustomization::{Kustomization, Role};
pub use super::tree::Missing;
use super::tree::Tree;
use crate::model::input::Inputs;
use crate::model::json::Json;
use crate::model::secrets::Secrets;
use crate::model::text::shown;
use crate::model::yaml;

pub struct Sources(Tree);

impl Sources {
    /// Looks at the files as they are now, which may be after an action has written some.
    pub fn verify(dir: &Path) -> Result<Self> {
        let mut tree = Tree::walk(dir, &mut Inputs::new())?;
        if !tree.missing.is_empty() {
            return Err(tree.missing.remove(0).into());
        }
        for (path, role) in tree.files.iter().filter(|(path, _)| path.is_file()) {
            if *role != Role::Data {
                files::refuse_utf16(path)?;
            }
            // Whatever else our parser dislikes is for kustomize to judge.
            if *role == Role::Config
                && let Err(error) = files::read_documents(path)
                && format!("{error:#}").contains("duplicate entry")
            {
                return Err(error);
            }
        }
        Ok(Self(tree))
    }

    fn files(&self, role: Role) -> impl Iterator<Item = &Path> {
        self.0
            .files
            .iter()
            .filter(move |file| file.1 == role && file.0.is_file())
            .map(|(path, _)| path.as_path())
    }

    /// After a failed render: the first fault that we can name better than kustomize.
    pub fn find_fault(&self) -> Result<()> {
        for path in self.files(Role::Resource) {
            for document in files::read_documents(path)? {
                for object in document.list("/items").iter().chain([&document]) {
                    let prefix = object.text("/metadata/generateName");
                    if !prefix.is_empty() && object.text("/metadata/name").is_empty() {
                        bail!(
                            "{}: {} has generateName {prefix:?}, so no run could find it again; give it \
                             a fixed name and the label yolean.se/converge-mode: replace",
                            shown(path),
                            object.text("/kind"),
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// After a failed render: kustomize's errors can quote generators and patches whole.
    pub fn learn_secrets(&self, secrets: &Secrets) {
        let yaml_files = self.files(Role::Resource).chain(self.files(Role::Config));
        let mut documents: Vec<_> = yaml_files.flat_map(files::read_documents).flatten().collect();
        for kustomization in self.0.members.iter().flat_map(|m| Kustomization::read(&m.dir)).flatten() {
            let env_files = kustomization.strings("secretGenerator.envs").into_iter();
            let envs =
                env_files.flat_map(|file| std::fs::read_to_string(kustomization.path.with_file_name(file)));
            let envs: Vec<_> = envs.collect();
            let literals = kustomization.strings("secretGenerator.literals");
            for literal in literals.into_iter().chain(envs.iter().flat_map(|env| env.lines())) {
                let value = literal.split_once('=').map_or(literal, |(_, value)| value);
                secrets.learn_value(value.trim_matches(['"', '\'']));
            }
            let patches =
                ["patches.patch", "patchesStrategicMerge"].map(|field| kustomization.strings(field));
            documents.extend(patches.concat().into_iter().flat_map(yaml::parse_all).flatten());
        }
        documents.iter().for_each(|document| secrets.learn(document));
    }
}
