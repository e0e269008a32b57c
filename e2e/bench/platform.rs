//! The usual inner loop: a small app is edited, and the large tree that it depends on is not.

use std::fs;
use std::time::Duration;

use lab::{Lab, Manifest, Value, configmap, crd, json};

use crate::report::Report;
use crate::side::{LIMIT, app, best_of_three, expect_lines, slow_lab, timed};

/// A schema as a generator writes one for a pod template: deep, and mostly descriptions.
fn schema(depth: usize) -> Value {
    let description = "What this field means, when it is used, and what its default is. ".repeat(3);
    if depth == 0 {
        return json!({"type": "string", "description": description});
    }
    let properties: Value = (0..6).map(|field| (format!("field{field}"), schema(depth - 1))).collect();
    json!({"type": "object", "description": description, "properties": properties})
}

/// About the size of kube-prometheus: 130 objects, with 3.8 MB in ten CRDs and 0.7 MB of dashboards.
fn platform() -> Vec<Manifest> {
    let definition =
        |n| crd(&format!("<ns>-{n}.example.test")).set("/spec/versions/0/schema/openAPIV3Schema", schema(4));
    let dashboard =
        |n| configmap(&format!("dashboard{n}"), &"{\"panel\": \"requests per second\"}\n".repeat(600));
    let apps = (0..17).flat_map(|n| app(&format!("part{n}"), "0"));
    (0..10).map(definition).chain((0..35).map(dashboard)).chain(apps).collect()
}

const SERVER_SIDE: &str = "kubectl apply -k --server-side";

/// kustomize's own time varies by more than the cache costs, so three runs cannot tell the two apart.
const CACHE_ROUNDS: usize = 15;

/// The time of `run`, after an edit.
fn after_edit(lab: &Lab, run: impl Fn() -> Duration) -> Duration {
    let value = format!("{}0", lab.value("web"));
    lab.step("app").objects(app("web", &value)).depends_on(["../platform"]);
    let time = run();
    assert_eq!(lab.value("web"), value);
    time
}

pub fn edit_above(report: &mut Report) {
    let lab = slow_lab();
    lab.step("platform").objects(platform());
    lab.step("app").objects(app("web", "0")).depends_on(["../platform"]);
    timed(&lab, "yconverge -k app", 125, " created");

    let converge = |cache: &str| {
        let outcome = lab.command("-k app").env("YCONVERGE_CACHE", cache).limit(LIMIT).run().succeeds();
        expect_lines(&outcome, 1, " configured");
        outcome.elapsed()
    };
    let warm = best_of_three(|| after_edit(&lab, || converge("on")));
    let (mut off, mut cold) = (Duration::MAX, Duration::MAX);
    for _ in 0..CACHE_ROUNDS {
        fs::remove_dir_all(lab.home().join(".cache/kubectl-yconverge")).unwrap();
        off = off.min(after_edit(&lab, || converge("off")));
        cold = cold.min(after_edit(&lab, || converge("on")));
    }
    // The only way in which kubectl can apply CRDs of this size.
    let apply = |dir, count| {
        timed(&lab, &format!("apply --server-side --force-conflicts -k {dir}"), count, " serverside-applied")
    };
    let baseline = best_of_three(|| after_edit(&lab, || apply("platform", 130) + apply("app", 5)));

    report.ratio("an edit above 130 objects", SERVER_SIDE, baseline, warm, Some(9.0));
    report.ratio("the same, cold cache", SERVER_SIDE, baseline, cold, Some(2.0));
    report.ratio("the same, cold cache", "the plugin with no cache", off, cold, Some(0.9));
}
