//! Which directories can be steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::input::{Glob, Input, Inputs, WILDCARDS};
use super::kustomization;
use crate::sys::files;
use crate::text::shown;

pub const SETTINGS_NAMES: [&str; 2] = ["yconverge.yaml", "yconverge.cue"];

/// The files that make a directory part of a plan, whether or not they exist.
pub fn own_files(dir: &Path) -> impl Iterator<Item = Input> {
    kustomization::NAMES.iter().chain(&SETTINGS_NAMES).map(|name| Input::File(dir.join(name)))
}

pub fn is_step(dir: &Path) -> bool {
    own_files(dir).any(|file| file.path().is_file())
}

/// What `kubectl apply -f DIR` reads.
pub fn manifest_globs(dir: &Path) -> Vec<Glob> {
    ["*.yaml", "*.yml", "*.json"].map(|pattern| Glob::new(dir, pattern)).into()
}

pub fn has_manifest_files(dir: &Path, seen: &mut Inputs) -> bool {
    seen.extend(manifest_globs(dir).into_iter().map(Input::Glob));
    manifest_globs(dir).iter().flat_map(files::expand).any(|path| path.is_file())
}

/// A chart's files would otherwise pass for manifests.
pub fn refuse_chart(dir: &Path) -> Result<()> {
    if !is_step(dir) && dir.join("Chart.yaml").is_file() {
        bail!(
            "{} is a Helm chart; name it under `helmCharts` in a kustomization.yaml, and pass that directory with --enable-helm",
            shown(dir)
        );
    }
    Ok(())
}

/// The steps that an entry of `dependsOn` names, in sorted order. A directory of that very name wins.
pub fn resolve_pattern(from: &Path, entry: &str, seen: &mut Inputs) -> Result<Vec<PathBuf>> {
    if !entry.contains(WILDCARDS) || from.join(entry).is_dir() {
        return Ok(vec![resolve(&from.join(entry), seen)?]);
    }
    let glob = Glob::new(from, entry);
    let mut dirs: Vec<_> = files::expand(&glob)
        .iter()
        .filter(|path| path.is_dir())
        .flat_map(|path| resolve(path, seen))
        .collect();
    dirs.retain(|dir| dir != from);
    seen.insert(Input::Glob(glob));
    if dirs.is_empty() {
        bail!("the pattern {entry:?} matches no step");
    }
    Ok(dirs)
}

/// The real path of a directory that has to be a step.
pub fn resolve(path: &Path, seen: &mut Inputs) -> Result<PathBuf> {
    let dir = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    seen.extend(own_files(&dir));
    let metadata = dir.metadata().with_context(|| format!("cannot open the directory {}", shown(&dir)))?;
    if !metadata.is_dir() {
        bail!("{} is not a directory", shown(&dir));
    }
    if !is_step(&dir) && !has_manifest_files(&dir, seen) {
        bail!(
            "{} holds no kustomization.yaml, yconverge.yaml or yconverge.cue, and no manifests",
            shown(&dir)
        );
    }
    Ok(dir)
}
