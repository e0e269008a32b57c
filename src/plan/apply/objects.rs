//! The objects of a step, as a whole.

use std::ops::{Deref, DerefMut};

use super::state::{ObjectState, Transition};

/// In render order. Groups and waves name their members by position.
pub struct StepObjects(pub Vec<ObjectState>);

impl StepObjects {
    pub fn select(&self, is_chosen: impl Fn(&ObjectState) -> bool) -> Vec<usize> {
        (0..self.len()).filter(|at| is_chosen(&self[*at])).collect()
    }

    pub fn states(&self, members: &[usize]) -> Vec<&ObjectState> {
        members.iter().map(|at| &self[*at]).collect()
    }

    /// `operation` gives one transition for each member, and is not called for none.
    pub fn advance(&mut self, members: &[usize], operation: impl FnOnce(&[&ObjectState]) -> Vec<Transition>) {
        if members.is_empty() {
            return;
        }
        for (at, transition) in members.iter().zip(operation(&self.states(members))) {
            self[*at].advance(transition);
        }
    }

    pub fn advance_each(&mut self, members: &[usize], transition: impl Fn(&ObjectState) -> Transition) {
        self.advance(members, |states| states.iter().map(|state| transition(state)).collect());
    }

    pub fn has_failure(&self) -> bool {
        self.iter().any(|state| state.error().is_some())
    }
}

impl Deref for StepObjects {
    type Target = [ObjectState];

    fn deref(&self) -> &[ObjectState] {
        &self.0
    }
}

impl DerefMut for StepObjects {
    fn deref_mut(&mut self) -> &mut [ObjectState] {
        &mut self.0
    }
}
