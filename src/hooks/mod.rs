//! Hooks and waves: their annotations, which hooks are due, and what surrounds the run of one.

pub mod annotations;
pub mod delete;
pub mod due;
pub mod hook;
pub mod lifecycle;
pub mod markers;
pub mod schedule;
pub mod waves;
