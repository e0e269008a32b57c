//! What a run would do: dry runs, the writes that they cannot see, the check of fields, and edits by hand.

pub mod dry_run;
pub mod hand_edits;
pub mod pending;
pub mod shape;
