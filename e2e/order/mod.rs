//! Waves and hooks inside a step.

mod hooks;
mod like_helm;
mod waves;

use lab::Outcome;

/// The writes of a run to these resources, such as `create jobs/migrate`, without those to markers.
fn writes_to(outcome: &Outcome, resources: &str) -> Vec<String> {
    let is_wanted = |write: &String| {
        resources.split(' ').any(|resource| write.contains(&format!(" {resource}/")))
            && !write.contains("/yconverge-")
    };
    outcome.writes().into_iter().filter(is_wanted).collect()
}
