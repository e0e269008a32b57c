//! The stored list of what a step has applied. docs/architecture.md describes the format.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::io::{Read, Write};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;

const VERSION: u64 = 1;
pub const LABEL: &str = "yconverge/inventory";
/// A ConfigMap holds 1 MiB. A list that comes near that is compressed.
const MAX_PLAIN_BYTES: usize = 512 << 10;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InventoryName {
    pub namespace: String,
    pub name: String,
}

impl InventoryName {
    pub fn id(&self) -> ObjectId {
        ObjectId::new("", "ConfigMap", &self.namespace, &self.name)
    }
}

pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

impl FromStr for InventoryName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
        // The Lease's name adds a prefix, and must fit in 253 characters too.
        if !is_dns_label(namespace) || !name.split('.').all(is_dns_label) || name.len() > 240 {
            return Err(format!("{text:?} is not [NAMESPACE/]NAME in lower case, digits and '-'"));
        }
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for InventoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// How to tell that the object under a name is the one that we applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InventoryEntry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// A digest of the source, from just before a write until its outcome is recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<String>,
    /// The uid of someone else's object that had the name before the write. It stays beside the
    /// same uid if a server-side apply has added to that object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foreign: Option<String>,
    /// In an inventory that has no `HookRecord` yet: a digest of the source with which a hook last passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl InventoryEntry {
    pub fn with_uid(uid: &str) -> Self {
        Self { uid: Some(uid.into()), ..Self::default() }
    }

    pub fn was_created_by_others(&self) -> bool {
        self.foreign.is_some() && self.foreign == self.uid
    }
}

pub type Inventory = BTreeMap<ObjectId, InventoryEntry>;

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    id: ObjectId,
    #[serde(flatten)]
    entry: InventoryEntry,
}

/// What decides whether a step's hooks run, and whether its charts are installed. The default is not stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookRecord {
    /// A digest of the hooks as they last passed.
    pub digest: String,
    /// The run whose hooks have yet to pass.
    pub unfinished: Option<Unfinished>,
    pub releases: BTreeMap<String, ReleaseState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unfinished {
    Apply,
    /// The hooks before the delete have passed.
    Delete,
    /// So have those after it.
    Cleanup,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReleaseState {
    Installing,
    Installed,
}

pub fn hook_record(config_map: &Value) -> Result<HookRecord> {
    let text = config_map.at("/data/hooks").as_str().unwrap_or("{}");
    serde_json::from_str(text)
        .context("its key `hooks` is damaged; remove that key, and the next run starts the hooks")
}

/// How many runs an inventory remembers.
pub const MAX_HISTORY: usize = 10;

/// A run that changed the step or failed in it. It has no error's text, which could quote a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When the run ended, by the API server's clock.
    pub time: String,
    /// The local user and host, as `USER@HOST`.
    pub user: String,
    /// The commit of the git checkout that has the step.
    pub commit: Option<String>,
    /// That checkout had a changed or untracked file.
    pub dirty: bool,
    /// Each `--image`, as `NAME=REF`.
    pub images: Vec<String>,
    /// `succeeded`, `failed`, `interrupted` or `deleted`.
    pub outcome: String,
}

/// The newest run comes first. A damaged line is passed over, as no run depends on it.
pub fn history(config_map: &Value) -> Vec<HistoryEntry> {
    config_map.text("/data/history").lines().flat_map(serde_json::from_str).collect()
}

pub fn to_config_map(
    name: &InventoryName,
    inventory: &Inventory,
    dependencies: &BTreeSet<InventoryName>,
    history: &[HistoryEntry],
    hooks: &HookRecord,
) -> Result<Value> {
    let mut lines = String::new();
    for (id, entry) in inventory {
        lines += &serde_json::to_string(&Line { id: id.clone(), entry: entry.clone() })?;
        lines += "\n";
    }
    let mut config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": name.namespace, "name": name.name, "labels": {LABEL: "true"}},
        "data": {"version": VERSION.to_string()},
    });
    if !dependencies.is_empty() {
        config_map["data"]["dependencies"] =
            dependencies.iter().map(|name| format!("{name}\n")).collect::<String>().into();
    }
    if !history.is_empty() {
        config_map["data"]["history"] =
            history.iter().map(|run| format!("{}\n", json!(run))).collect::<String>().into();
    }
    if *hooks != HookRecord::default() {
        config_map["data"]["hooks"] = json!(hooks).to_string().into();
    }
    if lines.len() <= MAX_PLAIN_BYTES {
        config_map["data"]["objects"] = lines.into();
    } else {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(lines.as_bytes())?;
        config_map["binaryData"] = json!({"objects.gz": BASE64_STANDARD.encode(packer.finish()?)});
    }
    Ok(config_map)
}

pub fn from_config_map(config_map: &Value) -> Result<Inventory> {
    const FOREIGN: &str = "a ConfigMap of that name exists and is not an inventory; use another name";
    if config_map.at("/metadata/labels").get(LABEL).is_none() {
        bail!(FOREIGN);
    }
    let version: u64 = config_map.text("/data/version").parse().context("it has no format version")?;
    if version > VERSION {
        bail!(
            "its format version {version} is newer than version {VERSION}, which this release \
             reads; upgrade kubectl-yconverge"
        );
    }
    entries(config_map)
}

/// The entries of an inventory of any version, as each later format keeps these fields.
pub fn entries(config_map: &Value) -> Result<Inventory> {
    let lines = match config_map.at("/data/objects").as_str() {
        Some(lines) => lines.to_owned(),
        None => unpack(config_map.text("/binaryData/objects.gz")).context("its list is damaged")?,
    };
    let entries = serde_json::Deserializer::from_str(&lines).into_iter::<Line>();
    let pairs = entries.map(|entry| entry.map(|entry| (entry.id, entry.entry)));
    pairs.collect::<Result<_, _>>().context("its list is damaged")
}

/// The inventories that the step's direct dependencies have had.
pub fn dependencies(config_map: &Value) -> BTreeSet<InventoryName> {
    config_map.text("/data/dependencies").split_whitespace().flat_map(str::parse).collect()
}

/// What the inventories of other plans list, whatever their format version.
#[derive(Default)]
pub struct OtherInventories {
    names: Vec<InventoryName>,
    dependencies: BTreeSet<InventoryName>,
    entries: BTreeMap<ObjectId, Vec<(InventoryEntry, InventoryName)>>,
    /// Those whose list cannot be read, each with what is left of its text.
    damaged: Vec<(InventoryName, String)>,
}

impl OtherInventories {
    pub fn among<'a>(config_maps: impl Iterator<Item = &'a Value>, own: &[&InventoryName]) -> Self {
        let (mut others, own) = (Self::default(), HashSet::<&InventoryName>::from_iter(own.iter().copied()));
        for config_map in config_maps {
            let name =
                InventoryName { namespace: config_map.namespace().into(), name: config_map.name().into() };
            if !own.contains(&name) {
                let listed = entries(config_map).inspect_err(|_| {
                    others.damaged.push((name.clone(), config_map.text("/data/objects").into()))
                });
                for (id, entry) in listed.unwrap_or_default() {
                    others.entries.entry(id).or_default().push((entry, name.clone()));
                }
                others.names.push(name);
                others.dependencies.extend(dependencies(config_map));
            }
        }
        others
    }

    /// The objects that they list, and then their own ConfigMaps.
    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.entries.keys().cloned().chain(self.names.iter().map(InventoryName::id))
    }

    pub fn depend_on(&self, name: &InventoryName) -> bool {
        self.dependencies.contains(name)
    }

    /// The inventory that lists this live object, or whose run is about to write it.
    pub fn listing(&self, id: &ObjectId, uid: &str) -> ApiResult<Option<&InventoryName>> {
        let mut entries = self.entries.get(id).into_iter().flatten();
        let listed = entries.find(|(entry, _)| entry.intent.is_some() || entry.uid.as_deref() == Some(uid));
        // One team's damaged list must not stop the whole cluster, so a namespace with no tie to it is not in doubt.
        let may_list = |(name, text): &&(InventoryName, String)| {
            [id.namespace.as_str(), "default"].contains(&name.namespace.as_str())
                || text.contains(&id.namespace)
        };
        match (listed, self.damaged.iter().find(may_list)) {
            (None, Some((name, _))) => Err(ApiError::other(format!(
                "the inventory {name} may list it, and is damaged; repair or delete that ConfigMap"
            ))),
            _ => Ok(listed.map(|(_, name)| name)),
        }
    }
}

/// Gives `theirs`, with the changes that lead from `base` to `ours`.
pub fn merge(base: &Inventory, ours: &Inventory, mut theirs: Inventory) -> Inventory {
    theirs.retain(|id, entry| ours.contains_key(id) || base.get(id) != Some(entry));
    for (id, entry) in ours.iter().filter(|(id, entry)| base.get(id) != Some(entry)) {
        theirs.insert(id.clone(), entry.clone());
    }
    theirs
}

/// Reads the base64 of gzipped text.
pub fn unpack(encoded: &str) -> Result<String> {
    let packed = BASE64_STANDARD.decode(encoded)?;
    let mut lines = String::new();
    GzDecoder::new(packed.as_slice()).take(MAX_UNPACKED_BYTES).read_to_string(&mut lines)?;
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn fixture(text: &str) -> Value {
        crate::yaml::parse_one(text).unwrap()
    }

    #[test]
    fn version_1_opens_in_both_encodings() {
        let plain = from_config_map(&fixture(include_str!("../../testdata/inventory/v1.yaml")));
        let packed = from_config_map(&fixture(include_str!("../../testdata/inventory/v1-gzip.yaml")));
        let plain = plain.unwrap();
        assert_eq!(plain, packed.unwrap());
        assert_eq!(plain.len(), 3);
        let web = &plain[&ObjectId::new("apps", "Deployment", "shop", "web")];
        assert_eq!(web.uid.as_deref(), Some("7292f18c-7f4e-4a2e-aa2f-f65ed12229e3"));
        assert!(plain[&ObjectId::new("batch", "Job", "shop", "migrate")].intent.is_some());
    }

    #[test]
    fn a_newer_or_foreign_config_map_is_refused() {
        let mut stored = fixture(include_str!("../../testdata/inventory/v1.yaml"));
        stored["data"]["version"] = "2".into();
        assert!(from_config_map(&stored).unwrap_err().to_string().contains("upgrade"));
        stored["metadata"]["labels"] = json!({});
        assert!(from_config_map(&stored).unwrap_err().to_string().contains("not an inventory"));
    }

    #[test]
    fn five_thousand_objects_with_long_random_names_fit() {
        let noise = |seed: String| hex::encode(Sha256::digest(seed));
        let entry = |n| {
            let name: String = (0..3).map(|part| noise(format!("{n}.{part}"))).collect();
            let entry = InventoryEntry::with_uid(&noise(format!("{n}"))[..36]);
            (ObjectId::new("apps", "Deployment", "shop", &name), entry)
        };
        let inventory: Inventory = (0..5000).map(entry).collect();
        let stored = to_config_map(
            &"shop".parse().unwrap(),
            &inventory,
            &BTreeSet::new(),
            &[],
            &HookRecord::default(),
        )
        .unwrap();
        assert!(stored.text("/binaryData/objects.gz").len() / 4 * 3 < 1 << 20);
        assert_eq!(from_config_map(&stored).unwrap(), inventory);
    }
}
