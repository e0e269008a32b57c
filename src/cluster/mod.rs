//! Reading from the cluster, and the writes that belong to no group.

pub mod backoff;
pub mod client;
pub mod connection;
pub mod contact;
pub mod discovery;
pub mod read;
pub mod watch;
pub mod write_client;
pub mod writer;
