//! What is sent and what is not, and the corrections.

mod convergence;
mod corrections;
mod crd_fields;
mod differential;
mod merge_keys;
mod nulls;
mod skipping;
