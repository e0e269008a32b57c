//! A stand-in for the kubelet: it runs nothing, and writes the status that a test asks for.

use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::api::Api;
use crate::guard::Guarded;

const PODS: &str = "/api/v1/pods";

/// What becomes of a pod.
#[derive(Clone, Copy, Debug)]
pub enum Pod {
    /// Running and ready.
    Ready,
    /// Running, and failing its readiness probe.
    Unready,
    /// Ended with status 0. This is final.
    Succeeded,
    /// Ended with status 1. This is final.
    Failed,
    /// Its containers have not started, for a reason such as `ImagePullBackOff`.
    Waiting(&'static str),
    /// In `CrashLoopBackOff`, after three exits with status 1.
    Crashing,
    /// No node has room for it.
    Unschedulable,
}

/// Looks after the pods of one lab, both those that exist and those that come later.
pub struct Node {
    kubelet: Arc<Mutex<Kubelet>>,
    _watch: Guarded,
}

impl Node {
    /// Covers `namespace` and those named `namespace-*`, or with `None` the whole cluster.
    pub(crate) fn start(api: Api, namespace: Option<String>) -> Node {
        let mut watch = api.watch(PODS);
        let events = BufReader::new(watch.take_stdout()).lines();
        let kubelet =
            Arc::new(Mutex::new(Kubelet { api, namespace, runs_everything: false, marks: Vec::new() }));
        let shared = kubelet.clone();
        thread::spawn(move || {
            for line in events.map_while(Result::ok) {
                let event: Value = serde_json::from_str(&line).unwrap_or_default();
                shared.lock().unwrap().sync(&event["object"]);
            }
        });
        Node { kubelet, _watch: watch }
    }

    /// Every pod without a [mark](Node::mark) does well: a Job's succeeds, the others get ready.
    pub fn runs_everything(&self) -> &Node {
        self.change(|kubelet| kubelet.runs_everything = true)
    }

    /// Puts the pod `name`, or the pods of the workload `name`, in a state. The last mark wins.
    pub fn mark(&self, name: &str, state: Pod) -> &Node {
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
    namespace: Option<String>,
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
        if !live || !self.namespace.as_ref().is_none_or(covered) {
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
    }
}

fn named_after(name: &str, owner: &str) -> bool {
    let rest = name.strip_prefix(owner);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// It has no pod IP, so that the API server never has an address to call.
fn status(pod: &Value, state: Pod) -> Value {
    let time = &pod["metadata"]["creationTimestamp"];
    let waiting = |reason| json!({"waiting": {"reason": reason, "message": "set by the test"}});
    let ended =
        |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": time}});
    let (phase, container_state) = match state {
        Pod::Ready | Pod::Unready => ("Running", json!({"running": {"startedAt": time}})),
        Pod::Succeeded => ("Succeeded", ended(0, "Completed")),
        Pod::Failed => ("Failed", ended(1, "Error")),
        Pod::Waiting(reason) => ("Pending", waiting(reason)),
        Pod::Crashing => ("Running", waiting("CrashLoopBackOff")),
        Pod::Unschedulable => return unschedulable(),
    };
    let ready = matches!(state, Pod::Ready);
    let (restarts, last_state) = match state {
        Pod::Crashing => (3, ended(1, "Error")),
        _ => (0, json!({})),
    };
    let container_status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": ready, "state": container_state,
            "restartCount": restarts, "lastState": last_state,
        })
    };
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let readiness = if ready { "True" } else { "False" };
    json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": readiness, "lastTransitionTime": time}],
        "containerStatuses": containers.map(container_status).collect::<Value>(),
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
