//! What comes before the create of a replacement: validating it, and deleting the old object.

use serde_json::{Value, json};

use super::Writer;
use super::item::Item;
use super::send::Request;
use super::settle::{WriteMode, open};
use crate::model::error::Cause;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::k8s::{json, kinds};
use crate::model::mode::{CREATE_BARE, DELETE, DELETE_PODS_FIRST, Existing};
use crate::plan::apply::replace;
use crate::run::pool;
use crate::tool::kubectl::outcome::Outcome;

fn is_job(item: &Item) -> bool {
    item.object.id.group_kind() == kinds::JOB
}

impl Writer<'_> {
    /// Has the server validate each new object while the old one is still there.
    pub(super) fn validate(&self, items: Vec<&mut Item>, pass: WriteMode) {
        let requests = items.iter().map(|item| {
            let request = Request::for_item(item, &CREATE_BARE, true, false);
            match item.live.value().and_then(|old| replace::without_held_ports(item.source(), &old)) {
                Some(copy) => request.with_body(&copy),
                None => request,
            }
        });
        let outcomes = self.send(requests.collect());
        for (item, outcome) in items.into_iter().zip(outcomes) {
            let old = item.live.value().unwrap_or_default();
            match outcome {
                Outcome::Failed(error) if !replace::is_caused_by_old_object(&error, &old) => {
                    self.fail(item, error, pass)
                }
                _ => item.is_validated = true,
            }
        }
    }

    /// Deletes the old objects and waits until they are gone. A dry run ends here, as the create
    /// would find them still there.
    pub(super) fn make_way(&self, mut items: Vec<&mut Item>, pass: WriteMode) {
        if pass != WriteMode::Preflight {
            let has_replace_mode = |item: &&mut Item| item.object.mode.spec().existing == Existing::Replace;
            let (by_name, by_uid): (Vec<_>, Vec<_>) =
                open(&mut items).into_iter().partition(has_replace_mode);
            self.delete_by_name(by_name, pass != WriteMode::Apply);
            pool::map(self.ctx.run.options.jobs, by_uid, |item| {
                self.delete_by_uid(item, pass != WriteMode::Apply)
            });
        }
        let items = open(&mut items);
        if pass != WriteMode::Apply {
            let stored = self.preview_under_alias(&items);
            for (item, stored) in items.into_iter().zip(stored) {
                item.succeed(item.expected_action(), true, stored);
            }
            return;
        }
        let wanted: Vec<_> = items.iter().filter_map(|item| item.wanted()).collect();
        let mut stuck = self.ctx.run.await_gone(self.cluster, &wanted);
        for item in items {
            if let Some(error) = stuck.remove(&item.object.id) {
                item.fail(error);
            }
        }
    }

    fn delete_by_name(&self, items: Vec<&mut Item>, is_dry_run: bool) {
        let command = |item: &Item| if is_job(item) { &DELETE_PODS_FIRST } else { &DELETE };
        let requests = items.iter().map(|item| Request::for_item(item, command(item), is_dry_run, false));
        let outcomes = self.send(requests.collect());
        for (item, outcome) in items.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Line(line) => item.deletion = Some(line),
                Outcome::Failed(error) => item.fail(error),
                _ if item.deletion.is_none() => item.live = Live::Missing,
                _ => {}
            }
        }
    }

    fn delete_by_uid(&self, item: &mut Item, is_dry_run: bool) {
        let uid = json!({"uid": item.live.uid()});
        match self.cluster.delete_raw(&item.path(), uid, is_job(item), is_dry_run) {
            Err(error) if error.cause != Cause::NotFound => item.fail(error),
            _ => item.deletion = Some(deletion_line(&item.object.id, is_dry_run)),
        }
    }

    /// For a diff, what the server would store. It tells only for a name that is free, and not
    /// while the old object holds a port or the quota.
    fn preview_under_alias(&self, items: &[&mut Item]) -> Vec<Option<Value>> {
        if !self.is_diff() {
            return vec![None; items.len()];
        }
        let alias = |at: usize| format!("yconverge-preview-{at}");
        let requests = items.iter().enumerate().map(|(at, item)| {
            let mut copy = item.source().clone();
            json::set(&mut copy, &["metadata", "name"], alias(at).into());
            let mut request = Request::for_item(item, &CREATE_BARE, true, true).with_body(&copy);
            request.id.name = alias(at);
            request
        });
        let stored = |(at, outcome)| {
            let Outcome::Stored(mut stored) = outcome else { return None };
            replace::rename(&mut stored, &alias(at), &items[at].object.id.name);
            Some(stored)
        };
        self.send(requests.collect()).into_iter().enumerate().map(stored).collect()
    }
}

/// As kubectl 1.34 words it, for a delete that did not go through `kubectl delete -f`.
pub fn deletion_line(id: &ObjectId, is_dry_run: bool) -> String {
    let place =
        if id.namespace.is_empty() { String::new() } else { format!(" from {} namespace", id.namespace) };
    let suffix = if is_dry_run { " (server dry run)" } else { "" };
    format!("{} \"{}\" deleted{place}{suffix}", id.kubectl_kind(), id.name)
}
