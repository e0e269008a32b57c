//! `--watch`: converges again whenever an input of the plan changes.

mod files;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use self::files::{Baseline, Files};
use crate::cluster::connection::Connection;
use crate::command::Command;
use crate::context::StepResult;
use crate::converge::{Request, Stop, converge};
use crate::events::{Events, Sink};
use crate::render::summary::RenderSummary;
use crate::report::{Event, Report};
use crate::run_options::RunOptions;
use crate::steps::input::Inputs;
use crate::steps::planning;
use crate::steps::step::Step;
use crate::sys::cancel::Cancel;
use crate::sys::files::Snapshot;

const MAX_FOLLOW_UPS: usize = 2;

struct Watch<'a> {
    command: Command,
    options: RunOptions,
    cancel: &'a Cancel,
    files: Files,
    connection: Connection,
    /// For each step that has converged, the inputs and the dependencies that it converged with.
    converged: HashMap<PathBuf, (Snapshot, Vec<PathBuf>)>,
    /// The latest render of each step.
    summaries: HashMap<PathBuf, Option<Arc<RenderSummary>>>,
}

/// Runs until `cancel` is raised, or ends with the report of a usage error.
/// `on_report` gets each run that was not cut short by a save.
pub fn watch(
    command: Command,
    options: &RunOptions,
    cancel: &Cancel,
    sink: Sink,
    on_report: &dyn Fn(&Report, Duration),
) -> Result<Option<Report>> {
    let files = Files::new()?;
    let mut watch = Watch {
        command,
        options: options.clone(),
        cancel,
        files,
        connection: Connection::new(options)?,
        converged: HashMap::new(),
        summaries: HashMap::new(),
    };
    let mut follow_ups = 0;
    while !cancel.is_raised() {
        let began = Instant::now();
        let (report, baseline) = watch.run_once(sink);
        let was_cut_short = report.is_none();
        if !cancel.is_raised()
            && let Some(report) = report
        {
            on_report(&report, began.elapsed());
            if report.is_usage_error {
                return Ok(Some(report));
            }
        }
        // A file that changed during an action, after its own step had run, may be the user's save.
        // If that keeps happening, it is the action's output.
        follow_ups = if baseline.has_unused_change() { follow_ups + 1 } else { 0 };
        if follow_ups > MAX_FOLLOW_UPS {
            sink(&Event::Note(
                "an action keeps changing the inputs of an earlier step; they wait for the next save".into(),
            ));
            follow_ups = 0;
        }
        let mut has_changed = was_cut_short || follow_ups > 0 || baseline.is_outdated();
        while !has_changed && !cancel.is_raised() {
            has_changed = watch.files.may_have_changed() && baseline.is_outdated();
        }
        watch.files.debounce();
        if let Some(files) = baseline.changed_files().filter(|_| !cancel.is_raised()) {
            sink(&Event::Note(format!("\nsaved {files}")));
        }
    }
    Ok(None)
}

impl Watch<'_> {
    fn run_once(&mut self, sink: Sink) -> (Option<Report>, Baseline) {
        // Taken before the files are read, so that a save during the planning is not missed.
        let before = Snapshot::of(&self.files.inputs);
        let mut inputs = Inputs::new();
        let planned = planning::steps(self.command, &self.options, &mut inputs, self.cancel);
        self.files.follow(inputs);
        let mut expected = Snapshot::of(&self.files.inputs);
        expected.0.extend(before.part(&self.files.inputs).0);
        let baseline = Mutex::new(Baseline::new(expected, planned.as_deref().unwrap_or_default()));
        let observer = |event: &Event| {
            baseline.lock().observe(event);
            sink(event);
        };
        let events = Events::new(self.command, &observer);
        let is_complete = match &planned {
            Ok(steps) => self.run(steps, &baseline, &events),
            Err(error) => {
                events.fail(None, error);
                true
            }
        };
        let report = events.finish(&Cancel::default());
        if !report.context.is_empty() {
            self.options.context = Some(report.context.clone());
        }
        (is_complete.then_some(report), baseline.into_inner())
    }

    /// Tells whether the run went to its end.
    fn run<'a>(&mut self, steps: &[Step], baseline: &Mutex<Baseline>, events: &'a Events<'a>) -> bool {
        let state = |index: usize| {
            let dependencies = steps[index].depends_on.iter().map(|earlier| steps[*earlier].dir.clone());
            Some((baseline.lock().of_step(index)?.clone(), dependencies.collect()))
        };
        let mut selected: Vec<bool> = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let is_current = self.converged.get(&step.dir) == state(index).as_ref();
            let is_selected = !is_current || step.depends_on.iter().any(|earlier| selected[*earlier]);
            if is_selected {
                self.converged.remove(&step.dir);
                self.summaries.remove(&step.dir);
            }
            selected.push(is_selected);
        }
        let stop = Stop::under(self.cancel);
        let (command, options, connection) = (self.command, &self.options, &self.connection);
        let request = Request { command, options, approved: None, steps, selected: &selected, connection };
        let mut summaries: Vec<_> =
            steps.iter().map(|step| self.summaries.remove(&step.dir).flatten()).collect();
        let results = std::thread::scope(|scope| {
            let running = scope.spawn(|| converge(&request, &mut summaries, &stop, events));
            let mut may_have_changed = false;
            while !running.is_finished() {
                may_have_changed |= self.files.may_have_changed();
                let mut baseline = baseline.lock();
                if !baseline.is_acting && std::mem::take(&mut may_have_changed) && baseline.notice_saves() {
                    stop.wind_down.raise();
                }
            }
            running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        self.summaries.extend(steps.iter().map(|step| step.dir.clone()).zip(summaries));
        let succeeded = Vec::from_iter(results.iter().map(StepResult::has_succeeded));
        for (index, step) in steps.iter().enumerate().filter(|(index, _)| succeeded[*index]) {
            // A failure anywhere holds back the prune, which this step then still owes.
            let owes_prune = selected != succeeded && self.options.prune && step.inventory.is_some();
            if !owes_prune && let Some(state) = state(index) {
                self.converged.insert(step.dir.clone(), state);
            }
        }
        !stop.wind_down.is_raised() || stop.cancel.is_raised() || selected == succeeded
    }
}
