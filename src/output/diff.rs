//! An object's change as a unified diff of YAML.

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use similar::TextDiff;

use crate::k8s::object::ObjectId;

pub fn plain(id: &ObjectId, sides: &[Value; 2]) -> String {
    let place = if id.namespace.is_empty() { String::new() } else { format!("{}/", id.namespace) };
    let [before, after] = sides.each_ref().map(|side| match side {
        Value::Null => String::new(),
        side => super::yaml::with_text_as_lines(side).unwrap_or_else(|_| format!("{side:#}\n")),
    });
    // The live side of a generated object is its predecessor.
    let live_id = if sides[0].is_null() { id.clone() } else { ObjectId::of(&sides[0]) };
    let name = |side, id: &ObjectId| format!("{side}/{place}{}", id.kubectl_name());
    TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&name("live", &ObjectId { name: live_id.name, ..id.clone() }), &name("merged", id))
        .to_string()
}

pub fn short(id: &ObjectId, sides: &[Value; 2]) -> String {
    let diff = plain(id, sides);
    let [added, removed] =
        ['+', '-'].map(|sign| diff.lines().skip(2).filter(|line| line.starts_with(sign)).count());
    super::escape::text(&format!("{}: +{added} -{removed}", id.located()))
}

pub fn coloured(id: &ObjectId, sides: &[Value; 2]) -> String {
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
    super::escape::text(&plain(id, sides)).lines().enumerate().map(coloured).collect::<Vec<_>>().join("\n")
}
