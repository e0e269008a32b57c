//! From settings as written to checks and actions that are ready to run.

use std::fmt::Display;
use std::time::Duration;

use glob::Pattern;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::spec::{ActionSpec, CheckSpec, Spec, Text};
use crate::check::definition::{ACTION_TIMEOUT, Action, Check, CheckKind, Gateway, ResourceRef, first_line};
use crate::inventory::format::{InventoryName, is_dns_label};
use crate::text::duration;

const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    pub checks: Vec<Check>,
    pub actions: Vec<Action>,
    pub inventory: Option<InventoryName>,
    pub contexts: Option<Vec<Pattern>>,
    pub manifests: Option<Vec<Pattern>>,
    pub variables: Vec<String>,
    pub render: Option<String>,
    pub inputs: Vec<Pattern>,
    pub enable_helm: bool,
    pub restart_on_config_change: Option<bool>,
    pub wait: Option<bool>,
    pub timeout: Option<Duration>,
}

/// An error in a settings file, with the keys and indices that lead to the value.
#[derive(Debug)]
pub struct SettingsError {
    pub path: Vec<String>,
    pub message: String,
}

type Result<T, E = SettingsError> = std::result::Result<T, E>;

impl SettingsError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: Vec::new(), message: message.into() }
    }

    pub fn under(mut self, key: impl ToString) -> Self {
        self.path.insert(0, key.to_string());
        self
    }
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    // serde would also fill a struct from a list, by position.
    if !value.is_object() {
        return Err(SettingsError::new(format!("expected a map of fields, found {value}")));
    }
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = error
            .path()
            .iter()
            .find_map(|segment| if let Segment::Map { key } = segment { Some(key) } else { None });
        let message = error.inner().to_string();
        match field {
            Some(field) if message.starts_with("unknown field") => SettingsError::new(message).under(field),
            Some(field) => SettingsError::new(format!("{field}: {message}")).under(field),
            None => SettingsError::new(message),
        }
    })
}

/// serde loses the path to a bad field inside a map that has its own tag, so the kind is moved out of it.
fn check_spec(value: &Value) -> Result<CheckSpec> {
    let mut fields: serde_json::Map<_, _> = typed(value)?;
    let kind = fields.remove("kind").ok_or(SettingsError::new("missing field `kind`"))?;
    typed(&serde_json::json!({kind.as_str().unwrap_or_default(): fields})).map_err(|error| {
        match error.message.strip_prefix("unknown variant") {
            Some(rest) => SettingsError::new(format!("unknown check kind{rest}")).under("kind"),
            None => error,
        }
    })
}

fn required<T, E: Display>(field: &str, text: Text, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
    let parsed = match text.0.trim() {
        "" => Err("is empty".into()),
        _ => parse(&text.0).map_err(|error| error.to_string()),
    };
    parsed.map_err(|error| SettingsError::new(format!("{field} {error}")).under(field))
}

/// An empty string counts as absent: CUE schemas use it as a default.
fn optional<T, E: Display>(
    field: &str,
    text: Option<Text>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    text.filter(|text| !text.0.is_empty()).map(|text| required(field, text, parse)).transpose()
}

fn plain(text: &str) -> Result<String, String> {
    if text.contains('\0') { Err("holds a NUL character".into()) } else { Ok(text.into()) }
}

fn patterns(field: &str, list: Vec<Text>) -> Result<Vec<Pattern>> {
    let pattern = |text: &str| {
        Pattern::new(text).map_err(|error| format!("{text:?} is not a valid pattern: {}", error.msg))
    };
    list.into_iter().map(|text| required(field, text, pattern)).collect()
}

fn each<T>(field: &str, items: Option<Vec<Value>>, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    let items = items.iter().flatten().enumerate();
    items.map(|(index, item)| read(item).map_err(|error| error.under(index).under(field))).collect()
}

impl Settings {
    pub fn from_value(value: &Value) -> Result<Self> {
        let spec: Spec<Value, Value> = typed(value)?;
        let variables = spec.variables.into_iter().flatten();
        Ok(Self {
            checks: each("checks", spec.checks, |item| check(check_spec(item)?))?,
            actions: each("before", spec.before, |item| action(typed(item)?))?,
            inventory: optional("inventory", spec.inventory, str::parse)?,
            contexts: spec.contexts.map(|list| patterns("contexts", list)).transpose()?,
            manifests: spec.manifests.map(|list| patterns("manifests", list)).transpose()?,
            variables: variables.map(|name| required("variables", name, variable)).collect::<Result<_>>()?,
            render: optional("render", spec.render, plain)?,
            inputs: patterns("inputs", spec.inputs.unwrap_or_default())?,
            enable_helm: spec.enable_helm.unwrap_or_default(),
            restart_on_config_change: spec.restart_on_config_change,
            wait: spec.wait,
            timeout: optional("timeout", spec.timeout, duration::parse)?,
        })
    }
}

fn check(spec: CheckSpec) -> Result<Check> {
    let (kind, namespace, description, timeout) = match spec {
        CheckSpec::Wait { resource, r#for, namespace, description, timeout } => {
            let target = required("resource", resource, named_target)?;
            (
                CheckKind::Wait { target, wait_for: required("for", r#for, str::parse)? },
                namespace,
                description,
                timeout,
            )
        }
        CheckSpec::Rollout { resource, namespace, description, timeout } => (
            CheckKind::Rollout { target: required("resource", resource, str::parse)? },
            namespace,
            description,
            timeout,
        ),
        CheckSpec::Exec { command, namespace, description, timeout } => (
            CheckKind::Exec { command: required("command", command, plain)? },
            namespace,
            description,
            timeout,
        ),
        CheckSpec::Gateway {
            url,
            expect_code,
            expect_location,
            resolve,
            gateway_class_name,
            insecure_skip_tls_verify,
            namespace,
            description,
            timeout,
        } => {
            let gateway = Gateway {
                url: required("url", url, web_url)?,
                codes: status_codes(expect_code.unwrap_or_default())?,
                location: optional("expectLocation", expect_location, regex::Regex::new)?,
                address: optional("resolve", resolve, address)?,
                class: optional("gatewayClassName", gateway_class_name, plain)?,
                skips_tls_verify: insecure_skip_tls_verify.unwrap_or_default(),
            };
            (CheckKind::Gateway(gateway), namespace, description, timeout)
        }
    };
    Ok(Check {
        kind,
        description: optional("description", description, plain)?,
        timeout: optional("timeout", timeout, duration::parse)?.unwrap_or(CHECK_TIMEOUT),
        namespace: optional("namespace", namespace, namespace_name)?,
    })
}

fn action(spec: ActionSpec) -> Result<Action> {
    let command = required("command", spec.command, plain)?;
    let description = optional("description", spec.description, plain)?;
    Ok(Action {
        description: first_line(description.as_ref().unwrap_or(&command)),
        command,
        unless: optional("unless", spec.unless, plain)?,
        preview: optional("preview", spec.preview, plain)?,
        timeout: optional("timeout", spec.timeout, duration::parse)?.unwrap_or(ACTION_TIMEOUT),
    })
}

fn namespace_name(name: &str) -> Result<String, String> {
    if is_dns_label(name) { Ok(name.into()) } else { Err(format!("{name:?} is not a valid name")) }
}

fn variable(name: &str) -> Result<String, &'static str> {
    let is_name =
        !name.starts_with(char::is_numeric) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| name.into()).ok_or("takes names such as DOMAIN, with no `$` and no value")
}

fn named_target(text: &str) -> Result<ResourceRef, String> {
    let target: ResourceRef = text.parse()?;
    target.name.is_some().then_some(target).ok_or(format!("{text:?} has no name; write \"{text}/NAME\""))
}

fn web_url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or(format!("{text:?} is not an http or https URL"))
}

fn address(text: &str) -> Result<String, String> {
    let is_address =
        text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)) && !text.starts_with('-');
    is_address.then(|| text.to_owned()).ok_or(format!("{text:?} is not an IP address or a host name"))
}

fn status_codes(codes: Vec<u16>) -> Result<Vec<u16>> {
    match codes.iter().find(|code| !(100..600).contains(*code)) {
        Some(code) => {
            Err(SettingsError::new(format!("expectCode {code} is not an HTTP status")).under("expectCode"))
        }
        None if codes.is_empty() => Ok(vec![200]),
        None => Ok(codes),
    }
}
