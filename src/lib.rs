mod discover;
mod model;
mod plan;
mod tool;
