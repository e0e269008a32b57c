//! The vocabulary that every other module shares. Nothing here does I/O.

pub mod check;
pub mod command;
pub mod duration;
pub mod error;
pub mod input;
pub mod mode;
pub mod options;
pub mod pattern;
pub mod report;
pub mod secrets;
pub mod step;
pub mod text;
