//! Helm charts.

mod charts;
mod like_helm;

mod takeover;

mod oracle;
