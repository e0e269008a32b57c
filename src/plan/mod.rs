//! The planner. Everything here is a pure function of the user's objects and the cluster's.

pub mod batches;
pub mod change;
pub mod groups;
pub mod mode;
pub mod outcome;
pub mod planned;
pub mod references;
pub mod restarts;
pub mod tasks;
