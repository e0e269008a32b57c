//! Writing objects: modes, order and retries.

mod advice;
mod immutable;
mod mode_changes;
mod modes;
mod references;
mod replacements;
mod restarts;
mod retries;
mod secrets;
mod side_by_side;
mod stages;
