//! Child processes: how they are started, what they are told, and how their answers are read.

pub mod cancel;
pub mod cue;
pub mod kubectl;
pub mod process;
pub mod semaphore;
