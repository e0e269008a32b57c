//! Checks and `--wait`.

mod exec;
mod gateway;
mod jobs;
mod pods;
mod progress;
mod readiness;
mod wait_and_rollout;
