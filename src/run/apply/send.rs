//! Hands objects to kubectl, over as many processes as pay off, and finds out what became of each.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::Writer;
use super::item::Item;
use crate::model::format::yaml;
use crate::model::k8s::object::{LAST_APPLIED, ObjectId};
use crate::model::mode::KubectlCommand;
use crate::run::pool;
use crate::tool::kubectl::SendOptions;
use crate::tool::kubectl::outcome::{self, Outcome};

pub struct Request<'a> {
    pub id: ObjectId,
    pub text: Cow<'a, str>,
    pub way: SendOptions,
    /// It is tried in another namespace than its own.
    pub is_stand_in: bool,
    /// It counts toward the step's progress.
    pub counts: bool,
}

impl<'a> Request<'a> {
    pub fn for_item(item: &'a Item, command: &'static KubectlCommand, dry_run: bool, as_json: bool) -> Self {
        let body = item.change.write().and_then(|write| write.body.as_ref());
        let text =
            body.map_or(Cow::Borrowed(item.object.text.as_str()), |body| yaml::as_document(body).into());
        let way = SendOptions {
            command,
            dry_run,
            as_json,
            needs_namespace: item.object.written_namespace().is_empty(),
        };
        Self { id: item.object.id.clone(), text, way, is_stand_in: false, counts: false }
    }

    pub fn with_body(self, body: &Value) -> Self {
        Self { text: yaml::as_document(body).into(), ..self }
    }
}

impl Writer<'_> {
    /// The outcomes are in the order of the requests, and none is unclear.
    pub(super) fn send(&self, requests: Vec<Request>) -> Vec<Outcome> {
        let jobs = self.ctx.run.options.jobs;
        let default = &self.cluster.context.namespace;
        let any_needs_namespace =
            requests.iter().any(|request| request.way.needs_namespace && !request.id.namespace.is_empty());
        let mut batches: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut twins: HashMap<_, usize> = HashMap::new();
        for (at, request) in requests.iter().enumerate() {
            // An object that does not mind the flag shares the call of those that need it.
            let needs_namespace =
                any_needs_namespace && [default, ""].contains(&request.id.namespace.as_str());
            // Stand-ins from two namespaces can have one identity, and one call could not tell them apart.
            let twin = *twins.entry(&request.id).and_modify(|count| *count += 1).or_default();
            batches.entry((SendOptions { needs_namespace, ..request.way }, twin)).or_default().push(at);
        }
        let shards = batches.iter().flat_map(|((way, _), batch)| {
            pool::shards(batch, pool::WRITE_SHARD, jobs).map(|shard| (*way, shard.to_vec()))
        });
        let mut calls: Vec<_> = shards.collect();
        let mut outcomes = vec![Outcome::Unclear; requests.len()];
        while !calls.is_empty() {
            let answers = pool::map(jobs, &calls, |(way, shard)| {
                self.call(*way, &shard.iter().map(|at| &requests[*at]).collect::<Vec<_>>())
            });
            for ((way, shard), answer) in std::mem::take(&mut calls).into_iter().zip(answers) {
                shard.iter().zip(answer).for_each(|(at, outcome)| outcomes[*at] = outcome);
                let unclear: Vec<_> =
                    shard.iter().copied().filter(|at| outcomes[*at] == Outcome::Unclear).collect();
                // Each round has fewer objects in a call, and one object alone is never unclear.
                let size = if unclear.len() == shard.len() { 1 } else { shard.len() };
                calls.extend(unclear.chunks(size).map(|part| (way, part.to_vec())));
            }
        }
        outcomes
    }

    fn call(&self, way: SendOptions, requests: &[&Request]) -> Vec<Outcome> {
        let events = self.ctx.run.events;
        // The first separator keeps kubectl from taking the stream for JSON.
        let documents: String = requests.iter().flat_map(|request| ["---\n", &request.text]).collect();
        let finished = match self.cluster.send(way, &documents) {
            Ok(finished) => finished,
            Err(error) => return vec![Outcome::Failed(error); requests.len()],
        };
        let ids: Vec<_> = requests.iter().map(|request| &request.id).collect();
        let mut verdict = outcome::parse(way.command, &ids, way.as_json, &finished);
        verdict
            .warnings
            .retain(|warning| !(requests[0].is_stand_in && warning.starts_with("would violate PodSecurity")));
        self.pass_on_warnings(verdict.warnings);
        verdict.remarks.iter().for_each(|remark| events.warn(remark));
        verdict.stray_lines.iter().for_each(|line| events.emit_output(self.ctx.index, line));
        if requests[0].counts {
            self.advance(
                verdict
                    .outcomes
                    .iter()
                    .filter(|outcome| matches!(outcome, Outcome::Line(_) | Outcome::Stored(_)))
                    .count(),
            );
        }
        verdict.outcomes
    }

    pub(super) fn pass_on_warnings(&self, warnings: Vec<String>) {
        for warning in warnings {
            // That one is kubectl's own, about adopting an object.
            let is_the_servers = !warning.contains(LAST_APPLIED[2]);
            self.has_warned.fetch_or(is_the_servers, Ordering::Relaxed);
            self.ctx.run.events.warn(warning);
        }
    }
}
