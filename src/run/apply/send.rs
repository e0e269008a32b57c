//! Hands objects to kubectl, over as many processes as pay off, and finds out what became of each.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::attempt::Attempt;
use crate::model::format::yaml;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::params::PutParams;
use crate::model::mode::CLIENT_SIDE_MANAGER;
use crate::model::report::ObjectAction;
use crate::plan::apply::change::Change;
use crate::plan::apply::state::{Done, ObjectState, Transition};
use crate::plan::apply::{shards, waves};
use crate::run::pool;
use crate::tool::kubectl::outcome::{self, Outcome};
use crate::tool::kubectl::{SendOptions, classify, lines};

/// Writes each object with the command of its change.
pub fn write(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let requests = objects.iter().zip(waves::commands(objects)).map(|(state, command)| {
        let (dry_run, as_json) = (attempt.mode.is_dry_run(), attempt.is_diff());
        Request {
            shows_progress: true,
            ..Request::new(state, SendOptions { dry_run, as_json, ..SendOptions::new(command) })
        }
    });
    let transition = |(state, outcome): (&&ObjectState, _)| {
        let is_handover = state.change().write().is_some_and(|write| write.is_handover);
        match outcome {
            Outcome::Line(line) if !is_handover => {
                let said = if state.deletion().is_some() { None } else { lines::action(&line) };
                Transition::Done(Done {
                    action: said.unwrap_or(state.expected_action()),
                    line: Some(line),
                    stored: None,
                })
            }
            Outcome::Failed(error) => attempt.fail(state, error),
            Outcome::Nothing => Transition::done(ObjectAction::Skipped),
            Outcome::Stored(stored) => Transition::stored(state.expected_action(), Some(stored)),
            _ => Transition::done(state.expected_action()),
        }
    };
    objects.iter().zip(all(attempt, requests.collect())).map(transition).collect()
}

/// Stores whole objects: a merge of our own, or the preparation for an apply.
pub fn put(attempt: &Attempt, objects: &[&ObjectState]) -> Vec<Transition> {
    let dry_run = attempt.mode.is_dry_run();
    let put = |state: &&ObjectState| {
        let (Some(address), Some(object)) = (state.address(), state.change().to_put(dry_run)) else {
            return Transition::Stay;
        };
        match attempt.client.update(address, object, &PutParams { manager: CLIENT_SIDE_MANAGER, dry_run }) {
            Ok(reply) => {
                attempt.server_warnings(reply.warnings);
                match state.change() {
                    Change::Put(_) => Transition::stored(ObjectAction::Configured, Some(reply.object)),
                    _ => Transition::Prepared,
                }
            }
            Err(error) => attempt.fail(state, error),
        }
    };
    pool::map(attempt.jobs(), objects, put)
}

/// One object for kubectl.
pub struct Request<'a> {
    pub id: ObjectId,
    text: Cow<'a, str>,
    options: SendOptions,
    pub is_in_fallback_namespace: bool,
    shows_progress: bool,
}

impl<'a> Request<'a> {
    pub fn new(state: &'a ObjectState, options: SendOptions) -> Self {
        let needs_namespace = state.object.written_namespace().is_empty();
        let options = SendOptions { needs_namespace, ..options };
        Self {
            id: state.object.id.clone(),
            text: state.document(),
            options,
            is_in_fallback_namespace: false,
            shows_progress: false,
        }
    }

    pub fn with_body(self, body: &Value) -> Self {
        Self { text: yaml::as_document(body).into(), ..self }
    }
}

/// The outcomes are in the order of the requests, and none is unclear.
pub fn all(attempt: &Attempt, requests: Vec<Request>) -> Vec<Outcome> {
    let mut calls = into_calls(attempt, &requests);
    let mut outcomes = vec![Outcome::Unclear; requests.len()];
    while !calls.is_empty() {
        let answers = pool::map(attempt.jobs(), &calls, |(options, shard)| {
            call(attempt, *options, &shard.iter().map(|at| &requests[*at]).collect::<Vec<_>>())
        });
        for ((options, shard), answer) in std::mem::take(&mut calls).into_iter().zip(answers) {
            for (at, outcome) in shard.iter().zip(answer) {
                outcomes[*at] = outcome;
            }
            let unclear: Vec<_> =
                shard.iter().copied().filter(|at| outcomes[*at] == Outcome::Unclear).collect();
            // Each round has fewer objects in a call, and one object alone is never unclear.
            let size = if unclear.len() == shard.len() { 1 } else { shard.len() };
            calls.extend(unclear.chunks(size).map(|part| (options, part.to_vec())));
        }
    }
    outcomes
}

/// Requests with equal options share calls.
fn into_calls(attempt: &Attempt, requests: &[Request]) -> Vec<(SendOptions, Vec<usize>)> {
    let default = attempt.client.namespace();
    let any_needs_namespace =
        requests.iter().any(|request| request.options.needs_namespace && !request.id.namespace.is_empty());
    let mut by_options: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    let mut twins: HashMap<_, usize> = HashMap::new();
    for (at, request) in requests.iter().enumerate() {
        // An object that does not mind the flag shares the call of those that need it.
        let needs_namespace = any_needs_namespace && [default, ""].contains(&request.id.namespace.as_str());
        // In the fallback namespace two objects can have one identity, and one call could not tell them apart.
        let twin = *twins.entry(&request.id).and_modify(|count| *count += 1).or_default();
        by_options.entry((SendOptions { needs_namespace, ..request.options }, twin)).or_default().push(at);
    }
    let calls = by_options.iter().flat_map(|((options, _), members)| {
        shards::split(members, attempt.jobs()).map(|shard| (*options, shard.to_vec()))
    });
    calls.collect()
}

fn call(attempt: &Attempt, options: SendOptions, requests: &[&Request]) -> Vec<Outcome> {
    let events = attempt.ctx.run.events;
    // The first separator keeps kubectl from taking the stream for JSON.
    let documents: String = requests.iter().flat_map(|request| ["---\n", &request.text]).collect();
    let finished = match attempt.client.kubectl.send(options, &documents) {
        Ok(finished) => finished,
        Err(error) => return vec![Outcome::Failed(error); requests.len()],
    };
    let ids: Vec<_> = requests.iter().map(|request| &request.id).collect();
    let mut result = outcome::parse(options.command, &ids, options.as_json, &finished);
    if requests[0].is_in_fallback_namespace {
        result.warnings.retain(|warning| !classify::is_pod_security_warning(warning));
    }
    attempt.server_warnings(result.warnings);
    for remark in &result.remarks {
        events.warn(remark);
    }
    for line in &result.stray_lines {
        events.emit_output(attempt.ctx.index, line);
    }
    if requests[0].shows_progress {
        attempt.progress(
            result
                .outcomes
                .iter()
                .filter(|outcome| matches!(outcome, Outcome::Line(_) | Outcome::Stored(_)))
                .count(),
        );
    }
    result.outcomes
}
