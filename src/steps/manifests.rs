//! Plain manifests: finding the files, and reading their objects.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::input::{Glob, ManifestSource, WILDCARDS};
use super::kustomization;
use super::step_dir::SETTINGS_NAMES;
use crate::k8s::json::{self, Json};
use crate::secrets::Secrets;
use crate::sys::files::{self, MissingInput};
use crate::text::pattern::pattern;
use crate::text::shown;
use crate::yaml::manifest;

/// The text of one file, or of a command's output.
pub struct Manifest {
    pub name: String,
    pub text: String,
    /// The error to report if it has no objects. `None` means that it may be empty.
    pub if_empty: Option<&'static str>,
}

pub const COMMAND_MAY_HAVE_FAILED: &str = "has no objects, so the command that made it may have failed";

fn is_ours(path: &Path) -> bool {
    SETTINGS_NAMES.iter().chain(&kustomization::NAMES).any(|name| path.ends_with(name))
}

/// Whether a file is meant for a cluster. It goes by the words, so that a manifest with a mistake counts too.
pub fn is_manifest(path: &Path) -> bool {
    pattern!(
        TYPE_FIELDS,
        r#"(?s)\bapiVersion["']?\s*:.*\bkind["']?\s*:|\bkind["']?\s*:.*\bapiVersion["']?\s*:"#
    );
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it))
        && !is_ours(path)
        && Manifest::read(path).is_ok_and(|file| TYPE_FIELDS.is_match(&file.text))
}

/// The files that `globs` match, in sorted order. A directory that cannot be read stays, to be an error.
pub fn matching(globs: &[Glob]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = globs
        .iter()
        .flat_map(files::expand)
        .filter(|path| path.read_dir().is_err() && !is_ours(path))
        .collect();
    paths.sort();
    paths.dedup();
    paths
}

pub fn read_all(sources: &[ManifestSource]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for source in sources {
        match source {
            ManifestSource::Stdin(bytes) => manifests.push(Manifest {
                if_empty: Some(COMMAND_MAY_HAVE_FAILED),
                ..Manifest::decode("stdin", bytes)?
            }),
            ManifestSource::File(path) => manifests.push(Manifest::read(path)?),
            ManifestSource::Globs(globs, declared_in) => {
                let paths = matching(globs);
                // A pattern with a typo must not pass for objects that have left the source.
                if let Some(file) = declared_in
                    && let Some(unmatched) = globs.iter().find(|glob| files::expand(glob).is_empty())
                    && (paths.is_empty() || !unmatched.dir.is_dir() || !unmatched.pattern.contains(WILDCARDS))
                {
                    return Err(
                        MissingInput::new(file, &shown(&unmatched.dir.join(&unmatched.pattern))).into()
                    );
                }
                for path in paths {
                    manifests.push(Manifest::read(&path)?);
                }
            }
        }
    }
    Ok(manifests)
}

impl Manifest {
    fn read(path: &Path) -> Result<Self> {
        if files::is_broken_link(path) {
            return Ok(Self { name: shown(path), text: String::new(), if_empty: Some("is a broken link") });
        }
        let manifest = Self::decode(&shown(path), &files::read_bytes(path, files::MAX_SOURCE_BYTES)?)?;
        // What is no regular file is a pipe, as with `-f <(command)`.
        Ok(Self { if_empty: (!path.is_file()).then_some(COMMAND_MAY_HAVE_FAILED), ..manifest })
    }

    /// Reads UTF-8, or UTF-16 with its byte-order mark, as kubectl does.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            bail!("{name} is not UTF-8 text");
        }
        // Files that were joined with `cat` have a mark at the start of each.
        let mut text = text.replace("\n\u{feff}", "\n");
        // kubectl ends the last line, which counts where that line is in a `|` block.
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Self { name: name.into(), text, if_empty: None })
    }

    /// Learns the Secrets, also from beside a broken document, as the error about that one may quote a Secret.
    pub fn learn_secrets(&self, secrets: &Secrets) {
        for (_, document) in manifest::documents(&self.text).into_iter().flatten() {
            items(document).unwrap_or_default().iter().for_each(|object| secrets.learn(object));
        }
    }

    /// Each object with its `FILE:LINE`. Lists are taken apart.
    pub fn objects(&self) -> Result<Vec<(String, Value)>> {
        let mut objects = Vec::new();
        let parse = |text: &str| manifest::documents(text).into_iter().collect::<Result<Vec<_>>>();
        for (line, document) in files::parse(Path::new(&self.name), &self.text, parse)? {
            let origin = format!("{}:{line}", self.name);
            for object in items(document).with_context(|| origin.clone())? {
                objects.push((origin.clone(), object));
            }
        }
        Ok(objects)
    }
}

fn items(mut document: Value) -> Result<Vec<Value>> {
    if !document.is_object() || document.kind().is_empty() {
        bail!("this is not a Kubernetes manifest, as it has no kind");
    }
    let item_kind = document.kind().strip_suffix("List").map(String::from);
    let (Some(item_kind), Some(_)) = (item_kind, document.get("items")) else { return Ok(vec![document]) };
    let mut objects = Vec::new();
    for mut item in document["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
        // The items of a list that the API server gave have no kind of their own.
        if item.kind().is_empty() && item.api_version().is_empty() {
            json::set(&mut item, &["kind"], item_kind.as_str().into());
            json::set(&mut item, &["apiVersion"], document.api_version().into());
        }
        objects.extend(items(item)?);
    }
    Ok(objects)
}
