//! How a live object differs from its source.

pub mod compare;
pub mod diff;
pub mod field;
pub mod managed_fields;
pub mod merge;
pub mod normalize;
pub mod stale;
