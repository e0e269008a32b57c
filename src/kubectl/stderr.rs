//! Splits kubectl's stderr into warnings and errors, and tells what each error means.

use std::sync::LazyLock;

use regex::Regex;

use super::classify;
use crate::error::ApiError;
use crate::k8s::object::LAST_APPLIED;
use crate::text::pattern::pattern;

#[derive(Debug, Default)]
pub struct Stderr {
    /// From the server.
    pub warnings: Vec<String>,
    /// kubectl's own warnings, and its log lines without their time stamps.
    pub logs: Vec<String>,
    pub errors: Vec<Error>,
}

#[derive(Debug)]
pub struct Error {
    /// The first line, as printed. The filters of a command are tried on it.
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

pattern!(LOG, r"^[IWE]\d{4} [\d:.]+ +\d+ \S+\] ");
pattern!(
    OPENING,
    concat!(
        r"^(Error from server|error:? |The \S+ .*is invalid|resource mapping not found|",
        r#"Apply failed with|[uU]nable to |The connection to the server|(Get|Post|Put|Patch|Delete) ")"#,
    )
);
pattern!(CAUSE_LINE, r#"(?m)^(from server )?for: "STDIN": "#);
pattern!(
    PREAMBLE,
    r#"^(error: |Error from server( \(\w+\))?: )|(error (when \w+|validating)|from) "STDIN":? +| "STDIN""#
);
pattern!(ADVICE, r"(?s)\n(Please review the fields above|ensure CRDs are installed first).*");
pattern!(REASON, r"^Error from server \((\w+)\)");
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

/// What kubectl reads the documents from when stdin is the terminal.
pub const INPUT_FILE: &str = "/dev/fd/3";

pub fn starts_an_error(line: &str) -> bool {
    OPENING.is_match(line)
}

pub fn is_warning_or_log(line: &str) -> bool {
    line.starts_with("Warning: ") || line.starts_with("warning: ") || LOG.is_match(line)
}

pub fn parse(stderr: &str) -> Stderr {
    let stderr = stderr.replace(&format!("{INPUT_FILE:?}"), "\"STDIN\"");
    let mut parsed = Stderr::default();
    let mut records: Vec<String> = Vec::new();
    let mut may_continue = false;
    for line in stderr.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(warning) = line.strip_prefix("Warning: ").or(line.strip_prefix("warning: ")) {
            // kubectl's own warning, about adopting an object, is not one of the server's.
            let list =
                if warning.contains(LAST_APPLIED[2]) { &mut parsed.logs } else { &mut parsed.warnings };
            list.push(warning.into());
            may_continue = false;
        } else if let Some(header) = LOG.find(line) {
            parsed.logs.push(line[header.end()..].into());
            may_continue = false;
        } else if may_continue
            && !OPENING.is_match(line)
            && let Some(record) = records.last_mut()
        {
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
    let reason = REASON.captures(record).map(|found| found[1].to_owned()).unwrap_or_default();
    Error {
        opening: record.lines().next().unwrap_or_default().into(),
        subject: subject(record),
        error: classify::error(&reason, &text),
    }
}

fn subject(record: &str) -> Subject {
    let Some(found) = SUBJECTS.iter().find_map(|pattern| pattern.captures(record)) else {
        return Subject::default();
    };
    let part = |name| found.name(name).map(|part| part.as_str().to_owned());
    Subject { kind: part("kind"), namespace: part("namespace"), name: part("name") }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::error::Cause;

    /// What kubectl 1.34 printed, from `testdata/kubectl`.
    pub fn sample(name: &str) -> String {
        let root = env!("CARGO_MANIFEST_DIR");
        std::fs::read_to_string(format!("{root}/testdata/kubectl/{name}.stderr")).unwrap()
    }

    fn causes(stderr: &str) -> Vec<Cause> {
        parse(stderr).errors.into_iter().map(|error| error.error.cause).collect()
    }

    #[test]
    fn the_usage_error_of_an_old_kubectl_says_what_to_install() {
        let said = "error: invalid argument \"ignore\" for \"--validate\" flag: strconv.ParseBool: parsing \"ignore\": invalid syntax\nSee 'kubectl apply --help' for usage.\n";
        let errors = Vec::from_iter(parse(said).errors.into_iter().map(|it| it.error.text));
        assert_eq!(errors, ["the kubectl on PATH is too old; install version 1.25 or later"]);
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
        #![proptest_config(crate::testing::seeded())]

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
