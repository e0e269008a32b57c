//! CUE packages, as far as they can be read without `cue`.

pub mod header;
pub mod package;
