//! Whether a check passes, and why it does not.

pub mod diagnosis;
pub mod gateway;
pub mod jsonpath;
pub mod readiness;
pub mod rollout;
pub mod status;
pub mod target;
pub mod wait;
