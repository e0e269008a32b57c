//! `--watch`.

mod inputs;
mod runs;
