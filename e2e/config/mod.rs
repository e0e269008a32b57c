//! The files that users write: settings, kustomizations and charts.

mod actions;
mod cache;
mod helm;
mod input;
mod limits;
mod mistakes;
mod recipes;
mod schema;
mod steps;
