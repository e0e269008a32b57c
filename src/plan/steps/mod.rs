//! The order of the steps, and which of them may run side by side.

pub mod graph;
pub mod resources;
pub mod schedule;
