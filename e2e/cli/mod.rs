//! Flags, signals, the terminal, the library and the manual.

mod completion;
mod flags;
mod library;
mod manual;
mod read_only;
mod signals;
mod summary;
mod terminal;
mod tutorial;
