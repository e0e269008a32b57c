//! Kustomizations, and the files that they name.

pub mod kustomization;
pub mod sources;
pub mod tree;
