//! What to do about each object of a step, and in which order.

pub mod advice;
pub mod autoscaled;
pub mod batches;
pub mod change;
pub mod corrections;
pub mod deferral;
pub mod groups;
pub mod pending;
pub mod preparation;
pub mod replace;
pub mod retry;
pub mod shape;
pub mod shards;
pub mod state;
pub mod tasks;
