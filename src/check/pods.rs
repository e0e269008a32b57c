//! Finds the pods of a workload.

use serde_json::Value;

use crate::cluster::client::Client;
use crate::error::ApiResult;
use crate::k8s::json::Json;
use crate::k8s::kinds;
use crate::k8s::object::{ObjectId, REVISION, TEMPLATE_GENERATION};

#[derive(Default)]
pub struct Pods {
    /// The pods of the workload's newest revision.
    pub current: Vec<Value>,
    pub earlier: Vec<Value>,
}

impl Pods {
    /// A Deployment that is ready has no earlier pods left, so its ReplicaSets are not read.
    pub fn read(client: &Client, workload: &Value, is_ready: bool) -> ApiResult<Self> {
        let Some(selector) = selector(workload) else {
            let own = (workload.kind() == "Pod").then(|| workload.clone());
            return Ok(Self { current: own.into_iter().collect(), earlier: Vec::new() });
        };
        let list =
            |kind| client.list(&kinds::resource(kind), workload.namespace(), &[("labelSelector", &selector)]);
        let has_revisions = workload.kind() == "Deployment" && !is_ready;
        let replica_sets = if has_revisions { list(kinds::REPLICA_SET) } else { Ok(Vec::new()) };
        Ok(Self::among(list(kinds::POD)?, workload, &replica_sets.unwrap_or_default()))
    }

    pub fn may_belong_to(object: &Value) -> bool {
        object.kind() == "Pod" || selector(object).is_some()
    }

    /// A Job deletes its pods when it fails, so those that are gone are kept as they were last seen.
    pub fn update(&mut self, newer: Self, workload: &Value) {
        let mut gone = std::mem::replace(self, newer).current;
        gone.retain(|old| workload.kind() == "Job" && !self.current.iter().any(|pod| pod.uid() == old.uid()));
        self.current.extend(gone);
    }

    pub fn among(pods: Vec<Value>, workload: &Value, replica_sets: &[Value]) -> Self {
        let own = pods.into_iter().filter(|pod| is_owned(pod, workload));
        let (current, earlier) = own.partition(|pod| is_current(pod, workload, replica_sets));
        Self { current, earlier }
    }
}

/// The selector of a workload's pods, for `kubectl -l`.
fn selector(object: &Value) -> Option<String> {
    let labels =
        object.entries("/spec/selector/matchLabels").map(|(key, value)| format!("{key}={}", value.text("")));
    let expressions = object.list("/spec/selector/matchExpressions").iter().map(|expression| {
        let values: Vec<_> = expression.list("/values").iter().map(|value| value.text("")).collect();
        match (expression.text("/key"), expression.text("/operator")) {
            (key, "Exists") => key.to_owned(),
            (key, "DoesNotExist") => format!("!{key}"),
            (key, operator) => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    Some(labels.chain(expressions).collect::<Vec<_>>().join(",")).filter(|selector| !selector.is_empty())
}

/// A selector can also match the pods of others, such as those of a Job with the same labels.
/// A custom resource may own its pods through any chain of objects, so its selector is trusted.
fn is_owned(pod: &Value, workload: &Value) -> bool {
    let replica_set = format!("{}-{}", workload.name(), pod.label("pod-template-hash").unwrap_or_default());
    !kinds::is_built_in_group(&ObjectId::of(workload).group)
        || pod.owner_references().iter().any(|owner| owner.uid == workload.uid() || owner.name == replica_set)
}

/// Whether a pod is of the newest revision of its workload, as far as can be told.
fn is_current(pod: &Value, workload: &Value, replica_sets: &[Value]) -> bool {
    let (label, newest) = match workload.kind() {
        "StatefulSet" => ("controller-revision-hash", workload.at("/status/updateRevision").as_str()),
        "DaemonSet" => ("pod-template-generation", workload.annotation(TEMPLATE_GENERATION)),
        _ => {
            let newest = replica_sets.iter().find(|set| {
                set.annotation(REVISION) == workload.annotation(REVISION) && is_owned(set, workload)
            });
            ("pod-template-hash", newest.and_then(|set| set.label("pod-template-hash")))
        }
    };
    pod.label(label).zip(newest).is_none_or(|(own, newest)| own == newest)
}
