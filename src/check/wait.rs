//! Whether an object meets the `for` of a `wait` check.

use serde_json::Value;

use super::definition::WaitFor;
use super::readiness::failure;
use crate::k8s::json::condition;
use crate::k8s::kinds;
use crate::k8s::object::ObjectId;
use crate::k8s::status::{Readiness, staleness, true_condition};

/// Why the part of the status that a wait reads is out of date, if it is.
pub fn stale_reason(object: &Value, wait_for: &WaitFor) -> Option<String> {
    match wait_for {
        WaitFor::Condition { name, .. } => staleness(object, |found| found.eq_ignore_ascii_case(name)),
        WaitFor::JsonPath(path) => staleness(object, |found| {
            path.contains("conditions") && (!path.contains("type") || path.contains(found))
        }),
        WaitFor::Created | WaitFor::Deleted => None,
    }
}

pub fn met(object: &Value) -> Readiness {
    Readiness::Ready(format!("{} condition met", ObjectId::of(object).kubectl_name()))
}

/// How an object that exists and has a fresh status stands. kubectl evaluates a jsonpath, so
/// for one of those this is the answer once kubectl has found it unmet.
pub fn status(object: &Value, wait_for: &WaitFor) -> Readiness {
    let state = match wait_for {
        WaitFor::Created => return met(object),
        WaitFor::Deleted => "it still exists".into(),
        WaitFor::JsonPath(path) => format!("{path} does not hold"),
        WaitFor::Condition { name, status } => match condition(object, name) {
            Some(found) if found.status.eq_ignore_ascii_case(status) => return met(object),
            Some(found) => found.to_string(),
            None => format!("it has no {name} condition"),
        },
    };
    permanent_failure(object, wait_for).map_or(Readiness::Waiting(state), Readiness::Failed)
}

pub fn awaits_success(wait_for: &WaitFor) -> bool {
    match wait_for {
        WaitFor::Condition { name, status } => {
            status.eq_ignore_ascii_case("True") && !name.eq_ignore_ascii_case("Failed")
        }
        WaitFor::JsonPath(path) => {
            path.contains("status.succeeded") || path.contains("status.completionTime")
        }
        WaitFor::Created | WaitFor::Deleted => false,
    }
}

/// Why a wait that is unmet is going to stay so.
fn permanent_failure(object: &Value, wait_for: &WaitFor) -> Option<String> {
    match wait_for {
        // A path to a failure can lag behind the first sign of one.
        WaitFor::JsonPath(path) if !path.to_lowercase().contains("fail") => failure(object),
        WaitFor::Condition { name, .. } if name.eq_ignore_ascii_case("Failed") => {
            match ObjectId::of(object).group_kind() {
                kinds::JOB => true_condition(object, "Complete").map(|found| found.to_string()),
                _ => None,
            }
        }
        _ if awaits_success(wait_for) => failure(object),
        _ => None,
    }
}

pub struct JsonPathCondition {
    /// In the form that `--output=jsonpath` takes.
    pub template: String,
    /// Without one, any value will do.
    pub expected: Option<String>,
}

impl JsonPathCondition {
    /// Parses a condition. `text` is `PATH` or `PATH=VALUE`. The braces and the first dot of the path are optional.
    pub fn parse(text: &str) -> Result<Self, String> {
        let end = if text.starts_with('{') {
            text.find('}')
        } else {
            text.split_once('=').map(|_| text.rfind(']').unwrap_or(0))
        };
        let value_at = end.and_then(|end| Some(end + text[end..].find('=')?));
        let (path, expected) = match value_at {
            Some(at) => (&text[..at], Some(text[at + 1..].trim_matches(['\'', '"']).trim())),
            None => (text, None),
        };
        let path = path.trim_matches('\'');
        let inner = path.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(path);
        let inner = inner.strip_prefix('.').unwrap_or(inner);
        if inner.is_empty() || inner.contains(['{', '}']) || value_at == Some(text.len() - 1) {
            return Err(format!("{text:?} is not a path such as {{.status.phase}}, with or without =VALUE"));
        }
        Ok(Self { template: format!("{{.{inner}}}"), expected: expected.map(Into::into) })
    }

    /// Whether the condition is met. `found` is what the template finds in an object.
    pub fn holds(&self, found: &[Value]) -> Result<bool, String> {
        match (found, &self.expected) {
            ([], _) => Ok(false),
            ([_], None) => Ok(true),
            ([Value::Array(_) | Value::Object(_)], Some(_)) => Err(format!(
                "{} leads to a nested object or list, which has no value to compare",
                self.template
            )),
            ([Value::String(text)], Some(expected)) => Ok(text.trim() == expected),
            ([scalar], Some(expected)) => Ok(format!("{scalar}") == *expected),
            _ => Err(format!("{} matches more than one value", self.template)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::json::Json;

    #[test]
    fn the_path_is_split_from_its_value() {
        let filter = r#"{.status.conditions[?(@.type=="Ready")].status}"#;
        for (text, template, expected) in [
            ("{.status.phase}=Up", "{.status.phase}", Some("Up")),
            (".status.phase='a b'", "{.status.phase}", Some("a b")),
            ("{status.notAfter}", "{.status.notAfter}", None),
            (filter, filter, None),
            (&format!("{filter}=True"), filter, Some("True")),
            (&format!("{}=True", filter.trim_matches(['{', '}'])), filter, Some("True")),
        ] {
            let parsed = JsonPathCondition::parse(text).unwrap();
            assert_eq!(
                (parsed.template.as_str(), parsed.expected.as_deref()),
                (template, expected),
                "{text}"
            );
        }
        for bad in ["{}", "{.a}=", "{.a}{.b}=1", "{.a=1"] {
            assert!(JsonPathCondition::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn one_scalar_is_compared_as_text() {
        let condition = JsonPathCondition::parse("{.a}=1").unwrap();
        for (found, expected) in [
            (json!([1]), Some(true)),
            (json!([" 1"]), Some(true)),
            (json!([2]), Some(false)),
            (json!([]), Some(false)),
            (json!([1, 1]), None),
            (json!([[1]]), None),
        ] {
            assert_eq!(condition.holds(found.list("")).ok(), expected, "{found}");
        }
    }
}
