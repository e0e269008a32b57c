//! Tries a set of writes until each has an outcome that another try would not change.

use super::Writer;
use super::item::Item;
use super::look::refresh;
use crate::model::error::{ApiError, Cause};
use crate::model::mode::{APPLY, APPLY_WITH_SCHEMA, FORCE, SERVER_SIDE};
use crate::plan::apply::change::{self, Change};
use crate::plan::apply::replace;
use crate::plan::drift::managed_fields;

#[derive(Clone, Copy, PartialEq)]
pub enum WriteMode {
    Apply,
    /// A dry run before the real one. Only its failures count.
    Preflight,
    DryRun,
}

impl Writer<'_> {
    /// Gives every item an outcome.
    pub(super) fn settle(&self, items: &mut [&mut Item], pass: WriteMode) {
        let run = self.ctx.run;
        let mut backoff = run.backoff();
        loop {
            self.attempt(&mut open(items), pass);
            items.iter_mut().for_each(|item| self.adapt(item));
            if items.iter().any(|item| item.is_open()) {
                continue;
            }
            let is_passing = |item: &&mut Item| may_pass(item, pass);
            let mut again: Vec<_> = items.iter_mut().map(|item| &mut **item).filter(is_passing).collect();
            let Some((id, error)) = again.first().and_then(|item| Some((&item.object.id, item.error()?)))
            else {
                return;
            };
            run.note_retry(&format!("{id}: {error}"));
            self.ctx.progress(format!("retrying {id}"));
            if !backoff.again().unwrap_or(false) {
                return;
            }
            self.reconsider(&mut again, pass);
        }
    }

    /// Opens an item again if its fault shows another way to write it.
    fn adapt(&self, item: &mut Item) {
        let Some(Err(error)) = &item.outcome else { return };
        let live = item.live.value().unwrap_or_default();
        let are_ours = |rivals: &[String]| {
            !rivals.is_empty()
                && rivals.iter().all(|rival| managed_fields::is_our_earlier_write(rival, &live))
        };
        let may_recreate =
            self.ctx.run.options.recreate_immutable && !live.is_null() && !replace::would_lose_data(&live);
        match (&error.cause, &mut item.change) {
            (Cause::NeedsSchema, Change::Send(write)) if *write.command == APPLY => {
                write.command = &APPLY_WITH_SCHEMA
            }
            (Cause::OwnedBy(rivals), Change::Send(write))
                if *write.command == SERVER_SIDE && are_ours(rivals) =>
            {
                write.command = &FORCE;
            }
            (Cause::Immutable, change @ (Change::Send(_) | Change::Store(_))) if may_recreate => {
                *change = change::recreation(&item.object, &live, &self.autoscaled);
            }
            _ => return,
        }
        item.outcome = None;
    }

    /// Reads the objects again, as they may have changed, or a write without an answer may have landed.
    fn reconsider(&self, items: &mut [&mut Item], pass: WriteMode) {
        let before: Vec<_> =
            items.iter().map(|item| (item.expected_action(), item.live.uid().map(String::from))).collect();
        refresh(self.ctx.run, self.cluster, items);
        for (item, (action, old_uid)) in items.iter_mut().zip(before) {
            if item.live.is_being_deleted() && pass == WriteMode::Apply {
                item.fail(ApiError::new(Cause::Conflict, "it is being deleted"));
                continue;
            }
            item.outcome = None;
            self.decide(item);
            let is_new = item.live.uid() != old_uid.as_deref();
            let has_landed = match &item.change {
                Change::Unchanged => true,
                Change::Leave | Change::Replace(_) => {
                    is_new
                        && item.live.value().is_some_and(|live| change::is_same_source(&item.object, &live))
                }
                _ => false,
            };
            if has_landed && pass == WriteMode::Apply {
                item.succeed(action, false, None);
            }
        }
    }
}

pub fn open<'a>(items: &'a mut [&mut Item]) -> Vec<&'a mut Item> {
    items.iter_mut().map(|item| &mut **item).filter(|item| item.is_open()).collect()
}

fn may_pass(item: &Item, pass: WriteMode) -> bool {
    let Some(error) = item.error() else { return false };
    match error.cause {
        Cause::Conflict if item.pins_version() => false,
        Cause::Conflict | Cause::AlreadyExists => true,
        // A preview has written no CRD that could be about to appear.
        Cause::UnknownKind => pass != WriteMode::DryRun,
        _ => error.is_transient(),
    }
}
