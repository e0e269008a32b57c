//! Passes a run's events on in plan order, with Secret values masked, and builds its report from them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Once;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use serde_json::Value;

use crate::command::{Action, Command, View};
use crate::drift::diff;
use crate::error::{MultiError, UsageError};
use crate::inventory::format::{HistoryEntry, InventoryName};
use crate::k8s::object::ObjectId;
use crate::output;
use crate::report::{Event, Finding, ObjectReport, Problem, Report, StepReport, StepStatus};
use crate::secrets::Secrets;
use crate::steps::step::Step;
use crate::sys::cancel::{Cancel, Cancelled};
use crate::text::{duration, indented};

pub type Sink<'a> = &'a (dyn Fn(&Event) + Sync);

pub struct Events<'a> {
    pub secrets: Secrets,
    sink: Sink<'a>,
    /// Gets the notes about the connection, which the user needs even if `sink` holds its events back.
    pub direct_sink: Sink<'a>,
    state: Mutex<State>,
    has_retried: Once,
}

struct State {
    /// The earliest unfinished step. Its events pass straight through.
    current: usize,
    held_back: BTreeMap<usize, Vec<Event>>,
    finished: BTreeSet<usize>,
    said: HashSet<String>,
    /// What each running step is doing, by its directory.
    activities: BTreeMap<String, String>,
    pauses: isize,
    builder: ReportBuilder,
}

impl<'a> Events<'a> {
    pub fn new(command: Command, sink: Sink<'a>) -> Self {
        let state = State {
            current: 0,
            held_back: BTreeMap::new(),
            finished: BTreeSet::new(),
            said: HashSet::new(),
            activities: BTreeMap::new(),
            pauses: 0,
            builder: ReportBuilder::new(command),
        };
        Self {
            secrets: Secrets::default(),
            sink,
            direct_sink: sink,
            state: Mutex::new(state),
            has_retried: Once::new(),
        }
    }

    pub fn emit(&self, step: usize, event: Event) {
        let event = self.masked(event);
        let mut state = self.state.lock();
        if step <= state.current {
            self.deliver(&mut state, step, event);
        } else {
            state.held_back.entry(step).or_default().push(event);
        }
    }

    /// A line that is made of names alone. A Secret's value may be the same as a name.
    pub fn emit_line(&self, step: usize, line: String) {
        self.emit(step, Event::Output(line));
    }

    /// A line of a command's output.
    pub fn emit_output(&self, step: usize, line: &str) {
        self.emit_line(step, self.secrets.mask(line));
    }

    /// Gives `report` its patch, and tells whether there is a difference.
    pub fn attach_diff(&self, report: &mut ObjectReport, before: Value, after: Value) -> bool {
        report.sides = self.masked_sides(before, after);
        report.patch = report.sides.as_deref().map(|[before, after]| diff::patch(before, after));
        report.patch.is_some()
    }

    pub fn masked_sides(&self, before: Value, after: Value) -> Option<Box<[Value; 2]>> {
        let [mut before, mut after] = diff::sides(before, after)?;
        self.secrets.mask_sides(&mut before, &mut after);
        Some(Box::new([before, after]))
    }

    /// The error for a change that was not approved, with the diff that the run was about to make.
    pub fn unapproved_change(&self, step: &str, id: &ObjectId, [before, after]: [Value; 2]) -> anyhow::Error {
        let shown = self
            .masked_sides(before, after)
            .map(|sides| format!(":\n{}", indented(&output::diff::plain(id, &sides))));
        anyhow!(
            "{step}: stopped, as this change to {} is not the one that was approved{}",
            id.located(),
            shown.unwrap_or_default()
        )
    }

    pub fn add_finding(&self, step: usize, id: &ObjectId, problem: Problem, reason: &str) {
        let finding = Finding::new(id, problem, &self.secrets.mask(reason));
        self.state.lock().builder.findings.entry(step).or_default().push(finding);
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.emit_once(text.as_ref(), Event::Note);
    }

    /// Mentions the first retry of a run, and no later one.
    pub fn note_retry(&self, timeout: Duration, reason: &str) {
        self.has_retried.call_once(|| {
            self.note_on_connection(&format!("retrying for up to {}: {reason}", duration::show(timeout)))
        });
    }

    pub fn note_rollout(&self, state: &str) {
        self.emit_once(state, Event::Rollout);
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.emit_once(text.as_ref(), Event::Warning);
    }

    fn emit_once(&self, text: &str, event: fn(String) -> Event) {
        let text = self.secrets.mask(text);
        let mut state = self.state.lock();
        if state.said.insert(text.clone()) {
            (self.sink)(&event(text));
        }
    }

    pub fn progress(&self, step: &Step, activity: impl AsRef<str>) {
        self.set_activity(step.name(), Some(activity.as_ref()));
    }

    pub fn end_progress(&self, step: &Step) {
        self.set_activity(step.name(), None);
    }

    fn set_activity(&self, dir: String, activity: Option<&str>) {
        let activity = activity.map(|text| self.secrets.mask(text));
        let mut state = self.state.lock();
        match &activity {
            Some(activity) => state.activities.insert(dir.clone(), activity.clone()),
            None => state.activities.remove(&dir),
        };
        if state.pauses == 0 {
            (self.sink)(&Event::Progress { dir, activity });
        }
    }

    /// Takes the live lines off the terminal, where a login may ask, until the guard is dropped.
    pub fn pause_progress(&self) -> ProgressPause<'_> {
        self.count_pause(1);
        ProgressPause(self)
    }

    fn count_pause(&self, change: isize) {
        let mut state = self.state.lock();
        state.pauses += change;
        for (dir, activity) in &state.activities {
            (self.sink)(&Event::Progress {
                dir: dir.clone(),
                activity: (state.pauses == 0).then(|| activity.clone()),
            });
        }
    }

    /// Shows a line at once, such as one from a credential plugin. A prompt is shown each time, unlike other notes.
    pub fn note_on_connection(&self, line: &str) {
        let line = self.secrets.mask(line);
        let _one_at_a_time = self.state.lock();
        (self.direct_sink)(&Event::Note(line));
    }

    pub fn fail(&self, step: Option<usize>, error: &anyhow::Error) {
        let mut state = self.state.lock();
        state.builder.report.ok = false;
        state.builder.failed_steps.extend(step);
        state.builder.report.is_usage_error |= error.is::<UsageError>();
        drop(state);
        for message in MultiError::messages(error) {
            self.emit(step.unwrap_or_default(), Event::Error(message));
        }
    }

    /// A note about something that counts as a difference, although it has no diff.
    pub fn note_difference(&self, text: String) {
        self.state.lock().builder.report.other_differences += 1;
        self.note(text);
    }

    pub fn add_departed(&self, step: usize, name: &InventoryName, advice: &str) {
        self.add_finding(step, &name.id(), Problem::LeftOver, advice);
        self.state
            .lock()
            .builder
            .steps
            .entry(step)
            .and_modify(|report| report.departed.push(name.to_string()));
    }

    pub fn set_history(&self, step: usize, history: Vec<HistoryEntry>) {
        if let Some(report) = self.state.lock().builder.steps.get_mut(&step) {
            report.history = Some(history);
        }
    }

    pub fn set_context(&self, name: &str) {
        self.state.lock().builder.report.context = name.into();
    }

    pub fn finish_step(&self, step: usize) {
        let mut state = self.state.lock();
        state.finished.insert(step);
        while state.finished.contains(&state.current) {
            state.current += 1;
            let current = state.current;
            for event in state.held_back.remove(&current).unwrap_or_default() {
                self.deliver(&mut state, current, event);
            }
        }
    }

    /// Lets out what waited behind steps that never ran. From here on nothing is held back.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        state.current = usize::MAX;
        for (step, events) in std::mem::take(&mut state.held_back) {
            for event in events {
                self.deliver(&mut state, step, event);
            }
        }
    }

    pub fn finish(&self, cancel: &Cancel) -> Report {
        self.flush();
        if cancel.is_raised() {
            self.fail(None, &Cancelled.into());
        }
        self.state.lock().builder.finish()
    }

    fn deliver(&self, state: &mut State, step: usize, event: Event) {
        if matches!(&event, Event::Error(error) if state.builder.report.errors.contains(error)) {
            return;
        }
        (self.sink)(&event);
        state.builder.add(step, event);
    }

    fn masked(&self, mut event: Event) -> Event {
        let texts = match &mut event {
            Event::Error(text) | Event::ActionStarted { description: text, .. } => vec![text],
            Event::Action(action) => action.error.iter_mut().chain([&mut action.description]).collect(),
            Event::Check(check) => check.error.iter_mut().chain([&mut check.description]).collect(),
            Event::Object(object) => object.error.iter_mut().collect(),
            _ => Vec::new(),
        };
        for text in texts {
            *text = self.secrets.mask(text);
        }
        event
    }
}

pub struct ProgressPause<'a>(&'a Events<'a>);

impl Drop for ProgressPause<'_> {
    fn drop(&mut self) {
        self.0.count_pause(-1);
    }
}

/// Steps are known by their positions in the plan.
pub struct ReportBuilder {
    /// Without its steps.
    pub report: Report,
    pub failed_steps: BTreeSet<usize>,
    /// For `--status`: what the reports of a step's objects do not show.
    pub findings: BTreeMap<usize, Vec<Finding>>,
    steps: BTreeMap<usize, StepReport>,
    has_status: bool,
}

impl ReportBuilder {
    pub fn new(command: Command) -> Self {
        Self {
            report: Report::new(matches!(
                command,
                Command::Lint { .. } | Command::Converge { action: Action::Show(_), .. }
            )),
            failed_steps: BTreeSet::new(),
            findings: BTreeMap::new(),
            steps: BTreeMap::new(),
            has_status: matches!(command, Command::Converge { action: Action::Show(View::Status), .. }),
        }
    }

    pub fn add(&mut self, step: usize, event: Event) {
        match (event, self.steps.get_mut(&step)) {
            (Event::Step { dir, .. }, _) => {
                self.steps.insert(step, StepReport { dir, ..StepReport::default() });
            }
            (Event::Error(error), _) => self.report.errors.push(error),
            (Event::Action(action), Some(report)) => report.actions.push(action),
            (Event::Check(check), Some(report)) => report.checks.push(check),
            (Event::Object(object), Some(report)) => {
                report.objects.push(ObjectReport { sides: None, ..object })
            }
            _ => {}
        }
    }

    pub fn finish(&mut self) -> Report {
        if self.has_status {
            for (index, step) in &mut self.steps {
                let differs =
                    |object: &ObjectReport| Some(Finding::of_patch(&object.id(), object.patch.as_ref()?));
                let mut findings: Vec<_> = step.objects.iter().filter_map(differs).collect();
                findings.extend(self.findings.remove(index).unwrap_or_default());
                step.status =
                    Some(StepStatus::new(step.objects.len(), findings, self.failed_steps.contains(index)));
            }
        }
        Report { steps: std::mem::take(&mut self.steps).into_values().collect(), ..self.report.clone() }
    }
}
