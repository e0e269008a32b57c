//! Deciding. Everything here is a pure function of the user's objects and the cluster's.

pub mod change;
pub mod claim;
pub mod compare;
pub mod corrections;
pub mod diff;
pub mod footprint;
pub mod graph;
pub mod merge;
mod normal;
pub mod order;
pub mod owners;
pub mod pods;
pub mod probe;
pub mod prune;
pub mod ready;
pub mod replace;
pub mod rollout;
pub mod target;
pub mod trouble;
pub mod unwritten;

#[cfg(test)]
fn yaml(text: &str) -> serde_json::Value {
    crate::model::yaml::parse_one(text).unwrap()
}
