//! Looks at a workload's pods while it is waited for, to say at once what is wrong with them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::model::k8s::json::Json;
use crate::model::k8s::kinds;
use crate::model::k8s::live::Live;
use crate::model::k8s::object::ObjectId;
use crate::model::options::RunOptions;
use crate::plan::check::pods::{self, PodDiagnosis, Severity};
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
        let Some(selector) = pods::selector(object) else {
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
            list(kinds::POD).into_iter().partition(|pod| pods::is_current(pod, object, &replica_sets));
        Self { current, earlier }
    }

    /// The worst comes first.
    pub fn diagnose(&self, workload: &Value, options: &RunOptions) -> Vec<PodDiagnosis<'_>> {
        match pods::blocking(workload, &self.earlier, options) {
            Some(blocking) => vec![blocking],
            None => pods::diagnose(&self.current),
        }
    }
}

#[derive(Default)]
pub struct PodMonitor {
    /// The key is a uid.
    by_workload: HashMap<String, PodHistory>,
}

struct PodHistory {
    last_read: Instant,
    trouble: Option<Readiness>,
    noted_reasons: HashSet<String>,
}

impl PodMonitor {
    /// Adds the trouble of the pods to a state of waiting.
    pub fn explain(&mut self, client: &Client, live: &Live, readiness: Readiness) -> Readiness {
        let (Readiness::Waiting(state), Some(object)) = (&readiness, live.value()) else { return readiness };
        let pause = MIN_PAUSE.max(PAUSE_PER_WORKLOAD * self.by_workload.len() as u32);
        let new = || PodHistory { last_read: Instant::now(), trouble: None, noted_reasons: HashSet::new() };
        let history = self.by_workload.entry(object.uid().into()).or_insert_with(new);
        if history.last_read.elapsed() >= pause && staleness(&object, |_| false).is_none() {
            history.last_read = Instant::now();
            history.trouble = find_trouble(client, &object, &mut history.noted_reasons);
        }
        match &history.trouble {
            Some(Readiness::Waiting(trouble)) => Readiness::Waiting(format!("{trouble}\n{state}")),
            Some(failed) => failed.clone(),
            None => readiness,
        }
    }
}

/// Each reason is noted once.
fn find_trouble(client: &Client, workload: &Value, noted: &mut HashSet<String>) -> Option<Readiness> {
    let pods = Pods::of(client, workload);
    let mut troubles = pods.diagnose(workload, client.options);
    troubles.retain(|trouble| !trouble.reason.is_empty());
    for trouble in troubles.iter().filter(|trouble| noted.insert(trouble.reason.clone())) {
        client.events.note(format!("{}: {trouble}", ObjectId::of(workload).kubectl_name()));
    }
    let worst = troubles.first()?;
    let text = worst.to_string();
    Some(if worst.severity == Severity::Final { Readiness::Failed(text) } else { Readiness::Waiting(text) })
}
