//! Helm charts: how kustomize's calls of helm are answered, what a chart sees, and what it makes at random.

mod api;
pub mod charts;
mod entry;
pub mod keep;
mod output;
pub mod program;
pub mod random;
pub mod relay;
pub mod releases;

pub mod takeover;
