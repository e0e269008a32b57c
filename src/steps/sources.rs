//! The files behind a render: the errors in them that kustomize misses, or reports without a name.

use std::path::Path;

use anyhow::{Result, bail};

use super::input::{Input, Inputs};
use super::kustomization::{FileKind, Kustomization};
use super::step_dir::SETTINGS_NAMES;
use super::tree::Tree;
use crate::k8s::json::Json;
use crate::secrets::Secrets;
use crate::sys::files::{self, MissingInput};
use crate::text::shown;
use crate::yaml;
use crate::yaml::walker::{Dialect, Refusal};

/// The files as they are now, which may be after an action has written some.
pub struct Sources(Tree);

impl Sources {
    pub fn find(dir: &Path) -> Result<Self> {
        Tree::walk(dir, &mut Inputs::new()).map(Self)
    }

    pub fn refuse_missing(&mut self) -> Result<(), MissingInput> {
        self.0.missing.drain(..).next().map_or(Ok(()), Err)
    }

    /// All that a render depends on, if that is certain.
    pub fn all_inputs(&self) -> Option<Inputs> {
        let Tree { inputs, files, has_remote_resource, may_read_more, .. } = &self.0;
        // kustomize 4 takes the value of a bare key from the environment.
        let has_bare_key = |path: &Path| {
            let is_bare = |line: &str| !line.is_empty() && !line.starts_with('#') && !line.contains('=');
            !files::read(path, files::MAX_SOURCE_BYTES)
                .is_ok_and(|text| !text.lines().map(str::trim).any(is_bare))
        };
        let is_readable = |path: &Path| {
            path.metadata().is_ok_and(|file| file.is_file() && file.len() <= files::MAX_SOURCE_BYTES)
        };
        // A link could point elsewhere just while kustomize runs.
        let is_behind_link = |path: &Path| path.canonicalize().is_ok_and(|real| real != path);
        let is_in_doubt = *has_remote_resource
            || *may_read_more
            || inputs.iter().any(|input| !matches!(input, Input::File(_)))
            || files
                .iter()
                .any(|(path, kind)| !is_readable(path) || *kind == FileKind::Env && has_bare_key(path));
        let is_only_settings = |path: &Path| {
            SETTINGS_NAMES.iter().any(|name| path.ends_with(name))
                && files.iter().all(|(file, _)| file != path)
        };
        let inputs: Inputs = inputs.iter().filter(|input| !is_only_settings(input.path())).cloned().collect();
        (!is_in_doubt && !inputs.iter().map(Input::path).any(is_behind_link)).then_some(inputs)
    }

    fn files(&self, kinds: &[FileKind]) -> impl Iterator<Item = &Path> {
        let files = self.0.files.iter().filter(|(path, kind)| kinds.contains(kind) && path.is_file());
        files.map(|(path, _)| path.as_path())
    }

    /// Refuses what kustomize would misread without a word, or run out of memory on.
    pub fn verify(&self) -> Result<()> {
        for (path, text) in &self.0.inline_yaml {
            if yaml::parse_all(text)
                .is_err_and(|error| error.downcast_ref() == Some(&Refusal::TooManyAliases))
            {
                bail!("{} has an inline patch, and {}", shown(path), Refusal::TooManyAliases);
            }
        }
        for path in self.files(&[FileKind::Env]) {
            files::read(path, files::MAX_SOURCE_BYTES)?;
        }
        self.files(&[FileKind::Resource, FileKind::Config]).try_for_each(files::verify_yaml)
    }

    /// Finds, after a failed render, the first error that we can name better than kustomize.
    pub fn find_error(&self) -> Result<()> {
        for path in self
            .0
            .charts
            .iter()
            .flat_map(|chart| &chart.values_files)
            .flatten()
            .map(Path::new)
            .filter(|path| path.is_file())
        {
            files::parse(path, &files::read(path, files::MAX_SOURCE_BYTES)?, yaml::parse_like_kubectl)?;
        }
        for path in self.files(&[FileKind::Resource]) {
            let text = files::read(path, files::MAX_SOURCE_BYTES)?;
            for document in files::parse(path, &text, |text| yaml::parse_all_as(text, Dialect::Kubectl))? {
                for object in document.list("/items").iter().chain([&document]) {
                    let prefix = object.text("/metadata/generateName");
                    if !prefix.is_empty() && object.name().is_empty() {
                        bail!(
                            "{}: {} has generateName {prefix:?}, so no run could find it again; give it \
                             a fixed name and the label yolean.se/converge-mode: replace",
                            shown(path),
                            object.kind(),
                        );
                    }
                    if object.kind().ends_with("List") || object.is_array() {
                        continue;
                    }
                    for field in ["kind", "metadata/name"] {
                        if object.at(&format!("/{field}")).is_null() {
                            bail!("{}: a document has no {}", shown(path), field.replace('/', "."));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Learns the Secrets from the files, for when there is no render and a command or kustomize may print one.
    pub fn learn_secrets(&self, secrets: &Secrets) {
        let yaml_files = self.files(&[FileKind::Resource, FileKind::Config]);
        let mut documents: Vec<_> = yaml_files.flat_map(files::read_documents).flatten().collect();
        for kustomization in self.0.members.iter().flat_map(|m| Kustomization::read(&m.dir)).flatten() {
            let value_of = |entry: &str| entry.split_once('=').map_or(entry, |(_, value)| value).to_owned();
            let read = |file: &str| std::fs::read_to_string(kustomization.path.with_file_name("").join(file));
            let strings = |field| kustomization.strings(field).into_iter();
            let envs: Vec<_> = strings("secretGenerator.envs").flat_map(read).collect();
            let pairs = strings("secretGenerator.literals").chain(envs.iter().flat_map(|env| env.lines()));
            let whole_files = strings("secretGenerator.files").flat_map(|entry| read(&value_of(entry)));
            for value in pairs.filter(|pair| !pair.starts_with('#')).map(value_of).chain(whole_files) {
                secrets.learn_value(value.trim_matches(['"', '\'']));
            }
        }
        for (_, text) in &self.0.inline_yaml {
            match yaml::parse_all(text) {
                Ok(parsed) => documents.extend(parsed),
                // kustomize quotes a patch that it cannot parse, and it may be a Secret's.
                Err(_) => secrets.learn_value(text),
            }
        }
        for document in &documents {
            secrets.learn_patch(document);
            secrets.learn(document);
        }
    }
}
