mod model;
mod tool;
