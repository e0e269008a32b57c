//! Inventories, their Leases, and `--prune`.

mod deletes;
mod inventory;
mod keeps;
mod kill;
mod lease;
