//! What a YAML scalar means, to kubectl and in version 1.2.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// YAML 1.1 as kubectl reads it, where `on` is true and `<<` overrides the keys before it.
    Kubectl,
    /// YAML 1.2 with `<<`, for settings and all else.
    Core,
}

impl Dialect {
    pub fn value(self, text: String, is_plain: bool, tag: Option<&str>) -> Result<Value> {
        match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            None if is_plain => self.plain(text),
            Some(Some("binary")) if self == Self::Kubectl => {
                let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
                let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
                Ok(text.context("a !!binary value must be the base64 of UTF-8 text")?.into())
            }
            Some(Some(name @ ("null" | "bool" | "int" | "float"))) => match (name, self.plain(text)?) {
                ("null", value @ Value::Null)
                | ("bool", value @ Value::Bool(_))
                | ("float", value @ Value::Number(_)) => Ok(value),
                ("int", Value::Number(number)) if !number.is_f64() => Ok(number.into()),
                _ => bail!("the value is no !!{name}"),
            },
            _ => Ok(text.into()),
        }
    }

    fn plain(self, text: String) -> Result<Value> {
        Ok(match text.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Value::Null,
            "true" | "True" | "TRUE" => true.into(),
            "false" | "False" | "FALSE" => false.into(),
            word if self == Self::Core => {
                word.parse::<serde_yaml::Number>().map_or(text.into(), |number| json!(number))
            }
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
            word if word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
                let is_finite =
                    word.parse::<serde_yaml::Number>().ok().is_none_or(|number| number.is_finite());
                ensure!(is_finite, "JSON has no number {word}; put it in quotes");
                number(&word.replace('_', "")).unwrap_or_else(|| text.into())
            }
            _ => text.into(),
        })
    }

    /// The name of the field that a key stands for.
    pub fn key(self, key: Value) -> Result<String> {
        Ok(match key {
            Value::String(name) => name,
            // A patch may yet replace a placeholder in a kustomization's resource, so the walk goes on.
            Value::Null | Value::Array(_) | Value::Object(_) if self == Self::Core => "?".into(),
            Value::Null => bail!("invalid map key: it is null; put it in quotes"),
            Value::Array(_) | Value::Object(_) => {
                bail!("invalid map key: is a `{{{{ placeholder }}}}` not filled in?")
            }
            scalar => scalar.to_string(),
        })
    }
}

/// A number that is too large for 64 bits, and is no decimal one, stays a string.
fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let whole = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    let whole = whole.map(|whole| i128::from(whole) * if text.starts_with('-') { -1 } else { 1 });
    whole.and_then(serde_json::Number::from_i128).map(Value::from).or_else(|| {
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // kubectl goes through JSON, in which a float with no fraction is an integer.
        Some(float.to_string().parse::<i64>().map_or(float.into(), Value::from))
    })
}
