//! What a run would do: dry runs, the writes that they cannot see, the check of fields, and how all that is shown.

mod diff;
pub mod dry_run;
pub mod fields;
pub mod hand_edits;
pub mod lint;
pub mod pending;
pub mod predict;
pub mod shape;
pub mod show;
