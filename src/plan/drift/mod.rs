//! How a live object differs from its source.

pub mod compare;
pub mod diff;
pub mod field;
pub mod managed_fields;
pub mod merge;
mod merge_keys;
pub mod normalize;
pub mod nulls;
pub mod stale;
