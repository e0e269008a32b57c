//! The list of what a step has applied: its format, its store, whose an object is, its lock and its history.

pub mod additions;
pub mod departed;
pub mod format;
pub mod history;
pub mod lease;
pub mod lock;
pub mod ownership;
pub mod record;
pub mod store;
