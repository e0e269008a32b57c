//! End-to-end tests: the real binary, through kubectl, on a real control plane.
//!
//! One folder a topic. They are one test program so that they share one cluster.
//! `make test ONLY=NAME` runs some of them.

mod apply;
mod checks;
mod cli;
mod config;
mod connection;
mod environments;
mod lab_self_test;
mod order;
mod preview;
mod prune;
mod support;
mod watch;
