//! The files that users write: settings, kustomizations and manifests.

mod actions;
mod cache;
mod input;
mod limits;
mod manifests;
mod mistakes;
mod recipes;
mod render;
mod schema;
mod steps;
mod variables;
mod waiting;
mod yaml;
