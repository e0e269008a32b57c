//! Doing: one run of a plan, from the first render to the last prune.

mod action;
mod apply;
mod backoff;
mod check;
mod cluster;
mod events;
mod inventory;
mod origin;
pub mod planning;
mod pool;
mod prune;
mod record;
mod render;
mod scheduler;
mod shell;
mod snapshot;
mod step;
pub mod watch;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use self::cluster::connection::Connection;
use self::cluster::discovery::Discovery;
use self::events::{Events, Sink};
use self::inventory::Inventories;
use crate::model::check::CheckKind;
use crate::model::format::text;
use crate::model::input::Inputs;
use crate::model::k8s::object::ObjectId;
use crate::model::options::{Intent, Options};
use crate::model::report::Report;
use crate::model::step::Step;
use crate::plan::apply::pending::PendingWrites;
use crate::tool::cancel::Cancel;
use crate::tool::kubectl::Kubectl;

/// The objects of each step's latest render, by directory, before `-l`.
type RenderedIds = HashMap<PathBuf, Vec<ObjectId>>;

/// What the steps of a run share.
struct RunContext<'a> {
    options: Arc<Options>,
    steps: &'a [Step],
    /// A watch leaves out the steps whose inputs are as they were.
    selected: &'a [bool],
    events: &'a Events<'a>,
    /// Stops everything at once.
    cancel: Cancel,
    /// Stops checks and starts no more steps, but lets writes and actions finish.
    wind_down: Cancel,
    connection: Connection,
    discovery: Discovery,
    inventories: Inventories,
    rendered_ids: &'a Mutex<RenderedIds>,
    /// In a preview, what the steps so far would have written.
    pending_writes: Mutex<PendingWrites>,
}

/// The two ways to stop a run. `wind_down` is a child of `cancel`.
struct Stop {
    cancel: Cancel,
    wind_down: Cancel,
}

impl Stop {
    fn under(parent: &Cancel) -> Self {
        let cancel = parent.child();
        Self { wind_down: cancel.child(), cancel }
    }
}

pub fn converge(options: &Options, cancel: &Cancel, sink: Sink) -> Report {
    let events = Events::new(options, sink);
    match planning::steps(options, &mut Inputs::new(), cancel) {
        Ok(steps) => {
            let selected = vec![true; steps.len()];
            run_steps(options, &steps, &selected, &Mutex::default(), &Stop::under(cancel), &events);
        }
        Err(error) => events.fail(None, &error),
    }
    events.finish(cancel)
}

/// Tells for each step whether it ran and succeeded.
fn run_steps<'a>(
    options: &Options,
    steps: &'a [Step],
    selected: &'a [bool],
    rendered_ids: &'a Mutex<RenderedIds>,
    stop: &Stop,
    events: &'a Events<'a>,
) -> Vec<bool> {
    let paths = steps.iter().flat_map(|step| &step.inputs).map(|input| text::shown(input.path()));
    paths.for_each(|path| path.split('/').for_each(|name| events.secrets.learn_name(name)));
    let options = Arc::new(options.clone());
    let outcome = Kubectl::find(options.clone(), stop.cancel.clone()).and_then(|kubectl| {
        let run = RunContext {
            options,
            steps,
            selected,
            events,
            cancel: stop.cancel.clone(),
            wind_down: stop.wind_down.clone(),
            connection: Connection::new(kubectl),
            discovery: Discovery::default(),
            inventories: Inventories::default(),
            rendered_ids,
            pending_writes: Mutex::default(),
        };
        let outcome = run.inventories.while_renewing(&run, || run.execute());
        if events.has_failed() || outcome.is_err() {
            run.connection.warn_of_version_skew(events);
        }
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if !stop.wind_down.is_raised() {
            events.fail(None, &error);
        }
        vec![false; steps.len()]
    })
}

impl RunContext<'_> {
    fn execute(&self) -> Result<Vec<bool>> {
        let connects_early = self.can_connect_early();
        let renders = std::thread::scope(|scope| {
            if connects_early {
                // The link keeps the result, good or bad.
                scope.spawn(|| self.cluster());
            }
            render::ahead(self)
        })?;
        if connects_early {
            self.inventories.open(self, self.cluster()?)?;
        }
        let succeeded = scheduler::run(self, renders);
        self.events.flush();
        self.cancel.check()?;
        prune::finish(self, &succeeded)?;
        Ok(succeeded)
    }

    /// An action may bring the cluster, or switch the context.
    fn can_connect_early(&self) -> bool {
        let needs_cluster = |step: &Step| {
            step.has_kustomization
                || step.checks.iter().any(|c| !matches!(c.check.kind, CheckKind::Exec { .. }))
        };
        self.options.intent != Intent::ClientDryRun
            && self.selected_steps().any(|(_, step)| needs_cluster(step))
            && !self.selected_steps().any(|(_, step)| self.runs_actions(step))
    }

    fn selected_steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.steps.iter().enumerate().filter(|(index, _)| self.selected[*index])
    }

    fn runs_actions(&self, step: &Step) -> bool {
        !step.actions.is_empty() && !matches!(self.options.intent, Intent::ClientDryRun | Intent::ChecksOnly)
    }
}
