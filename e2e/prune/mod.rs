//! `--prune`: what is deleted, what is kept, and in which order.

mod cascade;
mod deletes;
mod keeps;
mod model;
