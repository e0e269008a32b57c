//! The mistakes in a source that the server would accept.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::model::k8s::json::{self, Json};
use crate::model::k8s::kinds;
use crate::model::k8s::object::{ObjectId, SourceObject, mode_label};
use crate::model::mode::MODE_LABEL;

const SOPS_VALUE: &str = "ENC[AES256_GCM,";

pub fn refusal(object: &Value) -> Option<String> {
    if ObjectId::of(object).group_kind() != kinds::SECRET {
        return None;
    }
    let is_ciphertext = |text: &str| {
        text.starts_with(SOPS_VALUE)
            || BASE64_STANDARD.decode(text).is_ok_and(|bytes| bytes.starts_with(SOPS_VALUE.as_bytes()))
    };
    let (key, _) = object
        .entries("/stringData")
        .chain(object.entries("/data"))
        .find(|(_, value)| is_ciphertext(value.text("")))?;
    Some(format!(
        "its key {key} is still encrypted with SOPS; decrypt it with a command under `render` in \
         yconverge.yaml"
    ))
}

pub fn warning(SourceObject { id, value, .. }: &SourceObject) -> Option<String> {
    let is_misplaced =
        json::get(value, &["metadata", "annotations", MODE_LABEL]).is_some() && mode_label(value).is_none();
    is_misplaced.then(|| format!("{id} has {MODE_LABEL} as an annotation, which is ignored; make it a label"))
}
