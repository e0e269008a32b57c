//! Writes YAML that means the same in versions 1.1 and 1.2.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_yaml::Value;

/// What kubectl and other readers of YAML 1.1 would not take for a string.
static AMBIGUOUS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)^(y|n|yes|no|on|off|=|<<|[-+]?[0-9][0-9_:]*(\.[0-9_]*)?|[0-9]{4}-[0-9]+-[0-9]+.*)$";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn to_string(value: &impl Serialize) -> Result<String, serde_yaml::Error> {
    // The emitter cannot be told to quote a string, but does quote one with a control character.
    let text = serde_yaml::to_string(&marked(serde_yaml::to_value(value)?))?;
    Ok(text.replace("\"\\x01quote\\x01", "\""))
}

fn marked(value: Value) -> Value {
    match value {
        Value::String(text) if AMBIGUOUS.is_match(&text) => format!("\x01quote\x01{text}").into(),
        Value::Sequence(items) => items.into_iter().map(marked).collect(),
        Value::Mapping(fields) => {
            Value::Mapping(fields.into_iter().map(|(k, v)| (marked(k), marked(v))).collect())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn strings_that_kubectl_would_misread_are_quoted() {
        let value = serde_json::json!({"on": ["yes", "1:30", "2024-01-01", "500m", 1]});
        let expected = "\"on\":\n- \"yes\"\n- \"1:30\"\n- \"2024-01-01\"\n- 500m\n- 1\n";
        assert_eq!(super::to_string(&value).unwrap(), expected);
    }
}
