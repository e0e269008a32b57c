//! Inventories, their Leases, and `--prune`.

mod cascade;
mod deletes;
mod guards;
mod history;
mod inventory;
mod keeps;
mod kill;
mod lease;
mod model;
