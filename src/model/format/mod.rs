//! Reading and writing commands, durations, paths and YAML.

pub mod command;
pub mod duration;
mod libyaml;
pub mod manifest;
pub mod scalar;
pub mod text;
pub mod walker;
pub mod yaml;
