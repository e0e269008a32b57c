//! Writes YAML that means the same in versions 1.1 and 1.2.

use regex::Captures;
use serde::Serialize;
use serde_yaml::Value;

use super::escape;
use crate::k8s::json;
use crate::text::pattern::pattern;

pattern!(
    /// What kubectl and other readers of YAML 1.1 would not take for a string.
    AMBIGUOUS,
    r"(?i)^(y|n|yes|no|on|off|=|<<|[-+]?[0-9][0-9_:]*(\.[0-9_]*)?|[0-9]{4}-[0-9]+-[0-9]+.*)$"
);

/// A private-use character, which the emitter passes through.
const LINE_MARK: char = '\u{e000}';
pattern!(MARKED_LINE, &format!("{LINE_MARK}([0-9a-f]+)"));

/// For a diff, where each line of a text has to be a line of its own. The emitter would put the whole text
/// on one line for a single tab or trailing space, so it gets such lines in hex.
pub fn with_text_as_lines(value: &serde_json::Value) -> Result<String, serde_yaml::Error> {
    let hide = |line: &str| {
        let is_awkward = line.ends_with(' ')
            || escape::has_command(line)
            || line.contains(|c: char| !matches!(c, ' '..='~'));
        let escape =
            |c: char| if c.is_control() && c != '\t' { c.escape_debug().to_string() } else { c.into() };
        if is_awkward {
            format!("{LINE_MARK}{}", hex::encode(String::from_iter(line.chars().map(escape))))
        } else {
            line.into()
        }
    };
    let mut value = value.clone();
    json::edit_strings(&mut value, &|text| {
        if text.contains(['\n', LINE_MARK]) {
            *text = Vec::from_iter(text.split('\n').map(hide)).join("\n");
        }
    });
    let restore =
        |found: &Captures| String::from_utf8_lossy(&hex::decode(&found[1]).unwrap_or_default()).into_owned();
    Ok(MARKED_LINE.replace_all(&to_string(&value)?, restore).into())
}

pub fn to_string(value: &impl Serialize) -> Result<String, serde_yaml::Error> {
    // The emitter cannot be told to quote a string, but does quote one with a control character.
    let text = serde_yaml::to_string(&marked(serde_yaml::to_value(value)?))?;
    Ok(escape::document(&text.replace("\"\\x01quote\\x01", "\"")))
}

fn marked(value: Value) -> Value {
    match value {
        Value::String(text) if AMBIGUOUS.is_match(&text) || escape::has_command(&text) => {
            format!("\x01quote\x01{text}").into()
        }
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

    #[test]
    fn no_character_puts_a_text_on_one_line() {
        let value =
            serde_json::json!({"file": "a\n\ttab\nspace \n\ncrlf\r\n\u{1b}[0m 🦀\n", "z": "\u{e000}61"});
        let expected = "file: |\n  a\n  \ttab\n  space \n\n  crlf\\r\n  \\u{1b}[0m 🦀\nz: \u{e000}61\n";
        assert_eq!(super::with_text_as_lines(&value).unwrap(), expected);
    }
}
