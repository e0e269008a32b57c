//! `yconverge.yaml` and `yconverge.cue`.

mod cue;
pub mod evaluate;
pub mod file;
pub mod parse;
pub mod schema;
mod spec;
