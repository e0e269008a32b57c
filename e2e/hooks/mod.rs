//! Waves and hooks inside a step.

mod delete;
mod due;
mod jobs;
mod markers;
mod model;
mod waves;

use lab::{Lab, Manifest, job};

use crate::support::writes_to;

fn hook(phase: &str, name: &str) -> Manifest {
    job(name).annotation("yconverge/hook", phase)
}

fn helm_hook(events: &str, object: Manifest) -> Manifest {
    object.annotation("helm.sh/hook", events)
}

/// The Jobs that a successful run creates.
#[track_caller]
fn started(lab: &Lab, args: &str) -> Vec<String> {
    let writes = writes_to(&lab.run(args).succeeds(), "jobs");
    writes.iter().filter_map(|write| write.strip_prefix("create jobs/")).map(Into::into).collect()
}
