//! CUE packages, as far as they can be read without `cue`.

mod header;
pub mod package;
