//! Writing objects: modes, order, retries and corrections.

mod advice;
mod convergence;
mod corrections;
mod crd_fields;
mod differential;
mod immutable;
mod merge_keys;
mod mode_changes;
mod modes;
mod nulls;
mod references;
mod replacements;
mod retries;
mod secrets;
mod side_by_side;
mod skipping;
mod stages;
