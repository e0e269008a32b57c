//! What a run tells as it goes.

use super::mode::Mode;
use super::report::{ActionReport, CheckReport, ObjectReport};

/// One thing that happened. Events arrive in plan order, however the steps overlap, except for
/// those marked as immediate. Secret values are already masked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A step begins. The events up to the next one belong to it, but for pruned objects,
    /// which come after all the steps.
    #[non_exhaustive]
    Step {
        /// Its directory, relative to the working directory.
        dir: String,
        /// Its place in the plan, from 1. The last is a target.
        number: usize,
        /// How many steps the plan has.
        total: usize,
        /// It was asked for, and is not only a dependency.
        is_target: bool,
    },
    /// A `before` action begins.
    #[non_exhaustive]
    ActionStarted {
        /// Its place in the step, from 1.
        number: usize,
        /// How many actions the step has.
        total: usize,
        /// Its description.
        description: String,
    },
    /// A `before` action has ended.
    Action(ActionReport),
    /// The objects that follow have this mode.
    Group(Mode),
    /// What became of an object.
    Object(ObjectReport),
    /// A check begins.
    #[non_exhaustive]
    CheckStarted {
        /// Its place in the step, from 1.
        number: usize,
        /// How many checks the step has.
        total: usize,
        /// `wait`, `rollout`, `exec` or `gateway`.
        kind: String,
    },
    /// A check has ended.
    Check(CheckReport),
    /// A line from kubectl or from an action.
    Output(String),
    /// Something that the user may want to know. Immediate.
    Note(String),
    /// A warning, most often the server's. Immediate.
    Warning(String),
    /// Why the run fails. There can be several.
    Error(String),
    /// What a running step is doing. Immediate.
    #[non_exhaustive]
    Progress {
        /// The step's directory.
        dir: String,
        /// A few words for people, or `None` once there is nothing to show.
        activity: Option<String>,
    },
}
