//! Deciding. Everything here is a pure function of the user's objects and the cluster's.

pub mod additions;
pub mod apply;
pub mod check;
pub mod delete;
pub mod drift;
pub mod prune;
pub mod references;
pub mod render;
pub mod steps;
pub mod summary;

#[cfg(test)]
fn yaml(text: &str) -> serde_json::Value {
    crate::model::format::yaml::parse_one(text).unwrap()
}
