//! Asks the server what writes would do. It stores nothing, and changes nothing that it is given.

use std::collections::BTreeSet;

use super::dry_run;
use super::pending::PendingWrites;
use crate::command::View;
use crate::error::{Cause, Detail};
use crate::k8s::live::Live;
use crate::k8s::object::ObjectId;
use crate::k8s::{json, kinds};
use crate::kubectl::classify;
use crate::plan::outcome::{self, Outcome};
use crate::report::ObjectAction;
use crate::runner::replace::{self, Replacer};
use crate::runner::replacement;
use crate::runner::send::Sender;
use crate::sys::pool;

pub struct Predictor<'a> {
    /// Its writes are dry runs.
    pub sender: Sender<'a>,
    pub replacer: &'a Replacer<'a>,
    /// What a real run would have written by then.
    pub pending: &'a PendingWrites,
    /// What the outcomes are shown as. With `None`, the only question is whether the writes would pass.
    pub view: Option<View>,
}

impl Predictor<'_> {
    /// The outcome of each of the `members`, which are positions among the objects.
    pub fn predict(&self, objects: &[Outcome], members: &[usize]) -> Vec<Outcome> {
        let mut predicted = Vec::from_iter(members.iter().map(|at| objects[*at].clone()));
        self.sender.with_retries(
            &mut Vec::from_iter(&mut predicted),
            |batch| self.try_once(batch),
            |outcome, _| outcome.clear(),
        );
        predicted
    }

    /// Gives each pending object a result. Each part takes the objects that are still pending, so all have a result
    /// at the end.
    fn try_once(&self, batch: &mut [&mut Outcome]) {
        let mut objects = outcome::pending(batch, |_| true);
        objects.iter_mut().for_each(|outcome| self.settle_without_request(outcome));
        self.sender.count(objects.iter().filter(|outcome| !outcome.is_pending()).count());
        self.try_in_fallback_namespace(outcome::pending(batch, |outcome| {
            self.pending.has_namespace(&outcome.object.id.namespace)
        }));
        self.try_replacements(&mut outcome::pending(batch, |outcome| outcome.is_replacement()));
        self.sender.write(batch);
        // Only a dry run meets these errors.
        for outcome in batch {
            if let Some(error) = outcome
                .error()
                .filter(|it| outcome.awaits_namespace(it) || self.pending.would_resolve(&outcome.object, it))
            {
                let what = format!(
                    "{}, which needs something that the plan has yet to write: {error}",
                    outcome.object.id
                );
                self.assume_success(outcome, Some(what));
            }
        }
    }

    fn settle_without_request(&self, outcome: &mut Outcome) {
        let is_refused = outcome.change().write().is_some_and(|write| write.refusal.is_some());
        match outcome.live() {
            live if live.is_being_deleted() && !outcome.is_idle_hook() => {
                self.note(format!(
                    "{} is being deleted; a real run would wait until it is gone",
                    outcome.object.id
                ));
                outcome.succeed(ObjectAction::Created, None)
            }
            // A diff has to know the live object, even where a write could go without.
            Live::Unknown(error) if self.sender.wants_stored && !outcome.is_unserved() => {
                outcome.fail(error.clone())
            }
            // A diff first asks whether the object may be deleted.
            _ if self.view == Some(View::Status) && outcome.is_replaced_by_the_same() => {
                outcome.succeed(ObjectAction::Unchanged, None)
            }
            _ if outcome.is_write() && !is_refused && self.has_pending_kind(outcome) => {
                self.assume_success(outcome, None)
            }
            _ => outcome.settle_without_request(),
        }
    }

    fn note(&self, text: String) {
        self.view.inspect(|_| self.sender.writes.client.events.note(text));
    }

    /// Counts a write as good, although a dry run cannot show it. `unvalidated` is for a note.
    fn assume_success(&self, outcome: &mut Outcome, unvalidated: Option<String>) {
        unvalidated.into_iter().for_each(|what| self.note(format!("the server could not validate {what}")));
        let is_replaced = outcome.is_replacement() && outcome.may_exist();
        outcome.succeed(if is_replaced { ObjectAction::Replaced } else { outcome.expected_action() }, None);
    }

    /// Whether the plan would first create or change the CRD or APIService of the object's kind.
    fn has_pending_kind(&self, outcome: &Outcome) -> bool {
        let id = &outcome.object.id;
        if outcome.is_unserved() {
            self.pending.has_api_service(&id.group) || outcome.planned_resource().is_some()
        } else {
            self.pending.has_kind(id)
        }
    }

    /// Names the kinds of the objects that have passed unseen.
    pub fn note_unvalidated_kinds(&self, objects: &[Outcome]) {
        let unseen = objects.iter().filter(|outcome| outcome.has_changed() && self.has_pending_kind(outcome));
        let kinds =
            Vec::from_iter(BTreeSet::from_iter(unseen.map(|outcome| outcome.object.id.kind.as_str())))
                .join(", ");
        if !kinds.is_empty() {
            self.note(format!("the server could not validate the objects of kind {kinds}, as the plan would create or change their CRD"));
        }
    }

    /// The old object stays, so its replacement is validated and not sent.
    fn try_replacements(&self, objects: &mut [&mut Outcome]) {
        self.replacer.validate(outcome::pending(objects, |outcome| outcome.cascade.is_none()));
        if self.sender.wants_stored {
            let same = outcome::pending(objects, |outcome| outcome.is_replaced_by_the_same());
            same.into_iter().for_each(|outcome| outcome.succeed(ObjectAction::Unchanged, None));
        }
        if self.view.is_some() {
            replace::delete(&self.sender, objects);
        }
        // The server tells what it would store only for a name that is free, and not while the old object has a port or
        // the quota.
        pool::REQUESTS.map(outcome::pending(objects, |_| true).into_iter().enumerate(), |(at, outcome)| {
            let alias = format!("yconverge-preview-{at}");
            let mut stored = self
                .sender
                .wants_stored
                .then(|| dry_run::stored_as(self.sender.writes.client, outcome, &alias))
                .flatten();
            stored.iter_mut().for_each(|stored| replacement::rename(stored, &alias, &outcome.object.id.name));
            outcome.succeed(outcome.expected_action(), stored);
        });
    }

    /// Has the server judge the objects in a namespace that exists.
    fn try_in_fallback_namespace(&self, objects: Vec<&mut Outcome>) {
        if objects.is_empty() {
            return;
        }
        let client = self.sender.writes.client;
        let is_usable = |name: &&str| {
            *name != "default" && !self.pending.has_namespace(name) && !client.lacks_namespace(name)
        };
        let fallback = Some(client.namespace()).filter(is_usable).unwrap_or("default");
        let try_there = |outcome: &mut Outcome| {
            let id = outcome.object.id.clone();
            let mut body = outcome.source().clone();
            json::set(&mut body, &["metadata", "namespace"], fallback.into());
            match dry_run::create(
                client,
                outcome,
                &ObjectId { namespace: fallback.into(), ..id.clone() },
                &body,
            ) {
                // The quotas and policies of that namespace say nothing about the new one.
                Err(error) if error.cause == Cause::Forbidden || error.has(&Detail::DeniedInNamespace) => {
                    let what = format!("{id} in full, as it was tried in the namespace {fallback}: {error}");
                    self.assume_success(outcome, Some(what))
                }
                Err(error) if error.has(&Detail::NoDryRun) => {
                    self.assume_success(outcome, Some(format!("{id}: {error}")))
                }
                // AlreadyExists comes after validation, so the object is valid.
                Err(error) if error.cause == Cause::AlreadyExists => {
                    outcome.succeed(ObjectAction::Created, None)
                }
                Err(error) => outcome.fail(error),
                Ok(mut reply) => {
                    // A Pod would show the defaults of that namespace's LimitRange.
                    let stored = reply
                        .json()
                        .ok()
                        .filter(|_| self.sender.wants_stored && id.group_kind() != kinds::POD);
                    reply.warnings.retain(|warning| !classify::is_pod_security_warning(warning));
                    self.sender.pass_on_warnings(outcome, &reply.warnings);
                    outcome.succeed(
                        ObjectAction::Created,
                        stored.map(|stored| outcome.object.with_namespace(stored)),
                    );
                }
            }
        };
        pool::REQUESTS.map(objects, try_there);
    }
}
