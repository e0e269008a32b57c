mod discover;
mod model;
mod tool;
