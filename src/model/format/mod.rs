//! Reading and writing durations, paths and YAML.

pub mod duration;
pub mod manifest;
pub mod text;
pub mod yaml;
pub mod yaml_check;
