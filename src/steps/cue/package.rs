//! The CUE package of a `yconverge.cue`, and the steps that it imports.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::header;
use crate::model::input::{Input, Inputs};
use crate::model::text::shown;
use crate::steps::step_dir;
use crate::sys::files;

const SCHEMA: &str = "yolean.se/ystack/yconverge/verify";

/// The top-level fields that are read besides `step`.
pub const OTHER_FIELDS: [&str; 3] = ["yconverge", "before", "inventory"];

pub struct Package {
    pub dir: PathBuf,
    pub name: Option<String>,
    pub module: Option<Module>,
    /// Whether one of the `OTHER_FIELDS` stands as a label anywhere in it.
    pub may_have_other_settings: bool,
    imports: Vec<String>,
}

pub struct Module {
    pub root: PathBuf,
    path: String,
    /// Another module's path may start with ours.
    has_deps: bool,
}

impl Package {
    pub fn read(settings: &Path, inputs: &mut Inputs) -> Result<Self> {
        let dir = settings.parent().unwrap_or(settings);
        inputs.insert(Input::CuePackage(dir.into()));
        let module = Module::find(dir, inputs)?;
        let (text, header) = read_file(settings)?;
        let (mut texts, mut imports) = (vec![text], header.imports);
        for sibling in cue_files(dir).iter().filter(|file| *file != settings && header.package.is_some()) {
            let (text, sibling) = read_file(sibling)?;
            if sibling.package == header.package && !sibling.is_excluded {
                texts.push(text);
                imports.extend(sibling.imports);
            }
        }
        if let Some(module) = &module {
            module.add_inputs(dir, &imports, inputs);
        }
        let may_have_other_settings =
            texts.iter().any(|text| OTHER_FIELDS.iter().any(|field| header::has_label(text, field)));
        Ok(Self { dir: dir.into(), name: header.package, module, may_have_other_settings, imports })
    }

    pub fn dependencies(&self, seen: &mut Inputs) -> Result<Vec<PathBuf>> {
        let Some(module) = &self.module else { return Ok(Vec::new()) };
        let mut dirs = Vec::new();
        for import in self.imports.iter().filter(|import| without_qualifiers(import) != SCHEMA) {
            let Some(dir) = module.local_dir(import) else { continue };
            seen.extend(step_dir::own_files(&dir));
            if step_dir::is_step(&dir) {
                dirs.push(dir.canonicalize()?);
            } else if !dir.is_dir() && !module.has_deps && module.vendored_dir(import).is_none() {
                bail!("the import {import:?} names {}, which does not exist", shown(&dir));
            }
        }
        Ok(dirs)
    }
}

impl Module {
    fn find(dir: &Path, inputs: &mut Inputs) -> Result<Option<Self>> {
        let Some(root) = dir.ancestors().find(|dir| dir.join("cue.mod").is_dir()) else { return Ok(None) };
        let file = root.join("cue.mod/module.cue");
        inputs.insert(Input::File(file.clone()));
        let text = files::read(&file, files::MAX_SETTINGS_BYTES)?;
        let path = header::module_path(&text).unwrap_or_default();
        Ok(Some(Self { root: root.into(), path, has_deps: header::has_label(&text, "deps") }))
    }

    fn local_dir(&self, import: &str) -> Option<PathBuf> {
        let below = Path::new(without_qualifiers(import)).strip_prefix(&self.path).ok()?;
        (!self.path.is_empty()).then(|| self.root.join(below))
    }

    fn vendored_dir(&self, import: &str) -> Option<PathBuf> {
        let dirs = ["pkg", "gen", "usr"]
            .map(|tree| self.root.join("cue.mod").join(tree).join(without_qualifiers(import)));
        dirs.into_iter().find(|dir| dir.is_dir())
    }

    /// What evaluating `dir` reads: the directories above it, and its imports with theirs.
    fn add_inputs(&self, dir: &Path, imports: &[String], inputs: &mut Inputs) {
        let parents = dir.ancestors().take_while(|parent| parent.starts_with(&self.root));
        inputs.extend(parents.map(|parent| Input::CuePackage(parent.into())));
        let mut imports = imports.to_vec();
        while let Some(import) = imports.pop() {
            let Some(dir) = self.vendored_dir(&import).or_else(|| self.local_dir(&import)) else { continue };
            // A step's own inputs cover what lies behind it.
            if inputs.insert(Input::CuePackage(dir.clone())) && !step_dir::is_step(&dir) {
                imports.extend(
                    cue_files(&dir).iter().flat_map(|file| read_file(file)).flat_map(|(_, h)| h.imports),
                );
            }
        }
    }
}

/// `a/b@v0:c` gives `a/b`.
fn without_qualifiers(import: &str) -> &str {
    import.split([':', '@']).next().unwrap_or(import)
}

fn read_file(path: &Path) -> Result<(String, header::Header)> {
    let text = files::read(path, files::MAX_SOURCE_BYTES)?;
    let header = header::parse(&text).with_context(|| shown(path))?;
    Ok((text, header))
}

/// The files of a directory that `cue export` reads.
fn cue_files(dir: &Path) -> Vec<PathBuf> {
    let is_read = |name: &str| {
        name.ends_with(".cue")
            && !name.starts_with(['.', '_'])
            && !name.ends_with("_test.cue")
            && !name.ends_with("_tool.cue")
    };
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| is_read(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}
