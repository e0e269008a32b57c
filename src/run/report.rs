//! Builds the report of a run from its events.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::command::Command;
use crate::model::event::Event;
use crate::model::report::{ObjectReport, Report, StepReport};
use crate::model::status::{Finding, StepStatus};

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
            report: Report::new(command.is_preview()),
            failed_steps: BTreeSet::new(),
            findings: BTreeMap::new(),
            steps: BTreeMap::new(),
            has_status: command.is_status(),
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
