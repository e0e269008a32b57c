//! Checks and `--wait`.

mod exec;
mod gateway;
mod jobs;
mod progress;
mod readiness;
mod wait_and_rollout;
