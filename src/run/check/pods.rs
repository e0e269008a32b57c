//! Looks at a workload's pods while it is waited for, to say at once what is wrong with them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::plan::check::diagnosis::{self, PodDiagnosis};
use crate::plan::check::status::{Readiness, staleness};
use crate::run::cluster::client::Client;

/// Between two looks at one workload's pods. With many workloads it is longer.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_WORKLOAD: Duration = Duration::from_millis(250);

/// The pods of a workload. What cannot be read is left out.
pub struct Pods {
    /// Those of its newest revision.
    pub current: Vec<Value>,
    pub earlier: Vec<Value>,
}

impl Pods {
    pub fn of(client: &Client, object: &Value) -> Self {
        let Some(selector) = diagnosis::pod_selector(object) else {
            return Self {
                current: if object.kind() == "Pod" { vec![object.clone()] } else { Vec::new() },
                earlier: Vec::new(),
            };
        };
        let list = |kind| {
            client
                .list(&kinds::resource(kind), object.namespace(), &[("labelSelector", &selector)])
                .unwrap_or_default()
        };
        let replica_sets = if object.kind() == "Deployment" { list(kinds::REPLICA_SET) } else { Vec::new() };
        let (current, earlier) =
            list(kinds::POD).into_iter().partition(|pod| diagnosis::is_current(pod, object, &replica_sets));
        Self { current, earlier }
    }

    pub fn worst(&self, object: &Value) -> Option<PodDiagnosis<'_>> {
        let held_by = diagnosis::blocking_pod(object, &self.earlier);
        held_by.or_else(|| diagnosis::worst_pod(&self.current))
    }
}

#[derive(Default)]
pub struct PodMonitor {
    /// By the workload's uid.
    seen: HashMap<String, Seen>,
}

struct Seen {
    looked: Instant,
    trouble: Option<Readiness>,
    reasons: Vec<String>,
}

impl PodMonitor {
    /// Adds the trouble of the pods to a state of waiting. Each reason is noted once.
    pub fn explain(&mut self, client: &Client, live: &Live, readiness: Readiness) -> Readiness {
        let (Readiness::Waiting(state), Some(object)) = (&readiness, live.value()) else { return readiness };
        let pause = MIN_PAUSE.max(PAUSE_PER_WORKLOAD * self.seen.len() as u32);
        let new = || Seen { looked: Instant::now(), trouble: None, reasons: Vec::new() };
        let seen = self.seen.entry(object.uid().into()).or_insert_with(new);
        if seen.looked.elapsed() >= pause && staleness(&object, |_| false).is_none() {
            (seen.looked, seen.trouble) = (Instant::now(), None);
            if let Some(worst) =
                Pods::of(client, &object).worst(&object).filter(|worst| !worst.reason.is_empty())
            {
                let text = format!("pod {}: {}", worst.pod, worst.state);
                if !seen.reasons.contains(&worst.reason) {
                    client.events.note(format!("{}: {text}", ObjectId::of(&object).kubectl_name()));
                    seen.reasons.push(worst.reason.clone());
                }
                seen.trouble =
                    Some(if worst.is_final() { Readiness::Failed(text) } else { Readiness::Waiting(text) });
            }
        }
        match &seen.trouble {
            Some(Readiness::Waiting(trouble)) => Readiness::Waiting(format!("{trouble}\n{state}")),
            Some(failed) => failed.clone(),
            None => readiness,
        }
    }
}
