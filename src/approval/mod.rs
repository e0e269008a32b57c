//! `--confirm` and `--expect`: the set of changes with its digest, the gate that holds a run to it, and the prompt.

pub mod changes;
pub mod gate;
pub mod prompt;
