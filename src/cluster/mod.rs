//! Reading from the cluster, and the writes that belong to no group.

pub mod allowed_contexts;
pub mod backoff;
pub mod client;
pub mod connection;
pub mod contact;
mod deletion;
pub mod discovery;
pub mod lease;
pub mod read;
pub mod watch;
pub mod write_client;
pub mod writer;
