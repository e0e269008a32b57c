//! Splits kubectl's stderr into warnings and errors, and tells what each error means.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::error::{ApiError, Cause};

#[derive(Debug, Default)]
pub struct Stderr {
    /// From the server, or from kubectl about an object.
    pub warnings: Vec<String>,
    /// kubectl's own log lines, without their time stamps.
    pub logs: Vec<String>,
    pub errors: Vec<Error>,
}

#[derive(Debug)]
pub struct Error {
    /// The first line, as printed. The filters of a verb are tried on it.
    pub opening: String,
    pub subject: Subject,
    pub error: ApiError,
}

/// What an error tells about the object that it concerns.
#[derive(Debug, Default, PartialEq)]
pub struct Subject {
    /// A kind or its plural, perhaps with a group.
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

macro_rules! pattern {
    ($name:ident, $text:expr) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));
    };
}

pattern!(LOG, r"^[IWE]\d{4} [\d:.]+ +\d+ \S+\] ");
pattern!(
    OPENING,
    r#"^(Error from server|error:? |The \S+ .*is invalid|resource mapping not found|Apply failed with|[uU]nable to |The connection to the server|(Get|Post|Put|Patch|Delete) ")"#
);
pattern!(CAUSE_LINE, r#"(?m)^(from server )?for: "STDIN": "#);
pattern!(
    PREAMBLE,
    r#"^(error: |Error from server( \(\w+\))?: )|(error (when \w+|validating)|from) "STDIN":? +| "STDIN""#
);
pattern!(ADVICE, r"(?s)\n(Please review the fields above|ensure CRDs are installed first).*");
pattern!(REASON, r"^Error from server \((\w+)\)");
pattern!(GO_VALUE, r"&[\w.]*\{.*\}");
pattern!(NAMES_A_FIELD, r"(?i)\bimmutable\b|\bfields?\b|\bspec\.\w");
pattern!(QUOTED, r#""[^"\n]*""#);
pattern!(MANAGER, r#"conflicts? with "([^"]*)""#);
pattern!(
    CANNOT_CHANGE,
    r"(?i)\b(is|are) immutable\b|\bimmutable (field|after|once)|\b(may not|cannot|can not|can't|must not) (be )?(change|updat|modif)|updates to .* are forbidden"
);
pattern!(
    NO_ANSWER,
    r"(?i)connection (refused|reset|lost|timed out)|was refused|unable to connect to the server|broken pipe|\bEOF\b|i/o timeout|TLS handshake timeout|GOAWAY|stream error|deadline exceeded|Client\.Timeout|request canceled|closed network connection|no route to host|server closed idle|client connection force closed"
);
pattern!(NEVER_PASSES, r"x509: |getting credentials|no such host");
pattern!(
    NOT_NOW,
    r"failed calling webhook|conversion webhook for .* failed|etcdserver: (request timed out|leader changed|too many requests|no leader)|the server is currently unable to handle|an error on the server|too many requests|unable to retrieve the complete list of server APIs|unable to return a response in the time allotted"
);
// The server says Forbidden for these, but its own controllers are about to mend them.
pattern!(
    SETTLING,
    r#"serviceaccount "default" not found|status unknown for quota|not yet ready to handle request"#
);

/// In order of trust: a later pattern could also match inside a message.
static SUBJECTS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r#"Kind=(?<kind>\w+)"\nName: "(?<name>[^"]*)", Namespace: "(?<namespace>[^"]*)""#,
        r#"resource mapping not found for name: "(?<name>[^"]*)".* for kind "(?<kind>\w+)""#,
        r#"(?:^The |: )(?<kind>[\w.-]+) "(?<name>[^"]+)" (?:is invalid|is forbidden|already exists)"#,
        r#"Operation cannot be fulfilled on (?<kind>[\w.-]+) "(?<name>[^"]+)""#,
        r#"(?<kind>\w+) in version "\w+" cannot be handled"#,
    ]
    .map(|text| Regex::new(text).expect("the pattern is valid"))
    .into()
});

pub fn parse(stderr: &str) -> Stderr {
    let mut parsed = Stderr::default();
    let mut records: Vec<String> = Vec::new();
    let mut may_continue = false;
    for line in stderr.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(warning) = line.strip_prefix("Warning: ").or(line.strip_prefix("warning: ")) {
            parsed.warnings.push(warning.into());
            may_continue = false;
        } else if let Some(header) = LOG.find(line) {
            parsed.logs.push(line[header.end()..].into());
            may_continue = false;
        } else if let Some(record) = records.last_mut().filter(|_| may_continue && !OPENING.is_match(line)) {
            *record += "\n";
            *record += line;
        } else {
            records.push(line.into());
            // These may be tolerated, so they must not swallow an error that we do not know.
            may_continue = !line.contains("(AlreadyExists)") && !line.contains("no objects passed to");
        }
    }
    parsed.errors = records.iter().map(|record| read(record)).collect();
    parsed
}

fn read(record: &str) -> Error {
    // What stands before this line is a patch or whole objects, Secret values included.
    let cause = CAUSE_LINE.find(record).map_or(record, |line| &record[line.end()..]);
    let text = PREAMBLE.replace_all(&ADVICE.replace(cause, ""), "").into_owned();
    let text = GO_VALUE.replace_all(&text, "another type");
    let reason = REASON.captures(record).map(|found| found[1].to_owned()).unwrap_or_default();
    let cause = classify(&reason, &replace_values(&text, |_| true));
    let is_bulky = |value: &str| value.len() > 120 || value.starts_with("\"map[");
    Error {
        opening: record.lines().next().unwrap_or_default().into(),
        subject: subject(record),
        error: ApiError::new(cause, replace_values(&text, is_bulky).trim().replace(": \n", ":\n")),
    }
}

fn subject(record: &str) -> Subject {
    let Some(found) = SUBJECTS.iter().find_map(|pattern| pattern.captures(record)) else {
        return Subject::default();
    };
    let part = |name| found.name(name).map(|part| part.as_str().to_owned());
    Subject { kind: part("kind"), namespace: part("namespace"), name: part("name") }
}

/// `text` is without the values that it quotes: a user's value must not pass for the server's words.
fn classify(reason: &str, text: &str) -> Cause {
    let is_refusal =
        reason == "Invalid" || text.contains("is invalid") || text.contains("denied the request");
    match reason {
        _ if text.starts_with("Apply failed with") => {
            Cause::OwnedBy(MANAGER.captures_iter(text).map(|found| found[1].to_owned()).collect())
        }
        _ if is_refusal && says_immutable(&QUOTED.replace_all(text, "")) => Cause::Immutable,
        _ if is_refusal => Cause::Other,
        _ if text.contains("unable to find api field") => Cause::NeedsSchema,
        "AlreadyExists" if text.contains("object is being deleted") => Cause::Conflict,
        "AlreadyExists" => Cause::AlreadyExists,
        "Conflict" => Cause::Conflict,
        "NotFound" => Cause::NotFound,
        "Forbidden" if SETTLING.is_match(text) => Cause::Unavailable,
        "Forbidden" => Cause::Forbidden,
        "BadRequest" | "Unauthorized" | "RequestEntityTooLarge" => Cause::Other,
        "InternalError" | "ServiceUnavailable" | "Timeout" | "ServerTimeout" | "TooManyRequests" => {
            Cause::Unavailable
        }
        _ if NOT_NOW.is_match(text) => Cause::Unavailable,
        _ if NEVER_PASSES.is_match(text) => Cause::Other,
        _ if NO_ANSWER.is_match(text) => Cause::Connection,
        _ if text.contains("no matches for kind") || text.contains("doesn't have a resource type") => {
            Cause::UnknownKind
        }
        _ if text.contains("the object has been modified") => Cause::Conflict,
        _ => Cause::Other,
    }
}

/// A policy may forbid every update, as in a freeze. That is no reason to delete the object.
fn says_immutable(text: &str) -> bool {
    let denial = text.split_once("denied the request").or(text.split_once("denied request"));
    CANNOT_CHANGE.is_match(text) && denial.is_none_or(|(_, reason)| NAMES_A_FIELD.is_match(reason))
}

/// Puts an ellipsis in place of each chosen value that follows `Invalid value: ` or the like.
fn replace_values(mut text: &str, is_chosen: impl Fn(&str) -> bool) -> String {
    const MARKER: &str = " value: ";
    let mut result = String::new();
    while let Some(start) = text.find(MARKER) {
        let (before, rest) = text.split_at(start + MARKER.len());
        let (value, after) = rest.split_at(value_length(rest));
        result += before;
        result += if is_chosen(value) { "…" } else { value };
        text = after;
    }
    result + text
}

/// The length of the JSON or Go value that `text` starts with.
fn value_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for (index, character) in text.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' if in_string => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth > 0 => depth -= 1,
            ':' | ',' | ']' | '\n' if depth == 0 => return index,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What kubectl 1.34 printed, from `testdata/kubectl`.
    pub fn sample(name: &str) -> String {
        let root = env!("CARGO_MANIFEST_DIR");
        std::fs::read_to_string(format!("{root}/testdata/kubectl/{name}.stderr")).unwrap()
    }

    fn causes(stderr: &str) -> Vec<Cause> {
        parse(stderr).errors.into_iter().map(|error| error.error.cause).collect()
    }

    fn samples() -> Vec<(&'static str, Vec<Cause>)> {
        use Cause::*;
        let ours = OwnedBy(vec!["kubectl-client-side-apply".into()]);
        vec![
            ("create-mixed", vec![AlreadyExists, Other, Other, NotFound, UnknownKind]),
            ("invalid-alone", vec![Other]),
            ("immutable-among-others", vec![Immutable, Immutable, Immutable, Other]),
            ("conflicts", vec![ours.clone(), ours]),
            ("secret-number", vec![Other]),
            ("secret-among-others", vec![Other, Other]),
            ("webhook-down", vec![Unavailable, Unavailable]),
            ("forbidden", vec![Forbidden, Forbidden]),
            ("unreachable", vec![Connection]),
            ("bad-label", vec![Other]),
            ("warnings", vec![]),
        ]
    }

    #[test]
    fn each_error_gets_its_cause_and_loses_its_patch() {
        for (name, expected) in samples() {
            assert_eq!(causes(&sample(name)), expected, "{name}");
            for Error { error, .. } in parse(&sample(name)).errors {
                for noise in ["STDIN", "MADE-UP", "last-applied", "Please review"] {
                    assert!(!error.text.contains(noise), "{name}: {error}");
                }
            }
        }
    }

    #[test]
    fn an_immutable_template_keeps_the_field_and_drops_the_value() {
        assert_eq!(
            parse(&sample("immutable-among-others")).errors[1].error.text,
            r#"Job.batch "j" is invalid: spec.template: Invalid value: …: field is immutable"#
        );
    }

    #[test]
    fn a_denial_is_about_an_immutable_field_only_if_it_says_so() {
        let denial =
            |reason| format!("Error from server: admission webhook \"x.test\" denied the request: {reason}");
        assert_eq!(causes(&denial("spec.region cannot be changed")), [Cause::Immutable]);
        assert_eq!(causes(&denial("objects cannot be modified during the freeze")), [Cause::Other]);
    }

    #[test]
    fn unknown_text_after_a_tolerated_error_stays_an_error() {
        let stderr = format!("{}\nsomething new\n", sample("create-mixed").lines().next().unwrap());
        assert_eq!(causes(&stderr), [Cause::AlreadyExists, Cause::Other]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn errors_mean_the_same_in_any_company(
            picks in prop::collection::vec(prop::sample::select(samples()), 0..5),
        ) {
            let stderr: String = picks.iter().map(|(name, _)| sample(name)).collect();
            let expected: Vec<_> = picks.into_iter().flat_map(|(_, causes)| causes).collect();
            prop_assert_eq!(causes(&stderr), expected);
        }

        #[test]
        fn no_text_goes_missing(text in r#"(x| value: |"|\\|\{|\]|é|: ){1,12}"#) {
            let errors = parse(&text).errors;
            prop_assert_eq!(errors.len(), 1);
            prop_assert_eq!(&errors[0].error.text, text.trim());
        }
    }
}
