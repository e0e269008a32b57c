//! `yconverge.yaml` and `yconverge.cue`.

pub mod evaluate;
pub mod file;
pub mod parse;
pub mod schema;
pub mod spec;
