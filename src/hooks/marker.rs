//! The ConfigMap that exists while a hook is pending, so that the hook stays due however a run ends.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::k8s::json::Json;
use crate::k8s::object::ObjectId;

pub const LABEL: &str = "yconverge/pending-hook";

#[derive(Clone, Debug)]
pub struct Marker {
    pub id: ObjectId,
    /// Such as `job.batch/migrate in shop (pre)`.
    pub hook: String,
    pub release: String,
    /// The hook belongs to the first install of its release.
    pub is_install: bool,
}

impl Marker {
    pub fn new(namespace: &str, hook: String, release: &str, is_install: bool) -> Self {
        let name = format!("yconverge-hook-{:.16}", hex::encode(Sha256::digest(&hook)));
        Self {
            id: ObjectId::new("", "ConfigMap", namespace, &name),
            hook,
            release: release.into(),
            is_install,
        }
    }

    pub fn from_config_map(config_map: &Value) -> Self {
        Self {
            id: ObjectId::of(config_map),
            hook: config_map.text("/data/hook").into(),
            release: config_map.text("/data/release").into(),
            is_install: config_map.text("/data/install") == "true",
        }
    }

    pub fn to_config_map(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": self.id.namespace, "name": self.id.name, "labels": {LABEL: "true"}},
            "data": {"hook": self.hook, "release": self.release, "install": self.is_install.to_string()},
        })
    }
}
