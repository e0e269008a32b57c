//! From what one kubectl call printed to an outcome for each object that it was given.

use std::collections::HashMap;

use serde_json::Value;

use super::stderr::{self, Error, Subject};
use crate::error::{ApiError, ApiResult, Cause};
use crate::k8s::object::ObjectId;
use crate::k8s::{json, type_name};
use crate::plan::mode::{KubectlCommand, Mode};
use crate::report::ObjectAction;
use crate::sys::process::{ExitStatus, Finished};

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Accepted, with kubectl's line.
    Line(String),
    /// Accepted, with what the server stored.
    Stored(Value),
    /// Nothing to do: a tolerated error, or nothing to delete.
    Nothing,
    Failed(ApiError),
    /// The output does not tell. A call with fewer objects will.
    Unclear,
}

#[derive(Debug, Default)]
pub struct CallResult {
    /// In the order of the objects.
    pub answers: Vec<Answer>,
    pub warnings: Vec<String>,
    /// Other text on stderr that is no failure.
    pub remarks: Vec<String>,
    /// Lines of stdout about none of the objects.
    pub stray_lines: Vec<String>,
}

/// Finds the answer for each object in what kubectl has printed. `as_json` says that the call had `--output=json`.
pub fn parse(command: &KubectlCommand, ids: &[&ObjectId], as_json: bool, finished: &Finished) -> CallResult {
    let stderr::Stderr { warnings, logs, mut errors } = stderr::parse(&finished.stderr);
    let answers = vec![Answer::Unclear; ids.len()];
    let mut result = CallResult { answers, warnings, remarks: logs, ..CallResult::default() };
    if as_json {
        result.read_objects(ids, &finished.stdout);
    } else {
        result.read_lines(command, ids, &finished.stdout);
    }
    if finished.status.is_success() {
        result.remarks.extend(errors.drain(..).map(|error| error.error.text));
        let silence =
            if command.is_delete() { Answer::Nothing } else { Answer::Failed(unexplained_failure(finished)) };
        result.fill_unclear(&silence);
    } else if errors.is_empty() || !matches!(finished.status, ExitStatus::Exited(_)) {
        result.fail_call(unexplained_failure(finished));
    } else {
        result.assign_errors(command, ids, errors);
    }
    result
}

/// The stdout of a call that has a single result, or its error.
pub fn answer(finished: Finished) -> ApiResult<String> {
    if finished.status.is_success() { Ok(finished.stdout) } else { Err(error_of(&finished)) }
}

fn error_of(finished: &Finished) -> ApiError {
    let errors = stderr::parse(&finished.stderr).errors.into_iter().map(|error| error.error);
    match (finished.status, errors.reduce(combine)) {
        (ExitStatus::Exited(_), Some(error)) => error,
        _ => unexplained_failure(finished),
    }
}

fn unexplained_failure(finished: &Finished) -> ApiError {
    let cause =
        if matches!(finished.status, ExitStatus::TimedOut(_)) { Cause::Connection } else { Cause::Other };
    let parsed = stderr::parse(&finished.stderr);
    let said = parsed.errors.into_iter().map(|error| error.error.text).chain(parsed.logs.last().cloned());
    let lines = [format!("kubectl gave no result ({})", finished.status)].into_iter().chain(said);
    ApiError::new(cause, lines.collect::<Vec<_>>().join("\n"))
}

/// Joins two errors of one object. A permanent error wins over a transient one.
fn combine(first: ApiError, second: ApiError) -> ApiError {
    if first == second {
        return first;
    }
    let cause = if first.is_transient() || first.cause == second.cause { second.cause } else { Cause::Other };
    ApiError {
        cause,
        detail: first.detail.or(second.detail),
        text: format!("{}\n{}", first.text, second.text),
    }
}

fn is_about(subject: &Subject, id: &ObjectId) -> bool {
    subject.kind.as_ref().is_none_or(|kind| type_name::can_mean(kind, id))
        && subject.name.as_ref().is_none_or(|name| *name == id.name)
        && subject.namespace.as_ref().is_none_or(|ns| *ns == id.namespace || id.namespace.is_empty())
}

impl CallResult {
    fn read_objects(&mut self, ids: &[&ObjectId], stdout: &str) {
        let stored = json::objects_in(stdout).unwrap_or_default();
        let mut stored: HashMap<_, _> = stored.into_iter().map(|o| (ObjectId::of(&o), o)).collect();
        for (id, outcome) in ids.iter().zip(&mut self.answers) {
            if let Some(object) = stored.remove(id) {
                *outcome = Answer::Stored(object);
            }
        }
    }

    fn read_lines(&mut self, command: &KubectlCommand, ids: &[&ObjectId], stdout: &str) {
        let start_of = |id: &ObjectId| {
            if command.is_delete() {
                format!("{} \"{}\" ", id.kubectl_kind(), id.name)
            } else {
                format!("{} ", id.kubectl_name())
            }
        };
        // A line has no namespace, so namesakes share a start and are told apart by their order.
        let mut namesakes: HashMap<String, (Vec<usize>, Vec<&str>)> = HashMap::new();
        for (index, id) in ids.iter().enumerate() {
            namesakes.entry(start_of(id)).or_default().0.push(index);
        }
        for line in stdout.lines() {
            let mut starts = line.rmatch_indices(' ').map(|(space, _)| &line[..=space]);
            let start = starts.find(|start| namesakes.contains_key(*start));
            match start.and_then(|start| namesakes.get_mut(start)) {
                Some((_, lines)) => lines.push(line),
                None if command.suppressed.iter().any(|start| line.starts_with(start)) => {}
                None => self.stray_lines.push(line.into()),
            }
        }
        for (indices, lines) in namesakes.into_values() {
            if indices.len() == lines.len() {
                for (index, line) in indices.into_iter().zip(lines) {
                    self.answers[index] = Answer::Line(line.into());
                }
            }
        }
    }

    fn assign_errors(&mut self, command: &KubectlCommand, ids: &[&ObjectId], errors: Vec<Error>) {
        let suspects: Vec<_> = (0..ids.len()).filter(|i| self.answers[*i] == Answer::Unclear).collect();
        let mut unattributed = Vec::new();
        for error in errors {
            let is_tolerated = error.error.cause != Cause::Conflict
                && command.tolerated.iter().any(|start| error.opening.starts_with(start));
            let mut fitting =
                suspects.iter().filter(|i| suspects.len() == 1 || is_about(&error.subject, ids[**i]));
            match (fitting.next(), fitting.next()) {
                (Some(&index), None) => {
                    let outcome = &mut self.answers[index];
                    *outcome = match std::mem::replace(outcome, Answer::Nothing) {
                        Answer::Failed(earlier) if is_tolerated => Answer::Failed(earlier),
                        Answer::Failed(earlier) => Answer::Failed(combine(earlier, error.error)),
                        _ if is_tolerated => Answer::Nothing,
                        _ => Answer::Failed(error.error),
                    };
                }
                _ if is_tolerated => {}
                _ => unattributed.push(error.error),
            }
        }
        let unclear = self.answers.iter().filter(|outcome| **outcome == Answer::Unclear).count();
        let is_shared = unattributed.iter().all(|error| error.is_transient())
            || unattributed.len() == unclear && unattributed.iter().all(|error| *error == unattributed[0]);
        if unclear == 0 || is_shared {
            unattributed.dedup();
            if let Some(error) = unattributed.into_iter().reduce(combine) {
                self.fail_call(error);
            }
        }
    }

    /// An error of the call as a whole goes to the objects without an outcome, or else to all.
    fn fail_call(&mut self, error: ApiError) {
        if self.answers.contains(&Answer::Unclear) {
            return self.fill_unclear(&Answer::Failed(error));
        }
        for outcome in &mut self.answers {
            *outcome = Answer::Failed(match outcome {
                Answer::Failed(earlier) => combine(earlier.clone(), error.clone()),
                _ => error.clone(),
            });
        }
    }

    fn fill_unclear(&mut self, with: &Answer) {
        for outcome in self.answers.iter_mut().filter(|outcome| **outcome == Answer::Unclear) {
            *outcome = with.clone();
        }
    }
}

const SERVER_DRY_RUN: &str = " (server dry run)";

fn suffix(is_dry_run: bool) -> &'static str {
    if is_dry_run { SERVER_DRY_RUN } else { "" }
}

/// What a line such as `configmap/a created` says, if it is more than "changed".
pub fn action_of_line(line: &str) -> Option<ObjectAction> {
    match line.trim_end_matches(SERVER_DRY_RUN).rsplit(' ').next() {
        Some("unchanged") => Some(ObjectAction::Unchanged),
        Some("created") => Some(ObjectAction::Created),
        _ => None,
    }
}

/// The line that kubectl would print. An object that is left alone has none.
pub fn line_for_action(id: &ObjectId, mode: Mode, action: ObjectAction, is_dry_run: bool) -> Option<String> {
    let word = match action {
        ObjectAction::Skipped => return None,
        ObjectAction::Unchanged | ObjectAction::Pruned | ObjectAction::Deleted => action.word(),
        _ if mode.spec().command.is_server_side() => "serverside-applied",
        ObjectAction::Replaced => "created",
        _ => action.word(),
    };
    Some(format!("{} {word}{}", id.kubectl_name(), suffix(is_dry_run)))
}

/// As kubectl 1.34 words a delete.
pub fn deleted_line(id: &ObjectId, is_dry_run: bool) -> String {
    let from =
        if id.namespace.is_empty() { String::new() } else { format!(" from {} namespace", id.namespace) };
    format!("{} \"{}\" deleted{from}{}", id.kubectl_kind(), id.name, suffix(is_dry_run))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubectl::stderr::tests::sample;
    use crate::plan::mode::{APPLY, CREATE_ONCE, DELETE, SERVER_SIDE};

    fn config_map(name: &str) -> ObjectId {
        ObjectId::new("", "ConfigMap", "default", name)
    }

    fn answers(
        command: &KubectlCommand,
        ids: &[ObjectId],
        code: i32,
        stdout: &str,
        stderr: &str,
    ) -> Vec<String> {
        let finished =
            Finished { status: ExitStatus::Exited(code), stdout: stdout.into(), stderr: stderr.into() };
        let result = parse(command, &ids.iter().collect::<Vec<_>>(), false, &finished);
        let brief = |outcome| match outcome {
            Answer::Line(line) => line,
            Answer::Failed(error) => format!("{:?}", error.cause),
            other => format!("{other:?}"),
        };
        result.answers.into_iter().map(brief).chain(result.stray_lines).collect()
    }

    #[test]
    fn already_exists_is_tolerated_for_its_own_object_only() {
        let mut ids = Vec::from(["there", "Bad_Name", "fine", "typo", "lost"].map(config_map));
        ids.push(ObjectId::new("example.test", "Widget", "default", "w"));
        assert_eq!(
            answers(&CREATE_ONCE, &ids, 1, "configmap/fine created\n", &sample("create-mixed")),
            ["Nothing", "Other", "configmap/fine created", "Unclear", "Unclear", "UnknownKind"]
        );
    }

    #[test]
    fn an_error_without_a_name_goes_to_the_object_missing_from_stdout() {
        let ids = ["flag", "there"].map(config_map);
        let found = answers(&APPLY, &ids, 1, "configmap/there unchanged\n", &sample("bad-label"));
        assert_eq!(found, ["Other", "configmap/there unchanged"]);
    }

    #[test]
    fn nameless_errors_of_several_objects_are_not_guessed() {
        let ids = ["there", "web"].map(config_map);
        assert_eq!(answers(&SERVER_SIDE, &ids, 1, "", &sample("conflicts")), ["Unclear"; 2]);
    }

    #[test]
    fn a_lost_connection_concerns_every_object() {
        let ids = ["a", "b"].map(config_map);
        assert_eq!(answers(&APPLY, &ids, 1, "", &sample("unreachable")), ["Connection"; 2]);
    }

    #[test]
    fn a_failure_is_never_lost_among_good_lines() {
        let ids = [config_map("a")];
        assert_eq!(answers(&APPLY, &ids, 1, "configmap/a created\n", "something new"), ["Other"]);
        assert_eq!(answers(&APPLY, &ids, 0, "what?\n", ""), ["Other", "what?"]);
    }

    #[test]
    fn deleting_nothing_prints_nothing() {
        assert_eq!(answers(&DELETE, &[config_map("a")], 0, "No resources found\n", ""), ["Nothing"]);
    }
}
