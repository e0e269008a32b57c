//! One try at each object's change. A dry run takes the same path as far as the server lets it.

use super::Writer;
use super::item::{Done, Item};
use super::look::fail_if_unserved;
use super::replace::deletion_line;
use super::send::Request;
use super::settle::{WriteMode, open};
use crate::model::error::{ApiError, Cause};
use crate::model::k8s::live::Live;
use crate::model::mode::{APPLY, APPLY_NEW, CLIENT_SIDE_MANAGER};
use crate::model::options::Intent;
use crate::model::report::ObjectAction;
use crate::plan::apply::change::{self, Change};
use crate::plan::apply::{groups, replace};
use crate::run::cluster::discovery::gvk_of;
use crate::run::pool;
use crate::tool::kubectl::outcome::{self, Outcome};
use crate::tool::kubectl::stderr;

/// New plain objects go by `kubectl create` from this many on. Fewer are not worth a call of their own.
const MIN_OBJECTS_FOR_CREATE: usize = 5;

fn those<'a>(items: &'a mut [&mut Item], is_chosen: impl Fn(&Item) -> bool) -> Vec<&'a mut Item> {
    open(items).into_iter().filter(|item| is_chosen(item)).collect()
}

fn is_replacement(item: &Item) -> bool {
    matches!(item.change, Change::Replace(_))
}

impl Writer<'_> {
    /// Each phase takes the items that are still open, so all have an outcome at the end.
    pub(super) fn attempt(&self, items: &mut [&mut Item], pass: WriteMode) {
        items.iter_mut().for_each(|item| self.triage(item, pass));
        self.advance(items.iter().filter(|item| pass != WriteMode::Preflight && !item.is_open()).count());
        if pass != WriteMode::Apply {
            let is_homeless = |item: &Item| self.pending_writes.has_namespace(&item.object.id.namespace);
            self.try_elsewhere(those(items, is_homeless), pass);
        }
        self.validate(those(items, |item| is_replacement(item) && !item.is_validated), pass);
        self.make_way(those(items, is_replacement), pass);
        pool::map(self.ctx.run.options.jobs, open(items), |item| self.store(item, pass));
        self.write(open(items), pass);
    }

    pub(super) fn is_diff(&self) -> bool {
        self.ctx.run.options.intent == Intent::Diff
    }

    /// Settles what takes no request.
    fn triage(&self, item: &mut Item, pass: WriteMode) {
        let (id, is_dry_run) = (&item.object.id, pass != WriteMode::Apply);
        let is_promised = match item.is_unserved() {
            true => {
                self.pending_writes.has_api_service(&id.group)
                    || self.ctx.run.discovery.expected(&gvk_of(&item.object)).is_some()
            }
            false => self.pending_writes.has_kind(id),
        };
        match &item.change {
            _ if pass == WriteMode::DryRun && item.live.is_being_deleted() => {
                item.live = Live::Missing;
                self.assume(item, pass, None);
            }
            Change::Unchanged => item.succeed(ObjectAction::Unchanged, is_dry_run, None),
            Change::Leave => item.succeed(ObjectAction::Skipped, is_dry_run, None),
            Change::Replace(_)
                if self.is_diff()
                    && item.live.value().is_some_and(|live| change::is_same_source(&item.object, &live)) =>
            {
                item.succeed(ObjectAction::Unchanged, true, None);
            }
            _ if is_dry_run && is_promised => {
                self.unvalidated.lock().insert(id.kind.clone());
                self.assume(item, pass, None);
            }
            _ => fail_if_unserved(item),
        }
    }

    /// Counts a write as good although the server cannot judge it yet. `what` is for a note.
    pub(super) fn assume(&self, item: &mut Item, pass: WriteMode, what: Option<String>) {
        if pass == WriteMode::DryRun {
            if let Some(what) = what {
                self.ctx.run.events.note(format!("the server could not validate {what}"));
            }
            if is_replacement(item) && item.may_exist() {
                item.deletion = Some(deletion_line(&item.object.id, true));
            }
        }
        item.succeed(item.expected_action(), true, None);
    }

    pub(super) fn fail(&self, item: &mut Item, error: ApiError, pass: WriteMode) {
        if pass != WriteMode::Apply && self.pending_writes.excuses(&error) {
            let what =
                format!("{}, which needs something that the plan has yet to write: {error}", item.object.id);
            return self.assume(item, pass, Some(what));
        }
        item.fail(error);
    }

    /// Stores a whole object: a merge of our own, or the preparation for an apply.
    fn store(&self, item: &mut Item, pass: WriteMode) {
        let is_dry_run = pass != WriteMode::Apply;
        let object = match &item.change {
            Change::Store(object) => &**object,
            Change::Send(write) if !is_dry_run && let Some(preparation) = &write.preparation => {
                &preparation.stored
            }
            _ => return,
        };
        let stored = self
            .cluster
            .replace_raw(&item.path(), object, CLIENT_SIDE_MANAGER, is_dry_run)
            .and_then(|finished| {
                self.pass_on_warnings(stderr::parse(&finished.stderr).warnings);
                outcome::json_answer(finished)
            });
        match (stored, &mut item.change) {
            (Err(error), _) => self.fail(item, error, pass),
            (Ok(_), Change::Send(write)) => write.preparation = None,
            (Ok(stored), _) => item.succeed(ObjectAction::Configured, is_dry_run, Some(stored)),
        }
    }

    fn write(&self, items: Vec<&mut Item>, pass: WriteMode) {
        let is_dry_run = pass != WriteMode::Apply;
        let is_new_apply = |item: &Item| item.command() == Some(&APPLY) && !item.may_exist();
        let new = items.iter().filter(|item| is_new_apply(item)).count();
        // Two calls run side by side, so objects of several waves have to stay in one.
        let is_one_wave =
            items.iter().all(|item| groups::wave(&item.object.id) == groups::wave(&items[0].object.id));
        let has_many_new = new >= MIN_OBJECTS_FOR_CREATE && (new == items.len() || is_one_wave);
        let requests = items.iter().map(|item| {
            let command = if has_many_new && is_new_apply(item) {
                &APPLY_NEW
            } else {
                item.command().unwrap_or(&APPLY)
            };
            Request {
                counts: pass != WriteMode::Preflight,
                ..Request::for_item(item, command, is_dry_run, self.is_diff())
            }
        });
        let outcomes = self.send(requests.collect());
        for (item, outcome) in items.into_iter().zip(outcomes) {
            let is_handover = item.change.write().is_some_and(|write| write.is_handover);
            match outcome {
                Outcome::Line(line) if !is_handover => {
                    item.outcome =
                        Some(Ok(Done { action: action_of(&line, item), line: Some(line), stored: None }));
                }
                // The quota's controller has yet to notice that the old object is gone.
                Outcome::Failed(error) if item.deletion.is_some() && replace::is_over_quota(&error) => {
                    item.fail(ApiError { cause: Cause::Unavailable, ..error });
                }
                Outcome::Failed(error) => self.fail(item, error, pass),
                Outcome::Nothing => item.succeed(ObjectAction::Skipped, is_dry_run, None),
                Outcome::Stored(stored) => item.succeed(item.expected_action(), is_dry_run, Some(stored)),
                _ => item.succeed(item.expected_action(), is_dry_run, None),
            }
        }
    }
}

fn action_of(line: &str, item: &Item) -> ObjectAction {
    match line.trim_end_matches(" (server dry run)").rsplit(' ').next() {
        Some("unchanged") => ObjectAction::Unchanged,
        Some("created") if item.deletion.is_none() => ObjectAction::Created,
        _ => item.expected_action(),
    }
}
