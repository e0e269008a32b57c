//! The parts of live objects that are read again and again, as types, so that a typo does not compile.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// What is absent, or has another shape, reads as the default.
pub fn read<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// One odd field of a custom resource must not hide the fields beside it.
fn lenient<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(field).unwrap_or_default())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition<'a> {
    #[serde(rename = "type", deserialize_with = "lenient")]
    pub name: &'a str,
    #[serde(deserialize_with = "lenient")]
    pub status: &'a str,
    #[serde(deserialize_with = "lenient")]
    pub reason: &'a str,
    #[serde(deserialize_with = "lenient")]
    pub message: &'a str,
    /// Some controllers write it as a string.
    pub observed_generation: Value,
}

impl Condition<'_> {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.status)?;
        [self.reason, self.message]
            .iter()
            .filter(|part| !part.is_empty())
            .try_for_each(|part| write!(f, ": {part}"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    #[serde(deserialize_with = "lenient")]
    pub controller: bool,
}

/// An entry of `managedFields`, without its field set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ManagedFieldsEntry<'a> {
    pub manager: &'a str,
    pub operation: &'a str,
    pub subresource: &'a str,
    pub time: &'a str,
}

impl<'a> ManagedFieldsEntry<'a> {
    pub fn of(entry: &'a Value) -> Self {
        read(entry)
    }
}

/// The status of a Deployment, ReplicaSet, StatefulSet or DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus<'a> {
    pub observed_generation: i64,
    pub replicas: i64,
    pub updated_replicas: i64,
    pub ready_replicas: i64,
    pub available_replicas: i64,
    pub current_replicas: i64,
    pub current_revision: &'a str,
    pub update_revision: &'a str,
    pub desired_number_scheduled: Option<i64>,
    pub current_number_scheduled: i64,
    pub updated_number_scheduled: i64,
    pub number_ready: i64,
    pub number_available: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus<'a> {
    pub name: &'a str,
    pub ready: bool,
    /// Its startup probe has passed, if it has one.
    #[serde(deserialize_with = "lenient")]
    pub started: bool,
    pub restart_count: i64,
    #[serde(borrow)]
    pub state: ContainerState<'a>,
    pub last_state: ContainerState<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState<'a> {
    #[serde(borrow)]
    pub waiting: StateDetails<'a>,
    pub running: StateDetails<'a>,
    pub terminated: Option<StateDetails<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetails<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub exit_code: i64,
    #[serde(deserialize_with = "lenient")]
    pub started_at: &'a str,
    #[serde(deserialize_with = "lenient")]
    pub finished_at: &'a str,
}

impl StateDetails<'_> {
    /// When a run began. One that could not start has the year 1970 there, so its end stands in.
    pub fn start(&self) -> Option<i64> {
        seconds(self.started_at).filter(|start| *start > 0).or(seconds(self.finished_at))
    }
}

/// A Kubernetes timestamp as Unix time.
pub fn seconds(timestamp: &str) -> Option<i64> {
    timestamp.parse().ok().map(jiff::Timestamp::as_second)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec<'a> {
    pub holder_identity: &'a str,
    pub lease_duration_seconds: i64,
    pub acquire_time: &'a str,
    pub renew_time: &'a str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_field_leaves_the_rest_of_a_condition_readable() {
        let condition =
            serde_json::json!({"type": "Ready", "status": "False", "reason": 7, "message": "no \"disk\""});
        assert_eq!(read::<Condition>(&condition).to_string(), "Ready=False: no \"disk\"");
    }
}
