//! `--watch`: converges again whenever an input of the plan changes.

mod files;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use self::files::Files;
use super::emitter::{Emitter, Sink};
use super::snapshot::Snapshot;
use super::{Holdings, Stop, planning, run_steps};
use crate::model::event::Event;
use crate::model::input::{Input, Inputs};
use crate::model::options::Options;
use crate::model::report::Report;
use crate::model::step::Step;
use crate::tool::cancel::Cancel;

const MOST_FOLLOW_UPS: usize = 2;

struct Watch<'a> {
    options: Options,
    cancel: &'a Cancel,
    files: Files,
    /// For each step that has converged, the inputs that it converged from.
    converged: HashMap<PathBuf, Snapshot>,
    holdings: Mutex<Holdings>,
}

/// What a run has taken in of the files, as its actions write them.
struct Baseline {
    /// A file that differs from this was saved by the user.
    expected: Snapshot,
    /// What each step renders from.
    by_step: Vec<Snapshot>,
    step: usize,
    is_acting: bool,
}

/// Runs until `cancel` is raised, or ends with the report of a usage error.
/// `on_report` gets each run that was not cut short by a save.
pub fn watch(
    options: &Options,
    cancel: &Cancel,
    sink: Sink,
    on_report: &dyn Fn(&Report, Duration),
) -> Result<Option<Report>> {
    let files = Files::new()?;
    let mut watch = Watch {
        options: options.clone(),
        cancel,
        files,
        converged: HashMap::new(),
        holdings: Mutex::default(),
    };
    let mut follow_ups = 0;
    while !cancel.is_raised() {
        let began = Instant::now();
        let (report, baseline) = watch.once(sink);
        if let Some(report) = report.filter(|_| !cancel.is_raised()) {
            on_report(&report, began.elapsed());
            if report.is_misuse {
                return Ok(Some(report));
            }
        }
        // A file that changed during an action, after its own step had run, may be the user's save.
        // If that keeps happening, it is the action's output.
        follow_ups = if baseline.has_unused_change() { follow_ups + 1 } else { 0 };
        if follow_ups > MOST_FOLLOW_UPS {
            sink(&Event::Note(
                "an action keeps changing the inputs of an earlier step; they wait for the next save".into(),
            ));
            follow_ups = 0;
        }
        let mut has_changed = follow_ups > 0 || baseline.expected.is_outdated();
        while !has_changed && !cancel.is_raised() {
            has_changed = watch.files.may_have_changed() && baseline.expected.is_outdated();
        }
        watch.files.outwait_burst();
    }
    Ok(None)
}

impl Watch<'_> {
    fn once(&mut self, sink: Sink) -> (Option<Report>, Baseline) {
        // Taken before the files are read, so that a save during the planning is not missed.
        let before = Snapshot::of(&self.files.inputs);
        let mut inputs = Inputs::new();
        let planned = planning::steps(&self.options, &mut inputs, self.cancel);
        self.files.follow(inputs);
        let mut expected = Snapshot::of(&self.files.inputs);
        expected.0.extend(before.part(&self.files.inputs).0);
        let by_step = planned.iter().flatten().map(|step| expected.part(&step.inputs)).collect();
        let baseline = Mutex::new(Baseline { expected, by_step, step: 0, is_acting: false });
        let observer = |event: &Event| {
            baseline.lock().observe(event);
            sink(event);
        };
        let out = Emitter::new(&self.options, &observer);
        let is_news = match &planned {
            Ok(steps) => self.run(steps, &baseline, &out),
            Err(error) => {
                out.fail(None, error);
                true
            }
        };
        let report = out.finish(&Cancel::default());
        if !report.context.is_empty() {
            self.options.context = Some(report.context.clone());
        }
        (is_news.then_some(report), baseline.into_inner())
    }

    /// Tells whether the run went to its end.
    fn run<'a>(&mut self, steps: &[Step], baseline: &Mutex<Baseline>, out: &'a Emitter<'a>) -> bool {
        let mut selected: Vec<bool> = Vec::new();
        for (step, inputs) in steps.iter().zip(&baseline.lock().by_step) {
            selected.push(
                self.converged.get(&step.dir) != Some(inputs)
                    || step.depends_on.iter().any(|earlier| selected[*earlier]),
            );
        }
        for (step, _) in steps.iter().zip(&selected).filter(|(_, selected)| **selected) {
            self.converged.remove(&step.dir);
            self.holdings.lock().remove(&step.dir);
        }
        let stop = Stop::under(self.cancel);
        let (options, holdings) = (&self.options, &self.holdings);
        let succeeded = std::thread::scope(|scope| {
            let running = scope.spawn(|| run_steps(options, steps, &selected, holdings, &stop, out));
            let mut is_suspect = false;
            while !running.is_finished() {
                is_suspect |= self.files.may_have_changed();
                let baseline = baseline.lock();
                if !baseline.is_acting && std::mem::take(&mut is_suspect) && baseline.expected.is_outdated() {
                    stop.wind_down.raise();
                }
            }
            running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let is_whole = selected == succeeded && !out.has_failed();
        for ((step, inputs), _) in
            steps.iter().zip(&baseline.lock().by_step).zip(&succeeded).filter(|(_, succeeded)| **succeeded)
        {
            // A failure anywhere holds back the prune, which this step then still owes.
            if is_whole || !(options.prune && step.inventory.is_some()) {
                self.converged.insert(step.dir.clone(), inputs.clone());
            }
        }
        !stop.wind_down.is_raised() || stop.cancel.is_raised() || selected == succeeded
    }
}

impl Baseline {
    fn has_unused_change(&self) -> bool {
        self.by_step
            .iter()
            .flat_map(|used| &used.0)
            .any(|(input, digest)| self.expected.0.get(input) != Some(digest))
    }

    fn observe(&mut self, event: &Event) {
        match event {
            Event::Step { number, .. } => self.step = number - 1,
            Event::ActionStarted { .. } => self.is_acting = true,
            Event::Action(_) => {
                self.is_acting = false;
                self.expected = self.expected.again();
                // This step and the later ones render from what the action wrote. Their settings
                // were read before it, though.
                for (input, digest) in self.by_step[self.step..].iter_mut().flat_map(|used| &mut used.0) {
                    if !is_settings(input)
                        && let Some(now) = self.expected.0.get(input)
                    {
                        *digest = *now;
                    }
                }
            }
            _ => {}
        }
    }
}

fn is_settings(input: &Input) -> bool {
    match input {
        Input::File(path) => path.file_stem().is_some_and(|stem| stem == "yconverge"),
        Input::CuePackage(_) => true,
        Input::Tree(_) => false,
    }
}
