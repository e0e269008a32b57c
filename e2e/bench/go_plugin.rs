//! The kubectl calls that the Go plugin makes, as the baseline for a plan of many steps.

use std::time::{Duration, Instant};

use lab::{Lab, MODE_LABEL};

use crate::side::{lines_ending, timed};

const SERVER_SIDE: &str = "apply --server-side --field-manager=y-cluster";

/// Runs the steps one by one. Each holds one app, which has no mode and must end up as `verb`.
pub fn replay(lab: &Lab, steps: &[&str], verb: &str) -> Duration {
    let forced = format!("{SERVER_SIDE} --force-conflicts");
    let labelled = [
        ("create --save-config", "create"),
        ("delete", "replace"),
        ("apply", "replace"),
        (&forced, "serverside-force"),
        (SERVER_SIDE, "serverside"),
    ];
    let unlabelled = ["create", "replace", "serverside-force", "serverside"]
        .map(|mode| format!("{MODE_LABEL}!={mode}"))
        .join(",");

    let started = Instant::now();
    for step in steps {
        // It renders and calls kubectl for every mode, whether or not an object has that mode.
        for (call, mode) in labelled {
            let args = format!("{call} -k {step} -l {MODE_LABEL}={mode}");
            let outcome = lab.program("kubectl", &args).run();
            if lines_ending(&outcome, "No resources found") == 0 {
                outcome.stderr_has("no objects passed to");
            }
        }
        timed(lab, &format!("apply -k {step} -l {unlabelled}"), 5, verb);
        let check = format!("rollout status deployment/{step}");
        timed(lab, &check, 1, "successfully rolled out");
    }
    started.elapsed()
}
