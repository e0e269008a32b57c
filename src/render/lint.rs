//! The mistakes in a source that the server would accept.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::json::{self, Json};
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, SourceObject, mode_label};
use crate::model::mode::MODE_LABEL;

const SOPS_VALUE: &str = "ENC[AES256_GCM,data:";

/// Other kinds may carry ciphertext on purpose, for an operator to decrypt.
pub fn refusal(object: &Value) -> Option<String> {
    let has_ciphertext = |text: &str| {
        let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).unwrap_or_default();
        text.contains(SOPS_VALUE) || String::from_utf8_lossy(&decoded).contains(SOPS_VALUE)
    };
    let mut values = object.entries("/stringData").chain(object.entries("/data"));
    let what = if object.kind().starts_with(SOPS_VALUE) {
        "it".into()
    } else if ObjectId::of(object).group_kind() == kinds::SECRET {
        format!("its key {}", values.find(|(_, value)| has_ciphertext(value.text("")))?.0)
    } else {
        return None;
    };
    Some(format!(
        "{what} is still encrypted with SOPS; decrypt it with a command under `render` in yconverge.yaml"
    ))
}

pub fn warning(SourceObject { id, value, .. }: &SourceObject) -> Option<String> {
    let is_misplaced =
        json::get(value, &["metadata", "annotations", MODE_LABEL]).is_some() && mode_label(value).is_none();
    is_misplaced.then(|| format!("{id} has {MODE_LABEL} as an annotation, which is ignored; make it a label"))
}
