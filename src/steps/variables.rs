//! `variables`: the values of the environment that take the place of `${NAME}` in a step's objects.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::k8s::json::{self, Json};
use crate::model::step::{Declared, Step};
use crate::model::text::shown;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}").expect("the pattern is valid"));

#[derive(Default)]
pub struct Variables {
    values: HashMap<String, String>,
    /// A message for each name that has no value.
    pub unset: BTreeSet<String>,
}

impl Variables {
    pub fn of(step: &Step) -> Self {
        let mut variables = Self::default();
        for Declared { item: name, file, .. } in &step.variables {
            let message = |fault| format!("{}: the variable {name} is {fault}", shown(file));
            match std::env::var_os(name).map(|value| value.into_string()) {
                Some(Ok(value)) => _ = variables.values.insert(name.clone(), value),
                Some(Err(_)) => _ = variables.unset.insert(message("not UTF-8 text")),
                None => _ = variables.unset.insert(message("not set")),
            }
        }
        variables
    }

    pub fn are_in(&self, text: &str) -> bool {
        PLACEHOLDER.captures_iter(text).any(|found| self.values.contains_key(&found[1]))
    }

    /// The object with its strings filled in, if that changes it.
    pub fn fill(&self, object: &Value) -> Option<Value> {
        let value = |found: &Captures| self.values.get(&found[1]).map_or(&found[0], |value| value).to_owned();
        let mut filled = (!self.values.is_empty()).then(|| object.clone())?;
        // What a `secretGenerator` was given is in base64 by now.
        if let Some(data) = filled.get_mut("data").filter(|_| object.kind() == "Secret") {
            json::edit_strings(data, &|encoded| {
                let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).unwrap_or_default();
                if let Some(text) = String::from_utf8(bytes).ok().filter(|text| self.are_in(text)) {
                    *encoded = BASE64_STANDARD.encode(&*PLACEHOLDER.replace_all(&text, value));
                }
            });
        }
        json::edit_strings(&mut filled, &|text| *text = PLACEHOLDER.replace_all(text, value).into());
        (filled != *object).then_some(filled)
    }
}
