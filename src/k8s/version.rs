//! The version of kubectl or of an API server.

use serde_json::Value;

use super::json::Json;

#[derive(Clone, Debug)]
pub struct Version {
    pub minor: u32,
    /// Such as `v1.34.3-eks-1`.
    pub text: String,
}

impl Version {
    /// `info` has the shape of the server's `/version`.
    pub fn of(info: &Value) -> Option<Self> {
        let text = info.text("/gitVersion");
        Some(Self { minor: text.split('.').nth(1)?.parse().ok()?, text: text.into() })
    }
}
