//! What the phases of a run share.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use parking_lot::Once;

use crate::approval::changes::ChangeSet;
use crate::check::CheckContext;
use crate::check::stale_env::ChangedKeys;
use crate::cluster::client::Client;
use crate::cluster::contact::Cluster;
use crate::cluster::write_client::WriteClient;
use crate::cluster::writer::Writer;
use crate::command::Checks;
use crate::command::{Removal, View};
use crate::events::Events;
use crate::inventory::store::Inventories;
use crate::k8s::object::ObjectId;
use crate::plan::outcome::Outcome;
use crate::preview::pending::PendingWrites;
use crate::preview::shape::ValidShapes;
use crate::prune::candidates::PendingWrite;
use crate::render::renderer::Renderer;
use crate::render::summary::Summaries;
use crate::report::Event;
use crate::run_options::RunOptions;
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::sys::cancel::Cancelled;
use crate::sys::git::Checkouts;
use crate::text;

pub struct RunContext<'a> {
    pub options: &'a RunOptions,
    pub removal: Removal,
    /// What a preview shows. It is `None` for every other run.
    pub view: Option<View>,
    /// It runs the checks and writes nothing, so most steps need no render.
    pub only_checks: bool,
    /// The run may make these changes, and no others.
    pub approved: Option<&'a ChangeSet>,
    pub steps: &'a [Step],
    /// A watch leaves out the steps whose inputs are as they were.
    pub selected: &'a [bool],
    pub events: &'a Events<'a>,
    /// Stops everything at once.
    pub cancel: Cancel,
    /// Stops checks and starts no more steps, but lets writes and actions finish.
    pub wind_down: Cancel,
    pub cluster: &'a Cluster<'a>,
    pub renderer: Renderer<'a>,
    /// What follows the writes of a step in a real run.
    pub checks: Checks,
    pub valid_shapes: ValidShapes,
    pub inventories: Inventories,
    pub checkouts: Checkouts,
    pub writer: Option<Writer>,
    /// One for each step.
    pub announced: Vec<Once>,
}

impl RunContext<'_> {
    /// A client for writes, which are dry runs if the run has no `Writer`.
    pub fn write_client<'c>(&'c self, client: &'c Client<'c>) -> WriteClient<'c> {
        self.writer.as_ref().map_or(WriteClient::dry_run(client), |writer| writer.client(client))
    }

    /// Waits for the first contact, and announces the step unless that is done. No step begins if the contact fails.
    pub fn begin_step(&self, index: usize) -> Result<(), Cancelled> {
        self.cluster.await_answer().map_err(|_reported_for_the_run| Cancelled)?;
        self.announced[index].call_once(|| self.announce(index));
        Ok(())
    }

    pub fn announce(&self, index: usize) {
        let step = &self.steps[index];
        let (dir, total) = (text::shown(&step.dir), self.steps.len());
        self.events.emit(index, Event::Step { dir, number: index + 1, total, is_target: step.is_target });
    }

    pub fn selected_steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.steps.iter().enumerate().filter(|(index, _)| self.selected[*index])
    }

    pub fn runs_actions(&self, step: &Step) -> bool {
        let may_act = self.writer.is_some() || matches!(self.view, Some(View::Lines | View::Diff));
        may_act && !self.renderer.is_offline && !self.removal.is_delete() && !step.actions.is_empty()
    }
}

/// A run, as seen from one of its steps.
#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub run: &'a RunContext<'a>,
    pub step: &'a Step,
    /// The renders that were known when the step began, and its own.
    pub summaries: &'a Summaries,
    /// The changes of the steps that had ended when this one began.
    pub earlier: &'a StepChanges,
}

impl<'a> StepContext<'a> {
    /// The run's client, with the step's timeout.
    pub fn client(&self) -> Result<Client<'a>> {
        Ok(self.run.cluster.client()?.with_timeout(self.step.timeout))
    }

    /// The namespace that the step may have to create before it can lock its inventory. A delete creates none.
    pub fn inventory_namespace(&self) -> Option<&'a str> {
        self.step.inventory_namespace().filter(|_| !self.run.removal.is_delete())
    }

    pub fn checks(
        self,
        objects: &'a [Outcome],
        earlier_jobs: &'a [String],
        is_fresh: &'a Cell<bool>,
    ) -> CheckContext<'a> {
        let Self { run, step, summaries, earlier } = self;
        let (summary, changed) =
            (summaries[step.index].as_deref(), run.writer.as_ref().map(|_| &earlier.changed));
        CheckContext {
            cluster: run.cluster,
            step,
            cancel: &run.wind_down,
            objects,
            summary,
            changed,
            earlier_jobs,
            is_fresh,
        }
    }
}

/// What has become of a step. The prune adds to it, and the history and the digest read it.
#[derive(Default)]
pub struct StepResult {
    pub ending: Ending,
    /// An object has changed, or would have in a preview. That can also be so for a step that has failed.
    pub has_changed: bool,
    pub changes: StepChanges,
    /// What a diff puts up for approval.
    pub proposal: ChangeSet,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ending {
    /// It was left out, did not get its turn, or was stopped.
    #[default]
    Unfinished,
    Succeeded,
    Failed,
}

impl StepResult {
    pub fn has_succeeded(&self) -> bool {
        self.ending == Ending::Succeeded
    }
}

/// What steps have changed, or would have in a preview, as far as later steps and the prune have to know.
#[derive(Clone, Default)]
pub struct StepChanges {
    pub changed_keys: ChangedKeys,
    pub changed: HashSet<ObjectId>,
    /// The rest is only for previews.
    pub pending_writes: PendingWrites,
    pub previewed_writes: HashMap<ObjectId, PendingWrite>,
    /// The generated objects that a diff has shown beside their successors.
    pub predecessors: HashSet<ObjectId>,
}

impl StepChanges {
    pub fn extend(&mut self, later: Self) {
        self.changed_keys.extend(later.changed_keys);
        self.changed.extend(later.changed);
        self.pending_writes.extend(later.pending_writes);
        self.previewed_writes.extend(later.previewed_writes);
        self.predecessors.extend(later.predecessors);
    }
}
