//! The files that users write: settings, kustomizations and charts.

mod actions;
mod cache;
mod helm;
mod input;
mod limits;
mod manifests;
mod mistakes;
mod recipes;
mod render;
mod schema;
mod steps;
mod variables;
mod yaml;
