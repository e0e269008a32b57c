//! How a live object differs from its source.

pub mod compare;
pub mod diff;
pub mod managed_fields;
pub mod merge;
pub mod normalize;
