use lab::{Lab, Manifest, configmap, crd, deployment, job, namespace, thing};

use crate::support::writes_to;
use crate::support::{PLUGIN, lab, tracked};

fn in_wave(number: i32, object: Manifest) -> Manifest {
    object.annotation("yconverge/wave", &number.to_string())
}

#[test]
fn a_wave_is_written_once_the_one_before_is_ready_and_a_run_with_no_write_waits_for_nothing() {
    let lab = lab();
    let objects =
        |late| [in_wave(10, configmap("late", late)), in_wave(9, deployment("db")), configmap("early", "1")];
    lab.step("app").objects(objects("1"));
    lab.run("-k app --dry-run=client").succeeds().prints_in_order(["early", "db", "late"]);
    lab.run("-k app --dry-run=server").succeeds().prints_in_order(["early", "db", "late"]).wrote_nothing();

    lab.run("-k app --timeout=1s").fails().stderr_has("Deployment <ns>/db is not ready");
    assert!(lab.has("configmap/early") && !lab.has("configmap/late"));
    lab.node().runs_everything();
    lab.run("-k app").succeeds().wrote(["create configmaps/late"]);

    lab.node().mark("db", lab::Pod::Unready);
    lab::eventually("db is not ready", || lab.get("deployment/db")["status"]["readyReplicas"].is_null());
    lab.run("-k app --timeout=1s").succeeds().wrote_nothing();
    lab.step("app").objects(objects("2"));
    lab.run("-k app --timeout=1s").fails().wrote_nothing();
}

#[test]
fn a_namespace_and_a_crd_come_no_later_than_their_users() {
    let lab = lab();
    let group = "<ns>.example.test";
    lab.step("app").objects([
        thing(group, "first").namespace("<ns>-new").annotation("argocd.argoproj.io/hook", "PreSync"),
        in_wave(5, crd(group)),
        namespace("<ns>-new"),
        in_wave(5, namespace("<ns>-late")),
        configmap("main", "1"),
    ]);

    lab.run("-k app --diff").exits(1).wrote_nothing();
    lab.run("-k app").succeeds().prints_in_order(["<ns>-new", "things.", "/first", "/main", "<ns>-late"]);
    lab.run("-k app --diff").succeeds();
}

#[test]
fn a_mistake_in_a_later_wave_stops_the_step_before_its_hook() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |web| lab.step("app").objects([job("migrate").annotation("yconverge/hook", "pre"), web]);
    step(deployment("web"));
    lab.run("-k app").succeeds();

    for bad in [deployment("web").set("/spec/replicas", -1), deployment("other").set("/spec/typo", 1)] {
        step(bad);
        lab.run("-k app").fails().wrote_nothing();
    }
}

#[test]
fn an_object_that_a_hook_has_deleted_is_created_in_the_same_run() {
    let lab = lab();
    let frozen = |value| configmap("frozen", value).set("/immutable", true);
    lab.step("app").objects([frozen("1"), configmap("same", "1")]);
    lab.run("-k app").succeeds();
    lab.step("app").objects([
        frozen("2"),
        configmap("same", "1"),
        job("wipe").annotation("yconverge/hook", "pre"),
    ]);

    let mut run = lab.start("-k app");
    run.wait_for("job.batch/wipe created");
    lab.kubectl("delete configmap frozen same");
    lab.node().runs_everything();

    assert_eq!(
        writes_to(&run.finish().succeeds(), "configmaps"),
        ["create configmaps/frozen", "create configmaps/same"]
    );
}

#[test]
fn a_bad_annotation_is_an_error_of_the_lint_too() {
    let lab = Lab::offline(PLUGIN);
    lab.write(
        "app/a.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {yconverge/wave: soon}}}",
    );

    lab.run("app --dry-run=client").fails().stderr_has("app/a.yaml:1: Pod a: yconverge/wave is \"soon\"");
}

#[test]
fn a_skipped_object_is_neither_written_nor_pruned() {
    let lab = lab();
    tracked(&lab, "app", [configmap("paused", "1")]);
    lab.run("-k app").succeeds();
    let argo = |object: Manifest, hook| object.annotation("argocd.argoproj.io/hook", hook);
    tracked(&lab, "app", [argo(configmap("paused", "2"), "Skip"), argo(job("wipe"), "SyncFail")]);

    let outcome = lab.run("-k app --prune").succeeds().stderr_has("job.batch/wipe is left out");

    assert!(writes_to(&outcome, "configmaps jobs").is_empty());
}

#[test]
fn a_prune_and_a_delete_go_through_the_waves_backwards() {
    for args in ["app --prune", "app --delete"] {
        let lab = lab();
        let held = configmap("bucket", "1").set("/metadata/finalizers/0", "example.test/empty");
        tracked(
            &lab,
            "app",
            [configmap("a", "1"), in_wave(1, deployment("provider").replicas(0)), in_wave(2, held)],
        );
        lab.run("app").succeeds();
        tracked(&lab, "app", [configmap("a", "1")]);

        lab.run(&format!("{args} --timeout=1s")).fails().stderr_has("example.test/empty");
        assert!(lab.has("deployment/provider"));

        lab.patch("configmap/bucket", lab::json!({"metadata": {"finalizers": null}}));
        lab.run(args).succeeds().stdout_has("deployment.apps/provider");
    }
}
