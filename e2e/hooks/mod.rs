//! Waves and hooks inside a step.

mod due;
mod waves;
