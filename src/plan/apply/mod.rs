//! What to do about each object of a step, and in which order.

pub mod change;
pub mod corrections;
pub mod groups;
pub mod pending;
pub mod replace;
