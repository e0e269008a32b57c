//! Which step may start next. Steps overlap only where that gives the same result as plan order.

use super::resources::StepResources;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepState {
    Waiting,
    Running,
    Succeeded,
    Failed,
    /// A watch found its inputs unchanged.
    Skipped,
}

pub struct ScheduledStep<'a> {
    pub state: StepState,
    pub depends_on: &'a [usize],
    /// `None` until the step is rendered. Such a step could need, or bring, anything.
    pub resources: Option<StepResources>,
}

pub struct Schedule<'a> {
    pub steps: Vec<ScheduledStep<'a>>,
    pub jobs: usize,
    /// A preview goes on after a failure, to report every error.
    pub stops_on_failure: bool,
}

impl Schedule<'_> {
    pub fn count(&self, state: StepState) -> usize {
        self.steps.iter().filter(|step| step.state == state).count()
    }

    /// The earliest step that may start now. The default namespace is unknown until the first contact.
    pub fn next(&self, default_namespace: Option<&str>) -> Option<usize> {
        if self.count(StepState::Running) >= self.jobs
            || self.stops_on_failure && self.count(StepState::Failed) > 0
        {
            return None;
        }
        (0..self.steps.len()).find(|index| self.may_start(*index, default_namespace))
    }

    fn may_start(&self, index: usize, default_namespace: Option<&str>) -> bool {
        let step = &self.steps[index];
        let is_unfinished =
            |earlier: &ScheduledStep| matches!(earlier.state, StepState::Waiting | StepState::Running);
        let conflicts = |earlier: &ScheduledStep| match (&earlier.resources, &step.resources) {
            (Some(theirs), Some(ours)) => ours.conflicts_with(theirs, default_namespace),
            _ => true,
        };
        step.state == StepState::Waiting
            && !step.depends_on.iter().any(|earlier| is_unfinished(&self.steps[*earlier]))
            && !self.steps[..index].iter().any(|earlier| is_unfinished(earlier) && conflicts(earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::object::SourceObject;
    use crate::steps::schedule::StepState::*;

    /// A step that holds the ConfigMap `name`, or is not rendered yet if that is empty.
    fn step(state: StepState, depends_on: &'static [usize], name: &str) -> ScheduledStep<'static> {
        let object = || {
            SourceObject::source_from_yaml(&format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"
            ))
        };
        ScheduledStep {
            state,
            depends_on,
            resources: (!name.is_empty()).then(|| StepResources::of(&[object()], None)),
        }
    }

    #[test]
    fn a_step_starts_when_nothing_earlier_is_in_its_way() {
        let table = [
            ("independent", [step(Running, &[], "a"), step(Waiting, &[], "b")], 2, Some(1)),
            ("out of jobs", [step(Running, &[], "a"), step(Waiting, &[], "b")], 1, None),
            ("declared edge", [step(Running, &[], "a"), step(Waiting, &[0], "b")], 2, None),
            ("dependency done", [step(Succeeded, &[], "a"), step(Waiting, &[0], "b")], 2, Some(1)),
            ("dependency skipped", [step(Skipped, &[], "a"), step(Waiting, &[0], "b")], 2, Some(1)),
            ("same object", [step(Running, &[], "a"), step(Waiting, &[], "a")], 2, None),
            ("earlier not rendered", [step(Running, &[], ""), step(Waiting, &[], "b")], 2, None),
            ("itself not rendered", [step(Running, &[], "a"), step(Waiting, &[], "")], 2, None),
            ("after a failure", [step(Failed, &[], "a"), step(Waiting, &[], "b")], 2, None),
        ];
        for (case, steps, jobs, expected) in table {
            assert_eq!(
                Schedule { steps: steps.into(), jobs, stops_on_failure: true }.next(None),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_preview_goes_on_after_a_failure() {
        let steps = vec![step(Failed, &[], "a"), step(Waiting, &[0], "b")];
        assert_eq!(Schedule { steps, jobs: 1, stops_on_failure: false }.next(None), Some(1));
    }
}
