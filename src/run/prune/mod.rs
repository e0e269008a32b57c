//! Inventories, their Leases, and pruning.

mod candidates;
mod pruner;

pub use self::pruner::finish;
pub use super::inventory::{guard, lock};
pub use super::record::{record_intent, record_outcome};
