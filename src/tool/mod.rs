//! Child processes: how they are started, what they are told, and how their answers are read.

pub mod cancel;
pub mod cue;
mod descendants;
pub mod kubectl;
pub mod process;
mod slots;
pub mod stderr;
pub mod verdict;
