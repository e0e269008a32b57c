//! The options of requests to the API server.

use serde_json::{Value, json};

pub struct PutParams {
    pub manager: &'static str,
    pub dry_run: bool,
}

impl PutParams {
    /// For the inventory and its Lease.
    pub const BOOKKEEPING: Self = Self { manager: "yconverge", dry_run: false };
}

#[derive(Default)]
pub struct DeleteParams<'a> {
    /// The delete happens only if the object has this uid.
    pub uid: Option<&'a str>,
    /// The delete happens only if the object has this resourceVersion.
    pub resource_version: Option<&'a str>,
    /// The object stays until its dependents are gone.
    pub foreground: bool,
    pub dry_run: bool,
}

impl DeleteParams<'_> {
    /// The server ignores the query of a delete that has a body, so every option goes here.
    pub fn body(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": {"uid": self.uid, "resourceVersion": self.resource_version},
            "propagationPolicy": if self.foreground { "Foreground" } else { "Background" },
            "dryRun": if self.dry_run { json!(["All"]) } else { json!([]) },
        })
    }
}
