//! One side of a comparison: a lab behind the slow network, and timed runs in it.

use std::time::Duration;

use lab::{Lab, Manifest, Outcome, configmap, deployment, json, object, service};

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-yconverge");
pub const ROUND_TRIP: Duration = Duration::from_millis(30);
pub const LIMIT: Duration = Duration::from_secs(30 * 60);

pub fn slow_lab() -> Lab {
    let lab = Lab::new(PLUGIN);
    lab.proxy().delay(ROUND_TRIP);
    // kubectl caches discovery and OpenAPI for each address, and a user's cache is warm.
    lab.sh("kubectl explain deployment").succeeds();
    lab
}

/// The five objects of a small service. It has no replicas, so the controllers stay idle.
pub fn app(name: &str, value: &str) -> [Manifest; 5] {
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]});
    [
        object("v1", "ServiceAccount", name),
        object("rbac.authorization.k8s.io/v1", "Role", name).set("/rules/0", rule),
        configmap(name, value),
        service(name),
        deployment(name).replicas(0),
    ]
}

/// Times `kubectl ARGS`, which must report `count` objects as `verb`.
#[track_caller]
pub fn timed(lab: &Lab, args: &str, count: usize, verb: &str) -> Duration {
    let outcome = lab.program("kubectl", args).limit(LIMIT).run().succeeds();
    expect_lines(&outcome, count, verb);
    outcome.elapsed()
}

#[track_caller]
pub fn expect_lines(outcome: &Outcome, count: usize, ending: &str) {
    let found = lines_ending(outcome, ending);
    assert_eq!(found, count, "lines that end in {ending:?}\n{outcome}");
}

pub fn lines_ending(outcome: &Outcome, ending: &str) -> usize {
    let lines = outcome.stdout().lines();
    lines.filter(|line| line.ends_with(ending)).count()
}

/// Asks the cluster, not the output, whether `count` [`app`]s are installed.
#[track_caller]
pub fn expect_apps(lab: &Lab, count: usize) {
    let live = lab.kubectl("get serviceaccounts,roles,configmaps,services,deployments -o name");
    // Every namespace has a ServiceAccount and a ConfigMap of its own, and some tools keep a record.
    let is_of_app =
        |line: &&str| !["/default", "/kube-root-ca.crt", "/kapp", "/list"].iter().any(|it| line.contains(it));
    assert_eq!(live.lines().filter(is_of_app).count(), 5 * count, "objects in the cluster");
}

pub fn best_of_three(mut run: impl FnMut() -> Duration) -> Duration {
    run().min(run()).min(run())
}
