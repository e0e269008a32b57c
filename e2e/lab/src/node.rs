//! A stand-in for the kubelet: it runs nothing, and writes the status that a test asks for.

use std::sync::{Arc, Mutex};
use std::thread;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::Api;
use crate::fixture::Warnings;

const PODS: &str = "/api/v1/pods";

/// What becomes of a pod.
#[derive(Clone, Copy, Debug)]
pub enum Pod {
    /// Running and ready.
    Ready,
    /// Running, and failing its readiness probe, which only an event tells.
    Unready,
    /// Ended with status 0. This is final.
    Succeeded,
    /// Ended with status 1. This is final.
    Failed,
    /// Its containers have not started, for a reason such as `ImagePullBackOff`.
    Waiting(&'static str),
    /// In `CrashLoopBackOff`, after three restarts and a run of five minutes that ended with status 1.
    Crashing,
    /// The same pod at its next start. It is ready, as it has no probe.
    Restarted,
    /// No node has room for it.
    Unschedulable,
}

/// Looks after the pods of one lab, both those that exist and those that come later.
pub struct Node {
    kubelet: Arc<Mutex<Kubelet>>,
    warnings: Warnings,
}

impl Node {
    /// Covers `namespace` and those named `namespace-*`, or with `None` the whole cluster.
    pub(crate) fn start(api: Api, namespace: Option<String>, warnings: Warnings) -> Node {
        let events = api.watch(PODS);
        let kubelet = Arc::new(Mutex::new(Kubelet {
            api,
            namespaces: Vec::from_iter(namespace),
            runs_everything: false,
            marks: Vec::new(),
        }));
        let shared = Arc::downgrade(&kubelet);
        thread::spawn(move || {
            for line in events {
                let Some(kubelet) = shared.upgrade() else { return };
                let kubelet = kubelet.lock().unwrap();
                // Most events are about the pods of other tests, and are not worth parsing.
                if kubelet.namespaces.is_empty() || kubelet.namespaces.iter().any(|ours| line.contains(ours))
                {
                    kubelet.sync(&serde_json::from_str::<Value>(&line).unwrap_or_default()["object"]);
                }
            }
        });
        Node { kubelet, warnings }
    }

    /// Every pod without a [mark](Node::mark) does well: a Job's succeeds, the others get ready.
    pub fn runs_everything(&self) -> &Node {
        self.change(|kubelet| kubelet.runs_everything = true)
    }

    /// Looks after another namespace too, whose name no other test may use.
    pub fn also_covers(&self, namespace: &str) -> &Node {
        self.change(|kubelet| kubelet.namespaces.push(namespace.into()))
    }

    /// Puts the pod `name`, or the pods of the workload `name`, in a state. The last mark wins.
    /// A warning about a pod that is in trouble is no false one, though a run may end before it sees the trouble.
    pub fn mark(&self, name: &str, state: Pod) -> &Node {
        if !matches!(state, Pod::Ready | Pod::Succeeded) {
            self.warnings.lock().unwrap().push(format!("pod {name}"));
        }
        self.change(|kubelet| kubelet.marks.push((name.to_owned(), state)))
    }

    fn change(&self, change: impl FnOnce(&mut Kubelet)) -> &Node {
        let mut kubelet = self.kubelet.lock().unwrap();
        change(&mut kubelet);
        let pods = kubelet.api.get(PODS).expect("the list of pods");
        for pod in pods["items"].as_array().into_iter().flatten() {
            kubelet.sync(pod);
        }
        self
    }
}

struct Kubelet {
    api: Api,
    /// With none, it covers the whole cluster.
    namespaces: Vec<String>,
    runs_everything: bool,
    marks: Vec<(String, Pod)>,
}

impl Kubelet {
    fn sync(&self, pod: &Value) {
        let metadata = &pod["metadata"];
        let field = |key: &str| metadata[key].as_str().unwrap_or_default();
        let (namespace, name) = (field("namespace"), field("name"));
        let covered = |ours: &String| named_after(namespace, ours);
        let live = matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Running"));
        if !live || !(self.namespaces.is_empty() || self.namespaces.iter().any(covered)) {
            return;
        }
        let mut marks = self.marks.iter().rev();
        let state = match marks.find(|(marked, _)| named_after(name, marked)) {
            Some((_, state)) => *state,
            None if !self.runs_everything => return,
            None if pod["spec"]["restartPolicy"] == "Always" => Pod::Ready,
            None => Pod::Succeeded,
        };
        // This is refused if the pod has changed since, and then another event is on its way.
        // A patch that changes nothing causes no event, so there is no loop.
        let change = json!({
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": status(pod, state),
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
        self.api.patch(&path, &change);
        if let Pod::Unready = state {
            // This is refused once the event exists.
            self.api.create(&format!("/api/v1/namespaces/{namespace}/events"), &failed_probe(pod));
        }
    }
}

fn named_after(name: &str, owner: &str) -> bool {
    let rest = name.strip_prefix(owner);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// It has no pod IP, so that the API server never has an address to call.
fn status(pod: &Value, state: Pod) -> Value {
    let time = &pod["metadata"]["creationTimestamp"];
    let created: Timestamp = time.as_str().unwrap().parse().unwrap();
    let earlier = (created - SignedDuration::from_mins(5)).to_string();
    let waiting = |reason| json!({"waiting": {"reason": reason, "message": "set by the test"}});
    let ended = |code, reason| {
        let end = json!({"exitCode": code, "reason": reason, "startedAt": earlier, "finishedAt": time});
        json!({"terminated": end})
    };
    let (phase, container_state) = match state {
        Pod::Ready | Pod::Unready | Pod::Restarted => ("Running", json!({"running": {"startedAt": time}})),
        Pod::Succeeded => ("Succeeded", ended(0, "Completed")),
        Pod::Failed => ("Failed", ended(1, "Error")),
        Pod::Waiting(reason) => ("Pending", waiting(reason)),
        Pod::Crashing => ("Running", waiting("CrashLoopBackOff")),
        Pod::Unschedulable => return unschedulable(),
    };
    let ready = matches!(state, Pod::Ready | Pod::Restarted);
    let (restarts, last_state) = match state {
        Pod::Crashing => (3, ended(1, "Error")),
        Pod::Restarted => (4, ended(1, "Error")),
        _ => (0, json!({})),
    };
    let container_status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": ready, "started": container_state["running"].is_object(), "state": container_state,
            "restartCount": restarts, "lastState": last_state,
        })
    };
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let condition = |name, holds| {
        let status = if holds { "True" } else { "False" };
        json!({"type": name, "status": status, "lastTransitionTime": time})
    };
    let has_sandbox = !matches!(state, Pod::Succeeded | Pod::Failed | Pod::Waiting("ContainerCreating"));
    json!({
        "phase": phase,
        "conditions": [condition("Ready", ready), condition("PodReadyToStartContainers", has_sandbox)],
        "containerStatuses": containers.map(container_status).collect::<Value>(),
    })
}

fn failed_probe(pod: &Value) -> Value {
    let (metadata, container) = (&pod["metadata"], pod["spec"]["containers"][0]["name"].as_str().unwrap());
    json!({
        "metadata": {"name": metadata["uid"]},
        "involvedObject": {
            "kind": "Pod", "namespace": metadata["namespace"], "name": metadata["name"],
            "uid": metadata["uid"], "fieldPath": format!("spec.containers{{{container}}}"),
        },
        "type": "Warning", "reason": "Unhealthy", "message": "Readiness probe failed: set by the test",
        "firstTimestamp": metadata["creationTimestamp"], "lastTimestamp": metadata["creationTimestamp"],
    })
}

fn unschedulable() -> Value {
    json!({
        "phase": "Pending",
        "containerStatuses": null,
        "conditions": [{
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
            "message": "0/1 nodes are available: 1 Insufficient cpu.",
        }],
    })
}
