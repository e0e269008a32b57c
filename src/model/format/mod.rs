//! Reading and writing durations, paths and YAML.

pub mod duration;
pub mod text;
pub mod yaml;
pub mod yaml_check;
