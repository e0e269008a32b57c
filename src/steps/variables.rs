//! The `variables` of a step, and the placeholders that they fill in.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Captures;
use serde_json::Value;

use super::step::{Declared, Step};
use crate::k8s::json::{self, Json};
use crate::sys::files;
use crate::text::pattern::pattern;
use crate::text::shown;
use crate::yaml::binary;

pattern!(
    /// What follows the name may have a placeholder of its own, as in `${HOST:=shop.${DOMAIN}}`.
    PLACEHOLDER,
    r"(?<escape>\$?)\$\{(?<name>[A-Za-z0-9_]+)(?<rest>(?:\$\{[^{}\n]*\}|[^}\n])*)\}"
);

#[derive(Default)]
pub struct Variables {
    /// `None` for a name that is not set, and has a default wherever the step's files use it.
    values: HashMap<String, Option<String>>,
    /// A message for each name that has no usable value.
    pub faults: BTreeSet<String>,
}

impl Variables {
    pub fn of(step: &Step) -> Self {
        let mut variables = Self::default();
        for Declared { item: name, file, .. } in &step.variables {
            let value = match std::env::var_os(name).map(|value| value.into_string()) {
                Some(Ok(value)) if value.ends_with('\r') => {
                    Err("ends in a carriage return; save the file that sets it with LF line ends")
                }
                Some(Ok(value)) => Ok(Some(value)),
                Some(Err(_)) => Err("is not UTF-8 text"),
                None if has_only_defaults(step, name) => Ok(None),
                None => Err("is not set"),
            };
            match value {
                Ok(value) => _ = variables.values.insert(name.clone(), value),
                Err(fault) => {
                    _ = variables.faults.insert(format!("{}: the variable {name} {fault}", shown(file)))
                }
            }
        }
        variables
    }

    pub fn has_empty(&self) -> bool {
        self.values.values().flatten().any(String::is_empty)
    }

    pub fn are_in(&self, text: &str) -> bool {
        let is_listed =
            |found: Captures| self.values.contains_key(&found["name"]) || self.are_in(&found["rest"]);
        PLACEHOLDER.captures_iter(text).any(is_listed)
    }

    pub fn fill_text(&self, text: &str) -> Result<String> {
        let (mut filled, mut end) = (String::new(), 0);
        for found in PLACEHOLDER.captures_iter(text) {
            filled += &text[end..found.get_match().start()];
            filled += &self.replacement(&found)?;
            end = found.get_match().end();
        }
        Ok(filled + &text[end..])
    }

    /// As in Flux, a default also stands in for an empty value.
    fn replacement(&self, found: &Captures) -> Result<String> {
        let (whole, [escape, name, rest]) = found.extract();
        Ok(match (self.values.get(name), default_in(rest)) {
            (None, _) => format!("{escape}${{{name}{}}}", self.fill_text(rest)?),
            _ if !escape.is_empty() => whole[1..].into(),
            (Some(Some(value)), Some(_)) if !value.is_empty() => value.clone(),
            (_, Some(default)) => self.fill_text(default)?,
            _ if !rest.is_empty() => {
                bail!(
                    "{whole} is not supported; write ${{{name}}} or ${{{name}:=default}}, or ${whole} to keep it"
                )
            }
            (Some(Some(value)), None) => value.clone(),
            (Some(None), None) => bail!("the variable {name} is not set"),
        })
    }

    /// The object with its strings filled in, if that changes it.
    pub fn fill(&self, object: &Value) -> Result<Option<Value>> {
        if self.values.is_empty() {
            return Ok(None);
        }
        let mut filled = object.clone();
        // What a `secretGenerator` was given is in base64 by now.
        if let Some(data) = filled.get_mut("data").filter(|_| object.kind() == "Secret") {
            for encoded in json::strings_mut(data) {
                if let Some(text) = binary::decode_text(encoded).filter(|text| self.are_in(text)) {
                    *encoded = BASE64_STANDARD.encode(self.fill_text(&text)?);
                }
            }
        }
        for text in json::strings_mut(&mut filled) {
            *text = self.fill_text(text)?;
        }
        ensure!(
            object.namespace().is_empty() || !filled.namespace().is_empty(),
            "{} leaves its namespace empty; give the variable a value",
            object.namespace()
        );
        Ok((filled != *object).then_some(filled))
    }
}

/// The name in a text that is nothing but a placeholder, unless the step has asked for that with `$${NAME}`.
pub fn bare_placeholder<'a>(step: &Step, text: &'a str) -> Option<&'a str> {
    let (whole, [escape, name, rest]) = PLACEHOLDER.captures(text.trim())?.extract();
    let is_bare =
        whole == text.trim() && escape.is_empty() && (rest.is_empty() || default_in(rest).is_some());
    let is_escaped = || {
        step.variables.iter().any(|it| it.item == name)
            && texts(step).any(|text| text.contains(&format!("${whole}")))
    };
    (is_bare && !is_escaped()).then_some(name)
}

fn texts(step: &Step) -> impl Iterator<Item = String> {
    step.inputs.iter().flat_map(files::paths_of).flat_map(|path| files::read(&path, files::MAX_SOURCE_BYTES))
}

fn default_in(rest: &str) -> Option<&str> {
    [":=", ":-", "="].iter().find_map(|operator| rest.strip_prefix(operator))
}

/// This reads the files themselves, since an unset variable has to stop the plan before a late render.
fn has_only_defaults(step: &Step, name: &str) -> bool {
    let texts: Vec<_> = texts(step).collect();
    let uses =
        texts.iter().flat_map(|text| PLACEHOLDER.captures_iter(text)).filter(|found| found["name"] == *name);
    let mut uses = uses.filter(|found| found["escape"].is_empty()).peekable();
    uses.peek().is_some() && uses.all(|found| default_in(&found["rest"]).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_of_a_listed_name_means_what_it_does_in_flux() {
        let values = [("SET", Some("v")), ("EMPTY", Some("")), ("UNSET", None)];
        let values = values.map(|(name, value)| (name.to_owned(), value.map(String::from))).into();
        let variables = Variables { values, ..Variables::default() };
        for (text, expected) in [
            ("${SET}-${EMPTY}-$SET", "v--$SET"),
            ("${SET:=d} ${EMPTY:=d} ${UNSET:-d} ${UNSET=}", "v d d "),
            ("${UNSET:=shop.${SET}}", "shop.v"),
            ("$${SET} $${SET:=d}", "${SET} ${SET:=d}"),
            ("$${OTHER} ${OTHER:=d} ${OTHER:-${SET}}", "$${OTHER} ${OTHER:=d} ${OTHER:-v}"),
        ] {
            assert_eq!(variables.fill_text(text).unwrap(), expected);
        }
        for (text, expected) in
            [("${UNSET}", "UNSET is not set"), ("${SET:0:3}", "or $${SET:0:3} to keep it")]
        {
            assert!(variables.fill_text(text).unwrap_err().to_string().ends_with(expected), "{text}");
        }
    }
}
