//! Inventories, their Leases, and pruning.

mod book;
mod lease;
mod ledger;
mod leftovers;
mod record;
mod sweep;

pub use self::ledger::{Ledger, guard, lock};
pub use self::record::{record_intent, record_outcome};
pub use self::sweep::finish;
