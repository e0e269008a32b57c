//! End-to-end tests: the real binary, through kubectl, on a real control plane.
//!
//! One module a topic. They are one test program so that they share one cluster.
//! `e2e/tools.sh cargo test --test e2e NAME` runs some of them.

mod actions;
mod bed;
mod checks;
mod checks_exec;
mod checks_jobs;
mod completion;
mod corrections;
mod diff;
mod differential;
mod dry_run;
mod flags;
mod gateway;
mod helm;
mod immutable;
mod input;
mod inventory;
mod kill;
mod lease;
mod library;
mod manual;
mod mistakes;
mod mode_changes;
mod modes;
mod plan;
mod prune;
mod prune_keeps;
mod readiness;
mod recipes;
mod report;
mod retries;
mod schema;
mod secrets;
mod side_by_side;
mod signals;
mod skipping;
mod summary;
mod terminal;
mod tiers;
mod watch;
mod watch_inputs;

use lab::Lab;

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-yconverge");

/// A lab on the shared cluster, which is what most tests want.
fn lab() -> Lab {
    Lab::new(PLUGIN)
}
