//! End-to-end tests: the real binary on a real control plane.
//!
//! One folder a topic. They are one test program so that they share one cluster.
//! `make test ONLY=NAME` runs some of them.

mod apply;
mod approval;
mod checks;
mod cli;
mod config;
mod connection;
mod drift;
mod environments;
mod helm;
mod hooks;
mod inventory;
mod lab_self_test;
mod preview;
mod prune;
mod support;
mod watch;
