//! Reading and writing commands, durations, paths and YAML.

pub mod command;
pub mod duration;
pub mod manifest;
pub mod text;
pub mod yaml;
pub mod yaml_check;
