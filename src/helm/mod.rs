//! Helm charts: the script that kustomize runs in place of helm, what a chart is told, and its random values.

pub mod charts;
pub mod keep;
pub mod random;
pub mod releases;
pub mod wrapper;
