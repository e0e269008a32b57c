//! Tells the user's saves during a run from what the run's own actions write.

use crate::model::event::Event;
use crate::model::input::Input;
use crate::model::step::Step;
use crate::sys::snapshot::Snapshot;

pub struct Baseline {
    /// A file that differs from this was saved by the user.
    expected: Snapshot,
    /// What each step renders from. `None` after a save, which it may or may not have seen.
    by_step: Vec<Option<Snapshot>>,
    step: usize,
    pub is_acting: bool,
}

impl Baseline {
    pub fn new(expected: Snapshot, steps: &[Step]) -> Self {
        let by_step = steps.iter().map(|step| Some(expected.part(&step.inputs))).collect();
        Self { expected, by_step, step: 0, is_acting: false }
    }

    pub fn of_step(&self, index: usize) -> Option<&Snapshot> {
        self.by_step[index].as_ref()
    }

    pub fn is_outdated(&self) -> bool {
        self.expected.is_outdated()
    }

    /// Tells whether there has been a save, and forgets what the steps that it touches rendered from.
    pub fn notice_saves(&mut self) -> bool {
        if !self.is_outdated() {
            return false;
        }
        for used in &mut self.by_step {
            used.take_if(|used| used.is_outdated());
        }
        true
    }

    /// Whether an input changed during an action, too late for a step that reads it.
    pub fn has_unused_change(&self) -> bool {
        let mut used = self.by_step.iter().flatten().flat_map(|used| &used.0);
        used.any(|(input, digest)| self.expected.0.get(input) != Some(digest))
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Step { number, .. } => self.step = number - 1,
            Event::ActionStarted { .. } => self.is_acting = true,
            Event::Action(_) => {
                self.is_acting = false;
                self.expected = self.expected.refreshed();
                // This step and the later ones render from what the action wrote. Their settings
                // were read before it, though.
                for (input, digest) in
                    self.by_step[self.step..].iter_mut().flatten().flat_map(|used| &mut used.0)
                {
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
        Input::Tree(_) | Input::Glob(_) => false,
    }
}
