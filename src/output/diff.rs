//! An object's change as a unified diff of YAML.

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use similar::TextDiff;

use crate::model::k8s::object::{ObjectId, split_api_version};
use crate::model::report::ObjectReport;

pub fn unified(object: &ObjectReport, sides: &[Value; 2]) -> String {
    let id = ObjectId::new(
        split_api_version(&object.api_version).0,
        &object.kind,
        &object.namespace,
        &object.name,
    );
    let place = if id.namespace.is_empty() { String::new() } else { format!("{}/", id.namespace) };
    let [before, after] = sides.each_ref().map(|side| match side {
        Value::Null => String::new(),
        side => super::yaml::to_string(side).unwrap_or_else(|_| format!("{side:#}\n")),
    });
    let name = |side| format!("{side}/{place}{}", id.kubectl_name());
    let diff = TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&name("live"), &name("merged"))
        .to_string();
    let coloured = |(number, line): (usize, &str)| {
        let style = match line.chars().next() {
            _ if number < 2 => Style::new().bold(),
            Some('+') => AnsiColor::Green.on_default(),
            Some('-') => AnsiColor::Red.on_default(),
            Some('@') => AnsiColor::Cyan.on_default(),
            _ => Style::new(),
        };
        format!("{style}{line}{style:#}")
    };
    diff.lines().enumerate().map(coloured).collect::<Vec<_>>().join("\n")
}
