//! Decides, before a step writes, whether its hooks run.
//!
//! They run together: if the step has something to write or to prune, if one of them has changed, if the last run did
//! not finish, or with `--force-apply`. Where that cannot be told, as without an inventory, they run.

use std::cell::OnceCell;

use anyhow::{Result, bail};
use parking_lot::MutexGuard;

use super::annotations::{HookTrigger, Phase};
use super::markers::{self, Marker};
use super::{due, hook, waves};
use crate::cluster::client::Client;
use crate::cluster::write_client::WriteClient;
use crate::command::Removal;
use crate::command::View;
use crate::context::StepContext;
use crate::drift::{self, managed_fields};
use crate::helm::releases::Release;
use crate::inventory::format::{HookRecord, ReleaseState, Unfinished};
use crate::inventory::store::InventoryStore;
use crate::k8s::object::SourceId;
use crate::plan::change::{Change, ChangeOptions};
use crate::plan::outcome::Outcome;
use crate::plan::planned::Planned;
use crate::preview::dry_run;
use crate::prune::facts;
use crate::runner::send::Sender;
use crate::steps::step::Step;

/// What is known about a step's earlier runs.
pub struct HookState<'a> {
    ctx: StepContext<'a>,
    client: &'a Client<'a>,
    has_hooks: bool,
    /// One for each chart, and a last one for the other objects if a hook among them tells an install from an upgrade.
    releases: Vec<Release>,
    /// `None` without an inventory.
    record: Option<HookRecord>,
    markers: Vec<Marker>,
    may_prune: OnceCell<bool>,
}

/// What a step stores once all its hooks have passed.
pub struct Settlement {
    record: HookRecord,
    markers: Vec<Marker>,
}

impl<'a> HookState<'a> {
    /// Reads the record and the markers. `all` has the step's objects, also those that `-l` leaves out.
    pub fn read(
        ctx: StepContext<'a>,
        client: &'a Client<'a>,
        mut releases: Vec<Release>,
        all: &[&Planned],
    ) -> Result<Self> {
        let (store, sources) = (
            ctx.run.inventories.store(ctx.step.index),
            Vec::from_iter(all.iter().map(|it| &it.object.value)),
        );
        let has_own_trigger = |planned: &&Planned| {
            planned
                .hook
                .iter()
                .flat_map(|hook| &hook.spec.events)
                .any(|(_, trigger)| matches!(trigger, HookTrigger::Install | HookTrigger::Upgrade))
                && release_of(&releases, planned).is_none()
        };
        if all.iter().any(has_own_trigger) {
            let mut rest = Release::default();
            rest.read_state(client, ctx.step, store.as_deref(), &sources)?;
            releases.push(rest);
        }
        let (record, has_hooks) =
            (store.map(|store| store.hooks.clone()), all.iter().any(|it| it.hook.is_some()));
        let is_settled =
            record.as_ref().is_some_and(|it| it.unfinished.is_none() && *it != HookRecord::default());
        let markers = if has_hooks && !is_settled {
            markers::find(
                client,
                ctx.step,
                &sources,
                &Vec::from_iter(releases.iter().map(|it| it.name.as_str())),
            )?
        } else {
            Vec::new()
        };
        Ok(Self { ctx, client, has_hooks, releases, record, markers, may_prune: OnceCell::new() })
    }

    /// Whether the hooks run even if the step has nothing else to write.
    pub fn has_own_reason(&self, all: &[&Planned]) -> bool {
        let run = self.ctx.run;
        let may_prune = || {
            run.removal == Removal::Prune
                && run.options.selector().is_none()
                && facts::may_prune(self.ctx, self.client)
        };
        self.has_hooks
            && (self.is_unfinished()
                || run.options.force_apply
                || self.has_edit(all) != Some(false)
                || *self.may_prune.get_or_init(may_prune))
    }

    fn is_unfinished(&self) -> bool {
        !self.markers.is_empty() || self.record.as_ref().is_some_and(|record| record.unfinished.is_some())
    }

    /// Whether a hook has changed since the hooks last passed, if that can be told.
    fn has_edit(&self, all: &[&Planned]) -> Option<bool> {
        let (stored, store) =
            (&self.record.as_ref()?.digest, self.ctx.run.inventories.store(self.ctx.step.index)?);
        let is_same = if stored.is_empty() {
            due::match_their_entries(all, &store.entries)
        } else {
            *stored == due::digest(all)
        };
        if is_same && !self.releases.iter().any(|release| release.is_install) {
            due::has_changed_secret(all)
        } else {
            Some(true)
        }
    }

    fn phases(&self, planned: &Planned) -> Vec<Phase> {
        let is_install = release_of(&self.releases, planned).is_some_and(|release| release.is_install);
        let trigger = if is_install { HookTrigger::Install } else { HookTrigger::Upgrade };
        planned.hook.as_ref().map(|hook| due::phases(&hook.spec, trigger)).unwrap_or_default()
    }

    /// Makes the hooks due if they run, and puts every object in a wave. Gives `None` if `-l` keeps the run from finishing.
    pub fn schedule(
        self,
        options: &ChangeOptions,
        objects: &mut Vec<Planned>,
        left_out: &[Planned],
    ) -> Result<Option<Settlement>> {
        let Self { ctx, client, .. } = self;
        let all = Vec::from_iter(objects.iter().chain(left_out));
        let (digest, has_edit, has_own_reason) =
            (due::digest(&all), self.has_edit(&all), self.has_own_reason(&all));
        let is_status = ctx.run.view == Some(View::Status);
        let runs = if is_status {
            self.is_unfinished() || has_edit == Some(true)
        } else {
            has_own_reason || self.has_hooks && has_other_writes(client, ctx.step, options, objects)
        };
        if has_edit.is_none() && self.record.is_some() && !is_status {
            ctx.run.events.note(format!(
                "{}: its hooks run every time, as one is a Secret that is gone and so cannot be compared",
                ctx.step.name()
            ));
        }
        // Without a record, a hook that is gone counts as new only if the rest of the step is.
        let is_new_step = objects.iter().any(is_other_write) && !objects.iter().any(Planned::may_exist);
        let may_be_new = has_edit.unwrap_or(self.record.is_none() && is_new_step);
        if self.is_unfinished() && self.has_hooks && ctx.run.view == Some(View::Diff) {
            ctx.run.events.note_difference(format!("{}: its last run did not finish", ctx.step.name()));
        }
        let mut repeats = Vec::new();
        for planned in objects.iter_mut().filter(|planned| planned.hook.is_some()) {
            if runs
                || planned.is_hook_job()
                    && is_status
                    && planned.live().value().is_some_and(|job| hook::has_failed(&job))
            {
                let is_shown = may_be_new && !planned.may_exist();
                planned.hook.iter_mut().for_each(|hook| hook.is_shown = is_shown);
                for (turn, phase) in self.phases(planned).into_iter().enumerate() {
                    if turn == 0 { &mut *planned } else { repeats.push_mut(planned.clone()) }
                        .make_due(phase, options);
                }
            }
        }
        objects.extend(repeats);
        waves::assign(objects, ctx.step.inventory_namespace());
        waves::late_settings(objects)
            .iter()
            .filter(|_| !is_status)
            .for_each(|note| ctx.run.events.note(note));

        let postponed: Vec<_> =
            left_out.iter().filter(|planned| runs && !self.phases(planned).is_empty()).collect();
        for planned in &postponed {
            let id = planned.object.id.located();
            if self.record.is_none()
                && planned.hook.iter().any(|it| due::phases(&it.spec, HookTrigger::Upgrade).is_empty())
            {
                bail!(
                    "{}: -l leaves out the hook {id}, which only a first install runs; select it too, or give the step an inventory",
                    ctx.step.name()
                );
            }
            ctx.run.events.warn(format!("-l leaves out the hook {id}, which stays due for a later run"));
        }
        let releases = |of_install| {
            let state =
                |release: &Release| if release.is_install { of_install } else { ReleaseState::Installed };
            self.releases.iter().map(|release| (release.key(), state(release))).collect()
        };
        let record = HookRecord { digest, unfinished: None, releases: releases(ReleaseState::Installed) };
        if let Some(mut store) = ctx.run.inventories.store(ctx.step.index) {
            let is_owed = !postponed.is_empty() || objects.iter().any(|planned| planned.due_hook().is_some());
            store.next_hooks = Some(HookRecord {
                digest: if is_owed { store.hooks.digest.clone() } else { record.digest.clone() },
                unfinished: is_owed.then_some(Unfinished::Apply),
                releases: releases(ReleaseState::Installing),
            });
        }
        Ok(postponed.is_empty().then_some(Settlement { record, markers: self.markers }))
    }
}

impl Settlement {
    /// The record is stored with the outcomes of the step.
    pub fn carry_out(self, writes: WriteClient, store: Option<MutexGuard<InventoryStore>>) -> Result<()> {
        markers::delete(writes, &self.markers)?;
        store.into_iter().for_each(|mut store| store.hooks = self.record.clone());
        Ok(())
    }
}

fn release_of<'a>(releases: &'a [Release], planned: &Planned) -> Option<&'a Release> {
    let id = SourceId::of(&planned.object.value);
    releases.iter().find(|release| release.name.is_empty() || release.members.contains(&id))
}

fn is_other_write(planned: &Planned) -> bool {
    planned.hook.is_none() && planned.is_write() && !(planned.is_replacement() && planned.has_same_source())
}

/// An object may be sent on every run, as when the server fills in a default, and that must not start the hooks.
/// A dry run tells, and a write that would change nothing is dropped.
fn has_other_writes(client: &Client, step: &Step, options: &ChangeOptions, objects: &mut [Planned]) -> bool {
    let trial = |planned: &&mut Planned| {
        let (Change::Send(mut write), live) = (planned.change().clone(), planned.live().value()?) else {
            return None;
        };
        let may_be_same = drift::is_last_applied(planned.source(), &live)
            || write.command.is_server_side() && managed_fields::our_apply(&live).is_some();
        let can_ask = write.preparation.is_none() && write.refusal.is_none() && !write.is_handover;
        write.needs_server_comparison = true;
        (may_be_same && can_ask && dry_run::allow(client, planned).is_ok())
            .then(|| Outcome::from(planned.with_change(Change::Send(write))))
    };
    let writes: Vec<_> = objects.iter_mut().filter(|planned| is_other_write(planned)).collect();
    let Some(mut trials) = writes.iter().map(trial).collect::<Option<Vec<_>>>() else { return true };
    Sender::new(WriteClient::dry_run(client), step, options).write(&mut Vec::from_iter(&mut trials));
    let has_change = trials.iter().any(|trial| trial.done().is_none() || trial.has_changed());
    writes
        .into_iter()
        .filter(|_| !has_change)
        .for_each(|planned| *planned = planned.with_change(Change::Unchanged));
    has_change
}
