//! Whether a check passes, and why it does not.

pub mod columns;
pub mod deletion;
pub mod diagnosis;
pub mod gateway;
pub mod job;
pub mod jsonpath;
pub mod pods;
pub mod readiness;
pub mod rollout;
pub mod stale_env;
pub mod status;
pub mod target;
pub mod wait;
