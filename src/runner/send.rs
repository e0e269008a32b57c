//! Hands objects to kubectl, over as many processes as pay off, and finds out what became of each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::observe;
use super::retry::{self, Next};
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::k8s::params::WriteParams;
use crate::kubectl::EarlyKubectl;
use crate::kubectl::answer::{self, Answer};
use crate::kubectl::{SendOptions, classify};
use crate::plan::batches;
use crate::plan::change::{Change, ChangeOptions};
use crate::plan::mode::APPLY;
use crate::plan::mode::CLIENT_SIDE_MANAGER;
use crate::plan::mode::KubectlCommand;
use crate::plan::outcome::{self, Outcome};
use crate::plan::planned::Planned;
use crate::report::ObjectAction;
use crate::run_options::Validation;
use crate::steps::step::Step;

/// Its writes are real or dry runs, as those of `writes` are.
pub struct Sender<'a> {
    pub writes: WriteClient<'a>,
    pub step: &'a Step,
    pub options: &'a ChangeOptions,
    /// Each answer has the object as the server stores it.
    pub wants_stored: bool,
    /// How many objects the live line counts up to, if it counts them.
    pub total: Option<usize>,
    pub done: AtomicUsize,
    pub early: Mutex<Option<EarlyKubectl>>,
}

/// Starts the kubectl that most edits need, so that it is ready when the objects have been read.
pub fn start_for_edit(client: &Client) -> Option<EarlyKubectl> {
    let needs_namespace = client.options.namespace.is_some();
    let options =
        SendOptions { command: &APPLY, as_json: false, validation: Validation::Ignore, needs_namespace };
    client.connection.kubectl.start_early(options, &client.info.context, &client.cancel)
}

/// Starts the kubectl that a step's writes most likely need, while the guards still wait for the server. It is not known
/// yet whether a hook is due, and the fields are expected to pass their check.
pub fn start_early(client: &Client, objects: &[Planned]) -> Option<EarlyKubectl> {
    let writes = Vec::from_iter(objects.iter().filter(|it| it.command().is_some() && it.hook.is_none()));
    let options =
        *options_of(client, &writes, batches::commands(&writes), Validation::Ignore, false).first()?;
    client.connection.kubectl.start_early(options, &client.info.context, &client.cancel)
}

/// How each object is sent. A flag that one of them needs is given to the others too if they do not mind it, since two
/// calls would not keep their order.
fn options_of(
    client: &Client,
    objects: &[&Planned],
    commands: Vec<&'static KubectlCommand>,
    validation: Validation,
    wants_stored: bool,
) -> Vec<SendOptions> {
    let any_needs_namespace = objects
        .iter()
        .any(|it| it.object.written_namespace().is_empty() && !it.object.id.namespace.is_empty());
    let options = |(planned, command): (&&Planned, &'static KubectlCommand)| SendOptions {
        command,
        as_json: (wants_stored || planned.is_hook_job()) && !command.is_delete()
            || planned.change().needs_server_comparison(),
        validation,
        needs_namespace: any_needs_namespace
            && [client.namespace(), ""].contains(&planned.object.id.namespace.as_str()),
    };
    objects.iter().zip(commands).map(options).collect()
}

impl<'a> Sender<'a> {
    pub fn new(writes: WriteClient<'a>, step: &'a Step, options: &'a ChangeOptions) -> Self {
        Self { writes, step, options, wants_stored: false, total: None, done: 0.into(), early: None.into() }
    }

    /// Repeats `try_once` until each object has a result that another try would not change, or until `--timeout`.
    /// `after_reread` gets each object that has been read again for a retry, and what it was before.
    pub fn with_retries(
        &self,
        batch: &mut [&mut Outcome],
        try_once: impl Fn(&mut [&mut Outcome]),
        after_reread: impl Fn(&mut Outcome, &Outcome),
    ) {
        let (client, batch) = (self.writes.client, &mut outcome::pending(batch, |_| true));
        let mut backoff = client.backoff();
        loop {
            try_once(batch);
            let (mut retries, mut has_fallback) = (Vec::new(), false);
            for outcome in batch.iter_mut().map(|outcome| &mut **outcome) {
                match outcome.error().map(|error| retry::after_error(outcome, error, self.options)) {
                    Some(Next::Fallback(change)) => {
                        outcome.retry_with(change);
                        has_fallback = true;
                    }
                    Some(Next::Retry) => retries.push(outcome),
                    Some(Next::Fail) | None => {}
                }
            }
            if has_fallback {
                continue;
            }
            let Some((id, error)) =
                retries.first().and_then(|outcome| Some((&outcome.object.id, outcome.error()?)))
            else {
                return;
            };
            client.events.note_retry(self.step.timeout, &format!("{id}: {error}"));
            client.events.progress(self.step, format!("retrying {id}"));
            if !backoff.sleep_before_retry().unwrap_or(false) {
                return;
            }
            let before = Vec::from_iter(retries.iter().map(|outcome| Outcome::clone(outcome)));
            self.read_again(&mut retries);
            retries.into_iter().zip(before).for_each(|(outcome, before)| after_reread(outcome, &before));
        }
    }

    pub fn read_again(&self, objects: &mut [&mut Outcome]) {
        outcome::replan(objects, self.options, |plans| {
            observe::refetch_live(self.writes.client, self.options, plans)
        });
    }

    /// Writes each pending object as its change says.
    pub fn write(&self, batch: &mut [&mut Outcome]) {
        self.put(outcome::pending(batch, |_| true));
        let mut objects = outcome::pending(batch, |_| true);
        let commands = batches::commands(&Vec::from_iter(objects.iter().map(|outcome| &***outcome)));
        let answers = self.send_to_kubectl(&mut objects, commands);
        for (outcome, answer) in objects.into_iter().zip(answers) {
            let is_handover = outcome.change().write().is_some_and(|write| write.is_handover);
            let expected = outcome.expected_action();
            match answer {
                Answer::Line(line) if !is_handover => {
                    let said =
                        if outcome.deletion().is_some() { None } else { answer::action_of_line(&line) };
                    outcome.succeed_with_line(said.unwrap_or(expected), line);
                }
                Answer::Failed(error) => outcome.fail(error),
                Answer::Nothing => outcome.succeed(ObjectAction::Skipped, None),
                Answer::Stored(stored) if outcome.change().was_no_op(outcome.live(), &stored) => {
                    outcome.succeed(ObjectAction::Unchanged, None)
                }
                Answer::Stored(stored) => outcome.succeed(expected, Some(stored)),
                _ => outcome.succeed(expected, None),
            }
        }
    }

    /// Stores whole objects: a merge of our own, or the preparation for an apply.
    fn put(&self, mut objects: Vec<&mut Outcome>) {
        let (client, is_dry_run) = (self.writes.client, self.writes.is_dry_run());
        let params = WriteParams { manager: CLIENT_SIDE_MANAGER, validation: client.options.validation };
        objects.retain(|outcome| outcome.change().to_put(is_dry_run).is_some());
        client.connection.jobs.map(objects, |outcome| {
            let (Some(address), Some(object)) = (outcome.address(), outcome.change().to_put(is_dry_run))
            else {
                return;
            };
            match self.writes.update(address, object, &params) {
                Ok(reply) => {
                    match outcome.change() {
                        Change::Send(_) if !is_dry_run => outcome.set_prepared(),
                        _ => outcome.succeed(ObjectAction::Configured, reply.json().ok()),
                    }
                    self.pass_on_warnings(outcome, &reply.warnings);
                }
                Err(error) => outcome.fail(error),
            }
        });
    }

    pub fn pass_on_warnings(&self, outcome: &mut Outcome, warnings: &[String]) {
        outcome.has_server_warning |= !warnings.is_empty();
        warnings.iter().for_each(|warning| self.writes.client.events.warn(warning));
    }

    /// Gives each object to kubectl with its command. The answers are in order, and none is unclear.
    pub fn send_to_kubectl(
        &self,
        objects: &mut [&mut Outcome],
        commands: Vec<&'static KubectlCommand>,
    ) -> Vec<Answer> {
        let mut calls = self.plan_calls(objects, commands);
        let mut answers = vec![Answer::Unclear; objects.len()];
        while !calls.is_empty() {
            let results = self.writes.client.connection.jobs.map(&calls, |(options, shard)| {
                self.call(*options, &Vec::from_iter(shard.iter().map(|at| &*objects[*at])))
            });
            for ((options, shard), (results, warnings)) in std::mem::take(&mut calls).into_iter().zip(results)
            {
                self.pass_on_warnings(objects[shard[0]], &warnings);
                for (at, answer) in shard.iter().zip(results) {
                    answers[*at] = answer;
                }
                let unclear: Vec<_> =
                    shard.iter().copied().filter(|at| answers[*at] == Answer::Unclear).collect();
                // Each round has fewer objects in a call, and one object alone is never unclear.
                let size = if unclear.len() == shard.len() { 1 } else { shard.len() };
                calls.extend(unclear.chunks(size).map(|part| (options, part.to_vec())));
            }
        }
        answers
    }

    /// Objects with equal options share calls.
    fn plan_calls(
        &self,
        objects: &[&mut Outcome],
        commands: Vec<&'static KubectlCommand>,
    ) -> Vec<(SendOptions, Vec<usize>)> {
        let client = self.writes.client;
        let is_validated = objects.iter().all(|outcome| outcome.has_valid_fields == Some(true));
        let validation = if is_validated { Validation::Ignore } else { client.options.validation };
        let mut by_options: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let objects = Vec::from_iter(objects.iter().map(|outcome| &***outcome));
        for (at, options) in
            options_of(client, &objects, commands, validation, self.wants_stored).into_iter().enumerate()
        {
            by_options.entry(options).or_default().push(at);
        }
        let calls = by_options.iter().flat_map(|(options, members)| {
            batches::split_into_shards(members, client.options.jobs).map(|shard| (*options, shard.to_vec()))
        });
        calls.collect()
    }

    /// One kubectl. Gives an answer for each object, and the server's warnings.
    fn call(&self, options: SendOptions, objects: &[&Outcome]) -> (Vec<Answer>, Vec<String>) {
        let events = self.writes.client.events;
        // The first separator keeps kubectl from taking the stream for JSON.
        let documents: String =
            objects.iter().map(|outcome| format!("---\n{}", outcome.document())).collect();
        let started = self.early.lock().take_if(|early| early.fits(options));
        let finished = match self.writes.kubectl(options, &documents, started) {
            Ok(finished) => finished,
            Err(error) => return (vec![Answer::Failed(error); objects.len()], Vec::new()),
        };
        let ids: Vec<_> = objects.iter().map(|outcome| &outcome.object.id).collect();
        let result = answer::parse(options.command, &ids, options.as_json, &finished);
        for remark in &result.remarks {
            if classify::is_takeover_warning(remark) {
                events.note(
                    "taking over objects that lack kubectl's last-applied annotation; an apply adds it",
                );
            } else {
                events.warn(remark);
            }
        }
        for line in &result.stray_lines {
            events.emit_output(self.step.index, line);
        }
        if !options.command.is_delete() {
            self.count(
                result.answers.iter().filter(|it| matches!(it, Answer::Line(_) | Answer::Stored(_))).count(),
            );
        }
        (result.answers, result.warnings)
    }

    /// Shows that more objects are through.
    pub fn count(&self, objects: usize) {
        if let Some(total) = self.total {
            let done = (self.done.fetch_add(objects, Ordering::Relaxed) + objects).min(total);
            self.writes.client.events.progress(self.step, format!("applying, {done} of {total} objects"));
        }
    }
}
