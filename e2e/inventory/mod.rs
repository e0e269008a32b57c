//! Inventories, their guards, their Leases and their history.

mod format;
mod guards;
mod history;
mod kill;
mod lease;
