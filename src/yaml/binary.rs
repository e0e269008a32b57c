//! Base64 as kubectl reads it, in a `!!binary` value and in the data of a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Decodes base64. Line breaks are allowed anywhere, as in Go.
pub fn decode(encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok()
}

pub fn decode_text(encoded: &str) -> Option<String> {
    String::from_utf8(decode(encoded)?).ok()
}
