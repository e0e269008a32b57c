//! The options of requests to the API server, and the version that decides which of them it knows.

use serde_json::{Value, json};

use super::json::Json;
use crate::run_options::Validation;

/// For a create or an update.
#[derive(Default)]
pub struct WriteParams {
    pub manager: &'static str,
    pub validation: Validation,
}

impl WriteParams {
    /// For the plugin's own objects: the inventory, its Lease and the pod of a gateway check.
    pub const OWN: Self = Self { manager: "yconverge", validation: Validation::Ignore };

    pub fn query(&self, is_dry_run: bool) -> [(&'static str, &'static str); 3] {
        let dry_run = if is_dry_run { "All" } else { "" };
        [("fieldManager", self.manager), ("fieldValidation", self.validation.name()), ("dryRun", dry_run)]
    }
}

#[derive(Default)]
pub struct DeleteParams<'a> {
    /// The delete happens only if the object has this uid.
    pub uid: Option<&'a str>,
    /// The delete happens only if the object has this resourceVersion.
    pub resource_version: Option<&'a str>,
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub enum Propagation {
    #[default]
    Background,
    /// The object stays until its dependents are gone.
    Foreground,
    /// Its dependents stay.
    Orphan,
}

impl DeleteParams<'_> {
    /// The server ignores the query of a delete that has a body, so every option goes here.
    pub fn body(&self, is_dry_run: bool) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": {"uid": self.uid, "resourceVersion": self.resource_version},
            "propagationPolicy": self.propagation,
            "dryRun": if is_dry_run { json!(["All"]) } else { json!([]) },
        })
    }
}

#[derive(Clone, Debug)]
pub struct Version {
    pub minor: u32,
    /// Such as `v1.34.3-eks-1`.
    pub text: String,
}

impl Version {
    /// Reads a version that has the shape of the server's `/version`.
    pub fn of(info: &Value) -> Option<Self> {
        let text = info.text("/gitVersion");
        Some(Self { minor: text.split('.').nth(1)?.parse().ok()?, text: text.into() })
    }
}
