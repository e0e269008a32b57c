//! The planner. Everything here is a pure function of the user's objects and the cluster's.

pub mod advice;
pub mod batches;
pub mod cascade;
pub mod change;
pub mod groups;
pub mod images;
pub mod references;
pub mod replace;
pub mod retry;
pub mod state;
pub mod summary;
pub mod tasks;
pub mod typos;
