//! Hands objects to kubectl, over as many processes as pay off, and finds out what became of each.

use std::collections::BTreeMap;

use super::attempt::Attempt;
use crate::k8s::params::WriteParams;
use crate::kubectl::outcome::{self, Outcome};
use crate::kubectl::{SendOptions, classify};
use crate::plan::batches;
use crate::plan::change::Change;
use crate::plan::mode::{CLIENT_SIDE_MANAGER, KubectlCommand};
use crate::plan::state::ObjectState;
use crate::report::ObjectAction;
use crate::run_options::Validation;

/// Writes each object with the command of its change.
pub fn write(attempt: &Attempt, objects: Vec<&mut ObjectState>) {
    let sent: Vec<_> = objects.iter().map(|state| &**state).collect();
    let outcomes = send_to_kubectl(attempt, &sent, batches::commands(&sent));
    for (state, outcome) in objects.into_iter().zip(outcomes) {
        let is_handover = state.change().write().is_some_and(|write| write.is_handover);
        let expected = state.expected_action();
        match outcome {
            Outcome::Line(line) if !is_handover => {
                let said = if state.deletion().is_some() { None } else { outcome::action_of_line(&line) };
                state.succeed_with_line(said.unwrap_or(expected), line);
            }
            Outcome::Failed(error) => attempt.fail(state, error),
            Outcome::Nothing => state.succeed(ObjectAction::Skipped, None),
            Outcome::Stored(stored) if state.change().was_needless(state.live(), &stored) => {
                state.succeed(ObjectAction::Unchanged, None)
            }
            Outcome::Stored(stored) => state.succeed(expected, Some(stored)),
            _ => state.succeed(expected, None),
        }
    }
}

/// Stores whole objects: a merge of our own, or the preparation for an apply.
pub fn put(attempt: &Attempt, mut objects: Vec<&mut ObjectState>) {
    let is_dry_run = attempt.mode.is_dry_run();
    let params = WriteParams { manager: CLIENT_SIDE_MANAGER, validation: attempt.ctx.run.options.validation };
    objects.retain(|state| state.change().to_put(is_dry_run).is_some());
    attempt.ctx.run.jobs.map(objects, |state| {
        let (Some(address), Some(object)) = (state.address(), state.change().to_put(is_dry_run)) else {
            return;
        };
        match attempt.writes().update(address, object, &params) {
            Ok(reply) => {
                match state.change() {
                    Change::Send(_) if !is_dry_run => state.set_prepared(),
                    _ => state.succeed(ObjectAction::Configured, reply.json().ok()),
                }
                attempt.server_warnings(reply.warnings);
            }
            Err(error) => attempt.fail(state, error),
        }
    });
}

/// Gives each object to kubectl with its command. The outcomes are in order, and none is unclear.
pub fn send_to_kubectl(
    attempt: &Attempt,
    objects: &[&ObjectState],
    commands: Vec<&'static KubectlCommand>,
) -> Vec<Outcome> {
    let mut calls = into_calls(attempt, objects, commands);
    let mut outcomes = vec![Outcome::Unclear; objects.len()];
    while !calls.is_empty() {
        let answers = attempt.ctx.run.jobs.map(&calls, |(options, shard)| {
            call(attempt, *options, &shard.iter().map(|at| objects[*at]).collect::<Vec<_>>())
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

/// Objects with equal options share calls. A flag that one of them needs is given to the others
/// too if they do not mind it, since two calls would not keep their order.
fn into_calls(
    attempt: &Attempt,
    objects: &[&ObjectState],
    commands: Vec<&'static KubectlCommand>,
) -> Vec<(SendOptions, Vec<usize>)> {
    let lacks_namespace = |state: &&ObjectState| {
        state.object.written_namespace().is_empty() && !state.object.id.namespace.is_empty()
    };
    let any_needs_namespace = objects.iter().any(lacks_namespace);
    let is_validated = objects.iter().all(|state| state.has_valid_fields == Some(true));
    let validation = if is_validated { Validation::Ignore } else { attempt.ctx.run.options.validation };
    let mut by_options: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (at, (state, command)) in objects.iter().zip(commands).enumerate() {
        let options = SendOptions {
            command,
            as_json: (attempt.is_diff() || state.is_hook_job()) && !command.is_delete()
                || state.change().is_in_doubt(),
            validation,
            needs_namespace: any_needs_namespace
                && [attempt.client.namespace(), ""].contains(&state.object.id.namespace.as_str()),
        };
        by_options.entry(options).or_default().push(at);
    }
    let calls = by_options.iter().flat_map(|(options, members)| {
        batches::split_into_shards(members, attempt.ctx.run.options.jobs)
            .map(|shard| (*options, shard.to_vec()))
    });
    calls.collect()
}

fn call(attempt: &Attempt, options: SendOptions, objects: &[&ObjectState]) -> Vec<Outcome> {
    let events = attempt.ctx.run.events;
    // The first separator keeps kubectl from taking the stream for JSON.
    let documents: String = objects.iter().map(|state| format!("---\n{}", state.document())).collect();
    let finished = match attempt.writes().kubectl(options, &documents) {
        Ok(finished) => finished,
        Err(error) => return vec![Outcome::Failed(error); objects.len()],
    };
    let ids: Vec<_> = objects.iter().map(|state| &state.object.id).collect();
    let result = outcome::parse(options.command, &ids, options.as_json, &finished);
    attempt.server_warnings(result.warnings);
    for remark in &result.remarks {
        if classify::is_takeover_warning(remark) {
            events.note("taking over objects that lack kubectl's last-applied annotation; an apply adds it");
        } else {
            events.warn(remark);
        }
    }
    for line in &result.stray_lines {
        events.emit_output(attempt.ctx.step.index, line);
    }
    if !options.command.is_delete() {
        let is_written = |outcome: &&Outcome| matches!(outcome, Outcome::Line(_) | Outcome::Stored(_));
        attempt.progress(result.outcomes.iter().filter(is_written).count());
    }
    result.outcomes
}
