//! Checks and actions, parsed and ready to run.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// For an action that sets none, and for a `render` command.
pub const ACTION_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Check {
    pub kind: CheckKind,
    pub description: Option<String>,
    pub timeout: Duration,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug)]
pub enum CheckKind {
    Wait { target: ResourceRef, wait_for: WaitFor },
    Rollout { target: ResourceRef },
    Exec { command: String },
    Gateway(Gateway),
}

#[derive(Clone, Debug)]
pub struct Gateway {
    pub url: url::Url,
    pub codes: Vec<u16>,
    pub location: Option<regex::Regex>,
    pub address: Option<String>,
    pub class: Option<String>,
    pub skips_tls_verify: bool,
}

impl Check {
    pub fn kind(&self) -> &'static str {
        match self.kind {
            CheckKind::Wait { .. } => "wait",
            CheckKind::Rollout { .. } => "rollout",
            CheckKind::Exec { .. } => "exec",
            CheckKind::Gateway(_) => "gateway",
        }
    }

    /// The author's description, or else what the check does.
    pub fn title(&self) -> String {
        self.description.clone().unwrap_or_else(|| match &self.kind {
            CheckKind::Wait { target, wait_for } => format!("{target} {wait_for}"),
            CheckKind::Rollout { target } => target.to_string(),
            CheckKind::Exec { command } => first_line(command),
            CheckKind::Gateway(gateway) => gateway.url.to_string(),
        })
    }

    pub fn target(&self) -> Option<&ResourceRef> {
        match &self.kind {
            CheckKind::Wait { target, .. } | CheckKind::Rollout { target } => Some(target),
            _ => None,
        }
    }
}

pub fn first_line(text: &str) -> String {
    text.trim().lines().next().unwrap_or_default().into()
}

/// A check's `resource`: `TYPE/NAME`, or `TYPE,TYPE…` for every object of those.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceRef {
    pub kind: String,
    pub name: Option<String>,
}

impl FromStr for ResourceRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(k, n)| (k, Some(n)));
        let is_type = |typed: &str| {
            typed.starts_with(|c: char| c.is_ascii_alphabetic())
                && typed.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        };
        let is_kind = if name.is_some() { is_type(kind) } else { kind.split(',').all(is_type) };
        let is_name = |name: &str| !name.is_empty() && !name.contains([' ', '\n', '\t', '/', ',']);
        if !is_kind || !name.is_none_or(is_name) {
            return Err(format!("{text:?} is not TYPE/NAME, such as \"deployment/web\""));
        }
        Ok(Self { kind: kind.into(), name: name.map(Into::into) })
    }
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{}/{name}", self.kind),
            None => f.write_str(&self.kind),
        }
    }
}

/// A wait's `for`, as `kubectl wait --for` takes it.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitFor {
    Condition {
        name: String,
        status: String,
    },
    /// The text after `jsonpath=`. kubectl evaluates it.
    JsonPath(String),
    Created,
    Deleted,
}

impl FromStr for WaitFor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (form, rest) = text.split_once('=').unwrap_or((text, ""));
        match (form.to_lowercase().as_str(), rest.is_empty()) {
            ("create", true) => Ok(WaitFor::Created),
            ("delete", true) => Ok(WaitFor::Deleted),
            ("jsonpath", false) => Ok(WaitFor::JsonPath(rest.into())),
            ("condition", false) => {
                let (name, status) = rest.split_once('=').unwrap_or((rest, "True"));
                Ok(WaitFor::Condition { name: name.into(), status: status.into() })
            }
            _ => Err(format!(
                "{text:?} is an unrecognized condition; write condition=NAME[=VALUE], \
                 jsonpath={{PATH}}[=VALUE], create or delete"
            )),
        }
    }
}

impl fmt::Display for WaitFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WaitFor::Condition { name, status } if status == "True" => write!(f, "condition={name}"),
            WaitFor::Condition { name, status } => write!(f, "condition={name}={status}"),
            WaitFor::JsonPath(expression) => write!(f, "jsonpath={expression}"),
            WaitFor::Created => f.write_str("create"),
            WaitFor::Deleted => f.write_str("delete"),
        }
    }
}

/// An entry of `before`.
#[derive(Clone, Debug)]
pub struct Action {
    pub description: String,
    pub command: String,
    pub unless: Option<String>,
    pub preview: Option<String>,
    pub timeout: Duration,
}
