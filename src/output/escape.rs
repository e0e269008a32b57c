//! Keeps text from the cluster or from a variable from acting on a terminal or on a CI runner.

use regex::Captures;

use crate::text::pattern::pattern;

pattern!(COLOUR, r"\x1b\[[0-9;]*m");
pattern!(CONTROL, r"[\p{Cc}&&[^\n\t]]");
pattern!(
    /// GitHub Actions obeys a line such as `::error::`, whatever its indent.
    LINE_COMMAND,
    r"(?m)^([^\S\n]*):(:.*::)"
);
pattern!(
    /// GitHub Actions, Azure Pipelines and TeamCity obey `##[`, `##vso[` and `##teamcity[` anywhere in a line.
    INLINE_COMMAND,
    r"##(\w*\[)"
);

/// Makes a text safe for people to read. The colours of a container's log are dropped, and all else that would act
/// gets a backslash.
pub fn text(text: &str) -> String {
    let text = COLOUR.replace_all(text, "").replace("\r\n", "\n");
    let text = CONTROL.replace_all(&text, |found: &Captures| found[0].escape_debug().to_string());
    INLINE_COMMAND.replace_all(&LINE_COMMAND.replace_all(&text, r"$1\:$2"), r"#\#$1").into()
}

pub fn has_command(text: &str) -> bool {
    LINE_COMMAND.is_match(text) || INLINE_COMMAND.is_match(text)
}

/// Makes JSON safe to print, or YAML with these texts in double quotes. Every value stays as it is.
pub fn document(document: &str) -> String {
    let escape =
        |found: &Captures| String::from_iter(found[0].chars().map(|c| format!("\\u{:04x}", u32::from(c))));
    INLINE_COMMAND.replace_all(&CONTROL.replace_all(document, escape), r"#\u0023$1").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str =
        "a\x1b]0;title\x07 \u{9b}2J\x7f\r\n  ::add-mask::x\nsee ###vso[task.complete] \x1b[31mred\x1b[0m";

    #[test]
    fn a_text_keeps_its_words_and_loses_its_effects() {
        let expected =
            "a\\u{1b}]0;title\\u{7} \\u{9b}2J\\u{7f}\n  \\::add-mask::x\nsee ##\\#vso[task.complete] red";
        assert_eq!(text(HOSTILE), expected);
        assert_eq!(text("::1 localhost\n\tå ## [x]"), "::1 localhost\n\tå ## [x]");
    }

    #[test]
    fn a_document_keeps_each_value() {
        for value in
            [HOSTILE, "one\n::error::two\n", "##[group]"].map(|text| serde_json::json!({text: [text]}))
        {
            for written in [document(&format!("{value:#}")), super::super::yaml::to_string(&value).unwrap()] {
                assert_eq!(text(&written), written);
                assert_eq!(crate::yaml::parse_one(&written).unwrap(), value);
            }
        }
    }
}
