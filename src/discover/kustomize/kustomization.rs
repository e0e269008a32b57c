//! The parts of a kustomization file that we need. kustomize judges the rest.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use crate::discover::files;
use crate::model::format::yaml;
use crate::model::step::Transform;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// What a file is to kustomize.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Resource,
    /// A patch, or other YAML that is no object.
    Config,
    /// Other text.
    Env,
    /// Any bytes.
    Data,
}

/// The fields that name files. Lists on the way are entered.
const FILE_FIELDS: &[(&str, Role)] = &[
    ("patches.path", Role::Config),
    ("patchesStrategicMerge", Role::Config),
    ("patchesJson6902.path", Role::Config),
    ("replacements.path", Role::Config),
    ("configurations", Role::Config),
    ("generators", Role::Config),
    ("transformers", Role::Config),
    ("validators", Role::Config),
    ("crds", Role::Data),
    ("openapi.path", Role::Data),
    ("helmCharts.valuesFile", Role::Env),
    ("helmCharts.additionalValuesFiles", Role::Env),
    ("configMapGenerator.env", Role::Env),
    ("configMapGenerator.envs", Role::Env),
    ("configMapGenerator.files", Role::Data),
    ("secretGenerator.env", Role::Env),
    ("secretGenerator.envs", Role::Env),
    ("secretGenerator.files", Role::Data),
];

pub struct Kustomization {
    pub path: PathBuf,
    value: Value,
}

impl Kustomization {
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let Some(path) = NAMES.iter().map(|name| dir.join(name)).find(|path| path.is_file()) else {
            return Ok(None);
        };
        let value = files::parse(&path, &files::read(&path, files::MAX_SOURCE_BYTES)?, yaml::parse_one)?;
        Ok(Some(Self { path, value }))
    }

    pub fn strings(&self, field: &str) -> Vec<&str> {
        strings(&self.value, field)
    }

    pub fn transform(&self) -> Transform {
        let text = |field| self.strings(field).concat();
        let namespace = Some(text("namespace")).filter(|namespace| !namespace.is_empty());
        Transform { prefix: text("namePrefix"), suffix: text("nameSuffix"), namespace }
    }

    /// The paths in every field but `resources`, `bases` and `components`.
    pub fn files(&self) -> Vec<(&str, Role)> {
        let mut files = Vec::new();
        for &(field, role) in FILE_FIELDS {
            for entry in
                self.strings(field).into_iter().filter(|entry| !entry.is_empty() && !is_inline(entry))
            {
                match entry.split_once('=') {
                    Some((_key, path)) if field.ends_with(".files") => files.push((path, role)),
                    _ => files.push((entry, role)),
                }
            }
        }
        files
    }

    /// The patches and plugin configurations that stand in the file itself.
    pub fn inline_yaml(&self) -> Vec<&str> {
        let fields =
            ["patches.patch", "patchesJson6902.patch", "patchesStrategicMerge", "transformers", "generators"];
        fields.iter().flat_map(|field| self.strings(field)).filter(|entry| is_inline(entry)).collect()
    }

    /// The directories of its Helm charts, and whether one comes from a repository.
    pub fn charts(&self) -> (Vec<PathBuf>, bool) {
        let home = self.strings("helmGlobals.chartHome").pop().unwrap_or("charts");
        let dirs = self.strings("helmCharts.name").into_iter().map(|name| Path::new(home).join(name));
        (dirs.collect(), !self.strings("helmCharts.repo").is_empty())
    }
}

/// Several fields take YAML in place of a path.
fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.contains(": ") || entry.starts_with(['{', '['])
}

/// The strings under a dotted field. kustomize ignores the case of keys.
pub fn strings<'a>(value: &'a Value, field: &str) -> Vec<&'a str> {
    let (key, rest) = field.split_once('.').unwrap_or((field, ""));
    match value {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, field)).collect(),
        Value::String(text) if field.is_empty() => vec![text],
        Value::Object(fields) => {
            let found = fields.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
            found.flat_map(|(_, value)| strings(value, rest)).collect()
        }
        _ => Vec::new(),
    }
}

/// For an entry that is not on disk: whether kustomize would fetch it.
pub fn looks_remote(entry: &str) -> bool {
    let host = entry.split(['/', ':']).next().unwrap_or_default();
    entry.contains("://")
        || entry.starts_with("git::")
        || host.eq_ignore_ascii_case("github.com")
        || host.contains('@') && host.len() < entry.len()
}
