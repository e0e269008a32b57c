//! Keeps a kuberc from changing what a mode means, and leaves its limit on credential plugins in force.
//!
//! Its `defaults` could turn an apply server-side, or make a delete ask and do nothing. `KUBERC=off`
//! prevents that, but from kubectl 1.35 it also lifts `credentialPluginPolicy`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::k8s::json::Json;
use crate::yaml;

/// The first kubectl that has `credentialPluginPolicy`.
pub const MIN_MINOR_VERSION: u32 = 35;

/// The user's kuberc without its defaults and aliases, if it has a policy.
pub fn policy() -> Result<Option<String>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let is_off = variable("KUBECTL_KUBERC").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let path = match variable("KUBERC") {
        Some(path) => PathBuf::from(path),
        None => env::home_dir().unwrap_or_default().join(".kube/kuberc"),
    };
    if is_off || path == Path::new("off") || !path.exists() {
        return Ok(None);
    }
    let read = || only_policy(&fs::read_to_string(&path)?);
    read().with_context(|| {
        format!("cannot read the kuberc {}, which may limit credential plugins", path.display())
    })
}

fn only_policy(text: &str) -> Result<Option<String>> {
    let mut documents = yaml::parse_all(text.trim_start_matches('\u{feff}'))?;
    for fields in documents.iter_mut().filter_map(Value::as_object_mut) {
        fields.retain(|name, _| name != "defaults" && name != "aliases" && name != "overrides");
    }
    let has_policy = documents
        .iter()
        .flat_map(|document| document.entries(""))
        .any(|(name, _)| name.starts_with("credentialPlugin"));
    Ok(has_policy
        .then(|| documents.iter().map(|document| format!("---\n{}", yaml::as_document(document))).collect()))
}
