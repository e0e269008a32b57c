//! What is done to a step's documents between their source and the planner.

pub mod helm;
pub mod images;
pub mod lint;
