//! Which objects are ours, and which of those may be pruned.

pub mod containers;
pub mod filters;
pub mod guard;
pub mod ownership;
pub mod removal;
