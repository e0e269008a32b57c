//! The parts of a kustomization file that we need. kustomize judges the rest.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::step::{Chart, Transform};
use crate::k8s::json::Json;
use crate::sys::files;
use crate::yaml;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// What a file is to kustomize.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Resource,
    /// A patch, or other YAML that is no object.
    Config,
    /// Other text.
    Env,
    /// Any bytes.
    Data,
}

/// The fields that name files. Lists on the way are entered.
const FILE_FIELDS: &[(&str, FileKind)] = &[
    ("patches.path", FileKind::Config),
    ("patchesStrategicMerge", FileKind::Config),
    ("patchesJson6902.path", FileKind::Config),
    ("replacements.path", FileKind::Config),
    ("configurations", FileKind::Config),
    ("generators", FileKind::Config),
    ("transformers", FileKind::Config),
    ("validators", FileKind::Config),
    ("crds", FileKind::Data),
    ("openapi.path", FileKind::Data),
    ("helmCharts.valuesFile", FileKind::Env),
    ("helmCharts.additionalValuesFiles", FileKind::Env),
    ("configMapGenerator.env", FileKind::Env),
    ("configMapGenerator.envs", FileKind::Env),
    ("configMapGenerator.files", FileKind::Data),
    ("secretGenerator.env", FileKind::Env),
    ("secretGenerator.envs", FileKind::Env),
    ("secretGenerator.files", FileKind::Data),
];

/// The other fields whose every input is known. A chart, or a field of a later kustomize, is not here.
const KNOWN_FIELDS: &str = "apiVersion kind metadata resources bases components namespace namePrefix \
    nameSuffix labels commonLabels commonAnnotations images replicas vars generatorOptions buildMetadata \
    sortOptions";

/// The plugins of kustomize whose configuration names no file.
const PLUGINS_WITHOUT_FILES: &str = "AnnotationsTransformer HashTransformer ImageTagTransformer \
    LabelTransformer NamespaceTransformer PrefixSuffixTransformer PrefixTransformer \
    ReplicaCountTransformer SuffixTransformer";

pub struct Kustomization {
    pub path: PathBuf,
    value: Value,
}

impl Kustomization {
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let Some(path) = NAMES.iter().map(|name| dir.join(name)).find(|path| path.is_file()) else {
            return Ok(None);
        };
        let value =
            files::parse(&path, &files::read(&path, files::MAX_SOURCE_BYTES)?, yaml::parse_like_kubectl)?;
        Ok(Some(Self { path, value }))
    }

    pub fn strings(&self, field: &str) -> Vec<&str> {
        strings(&self.value, field)
    }

    pub fn transform(&self) -> Transform {
        let text = |field| self.strings(field).concat();
        let configs = self.plugins("transformers", "NamespaceTransformer");
        let of_plugin = |is_default: bool| {
            let config = configs.iter().rfind(|config| (config["unsetOnly"] == true) == is_default);
            config.map(|config| config.namespace().to_owned())
        };
        Transform {
            prefix: text("namePrefix"),
            suffix: text("nameSuffix"),
            namespace: of_plugin(false).or(Some(text("namespace"))).filter(|name| !name.is_empty()),
            default_namespace: of_plugin(true),
        }
    }

    /// The paths in every field but `resources`, `bases` and `components`.
    pub fn files(&self) -> Vec<(&str, FileKind)> {
        let mut files = Vec::new();
        for &(field, kind) in FILE_FIELDS {
            for entry in self.strings(field).into_iter().filter(|entry| !entry.is_empty()) {
                let path = match entry.split_once('=') {
                    Some((_key, path)) if field.ends_with(".files") => path,
                    _ => entry,
                };
                if !is_inline(path) || self.path.with_file_name(path).exists() {
                    files.push((path, kind));
                }
            }
        }
        files
    }

    /// Whether it could make kustomize read something that `files` and the resources leave out.
    pub fn may_read_more(&self) -> bool {
        let file_fields = FILE_FIELDS.iter().filter_map(|(field, _)| field.split('.').next());
        let known: Vec<_> =
            KNOWN_FIELDS.split(' ').chain(file_fields.filter(|field| *field != "helmCharts")).collect();
        let is_harmless = |config: &Value| {
            config.api_version() == "builtin"
                && PLUGINS_WITHOUT_FILES.split(' ').any(|kind| kind == config.kind())
        };
        let names_no_file =
            |entry: &str| self.configs(entry).is_ok_and(|configs| configs.iter().all(is_harmless));
        let strings =
            |fields: [&str; 3]| fields.into_iter().flat_map(|field| self.strings(field)).collect::<Vec<_>>();
        !self.value.entries("").all(|(field, _)| known.contains(&field.as_str()))
            || strings(["resources", "bases", "components"]).into_iter().any(looks_remote)
            || !strings(["generators", "transformers", "validators"]).into_iter().all(names_no_file)
    }

    /// The patches and plugin configurations that stand in the file itself.
    pub fn inline_yaml(&self) -> Vec<&str> {
        let fields =
            ["patches.patch", "patchesJson6902.patch", "patchesStrategicMerge", "transformers", "generators"];
        fields.iter().flat_map(|field| self.strings(field)).filter(|entry| is_inline(entry)).collect()
    }

    /// The entries of its charts. Only the whole tree can tell the transforms of an entry.
    pub fn chart_entries(&self) -> Vec<Chart> {
        let dir = self.path.with_file_name("");
        let entry = |chart: &Value| {
            let text = |field| strings(chart, field).pop().filter(|text| !text.is_empty()).map(String::from);
            let home = text("chartHome").or(self.strings("helmGlobals.chartHome").pop().map(String::from));
            let file = text("valuesFile")
                .map(|file| if looks_remote(&file) { file } else { dir.join(file).display().to_string() });
            let inline_values = field(chart, "valuesInline").clone();
            let inline = inline_values.entries("").next().map(|_| "-".to_owned());
            let values_files = match text("valuesMerge").as_deref() {
                Some("merge") => None,
                Some("replace") => Some(Vec::from_iter(inline.or(file))),
                _ => Some(file.into_iter().chain(inline).collect()),
            };
            Chart {
                name: text("name").unwrap_or_default(),
                home: files::clean(&dir.join(home.unwrap_or("charts".into()))),
                has_repository: text("repo").is_some(),
                release: text("releaseName"),
                namespace: text("namespace"),
                values_files,
                inline_values,
                includes_crds: field(chart, "includeCRDs").as_bool(),
                transforms: Vec::new(),
            }
        };
        let generators = self.plugins("generators", "HelmChartInflationGenerator");
        field(&self.value, "helmCharts").list("").iter().chain(&generators).map(entry).collect()
    }

    fn plugins(&self, field: &str, kind: &str) -> Vec<Value> {
        let configs =
            self.strings(field).into_iter().flat_map(|entry| self.configs(entry).unwrap_or_default());
        configs.filter(|config| config.kind() == kind).collect()
    }

    /// The plugin configurations in an entry of `generators` or `transformers`.
    fn configs(&self, entry: &str) -> Result<Vec<Value>> {
        let file = self.path.with_file_name(entry);
        if file.exists() { files::read_documents(&file) } else { yaml::parse_all(entry) }
    }

    /// The directories of its Helm charts, and whether one comes from a repository.
    pub fn charts(&self) -> (Vec<PathBuf>, bool) {
        let home = self.strings("helmGlobals.chartHome").pop().unwrap_or("charts");
        let dirs = self.strings("helmCharts.name").into_iter().map(|name| Path::new(home).join(name));
        (dirs.collect(), !self.strings("helmCharts.repo").is_empty())
    }
}

/// Whether the entry is YAML. Several fields take YAML in place of a path.
fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.contains(": ") || entry.starts_with(['{', '['])
}

fn field<'a>(value: &'a Value, key: &str) -> &'a Value {
    value
        .entries("")
        .find(|(name, _)| name.eq_ignore_ascii_case(key))
        .map_or(&Value::Null, |(_, found)| found)
}

/// The strings under a dotted field. kustomize ignores the case of keys.
pub fn strings<'a>(value: &'a Value, field: &str) -> Vec<&'a str> {
    let (key, rest) = field.split_once('.').unwrap_or((field, ""));
    match value {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, field)).collect(),
        Value::String(text) if field.is_empty() => vec![text],
        Value::Object(fields) => {
            let found = fields.iter().filter(|(name, _)| name.to_uppercase() == key.to_uppercase());
            found.flat_map(|(_, value)| strings(value, rest)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether kustomize would fetch an entry that is not on disk.
pub fn looks_remote(entry: &str) -> bool {
    let host = entry.split(['/', ':']).next().unwrap_or_default();
    entry.contains("://")
        || entry.starts_with("git::")
        || host.eq_ignore_ascii_case("github.com")
        || host.contains('@') && host.len() < entry.len()
}
