//! `--status`, and the parts of `--diff` that are for a reviewer.

use lab::{configmap, deployment, json};

use crate::support::{action, lab, tracked, with_a_leftover};

#[test]
fn every_step_has_a_row_and_every_problem_a_reason() {
    let lab = with_a_leftover();
    lab.step("web").objects([deployment("web")]);
    lab.run("web").succeeds();
    lab.step("broken").objects([configmap("Bad Name", "1")]);
    tracked(&lab, "app", [configmap("a", "2"), configmap("new", "1")]).setting("before", action("false"));

    lab.run("broken web app --status").exits(2).wrote_nothing().prints_in_order([
        "STEP    OBJECTS  DIFFER  NOT READY  LEFT OVER\n",
        "broken        1       0          0          0  error\n",
        "web           1       0          1          0\n",
        "app           2       2          0          1\n",
        "deployment.apps/web in <ns> is not ready\n    Waiting",
        "configmap/a in <ns> differs\n    at /data/key",
        "configmap/new in <ns> differs\n    it does not exist",
        "configmap/old in <ns> is left over",
    ]);
    assert_eq!(lab.run("web --status -o json").exits(1).json()["steps"][0]["status"]["notReady"], 1);
    lab.node().runs_everything();
    lab.run("web --wait").succeeds();
    lab.run("web --status").succeeds();
}

#[test]
fn a_generated_object_is_shown_against_its_predecessor_and_reported_as_new() {
    let lab = lab();
    let user = deployment("web")
        .replicas(0)
        .set("/spec/template/spec/volumes/0", json!({"name": "v", "configMap": {"name": "made"}}));
    tracked(&lab, "app", [user])
        .kustomize("configMapGenerator", json!([{"name": "made", "files": ["file"]}]));
    let lines = |last: &str| format!("first\n{}{last}\n", "same\n".repeat(10));
    lab.write("app/file", lines("red"));
    lab.run("app").succeeds();
    lab.write("app/file", lines("blue"));

    lab.run("app --diff --prune")
        .exits(1)
        .prints_in_order(["-    red", "+    blue", "pruned"])
        .stdout_lacks("first");

    assert_eq!(lab.run("app --diff -o json").json()["steps"][0]["objects"][0]["patch"][0]["path"], "");
}

#[test]
fn an_action_that_has_work_to_do_is_a_difference() {
    let lab = lab::Lab::offline(crate::support::PLUGIN);
    for (unless, code) in [("true", 0), ("false", 1)] {
        lab.step("app").setting("before", json!([{"command": "true", "unless": unless}]));
        lab.run("app --diff").exits(code);
    }
}

#[test]
fn what_was_added_by_hand_is_named_and_is_no_difference() {
    let lab = lab();
    lab.step("app").objects([
        deployment("web").replicas(0),
        configmap("a", "1").mode("serverside"),
        configmap("b", "1").mode("replace"),
    ]);
    lab.run("app").succeeds();
    lab.kubectl("set env deployment/web DEBUG=1");
    lab.kubectl("rollout restart deployment/web");
    lab.kubectl("label configmap/a colour=red");
    lab.run("app --wait").succeeds().stdout_has("deployment.apps/web unchanged");

    let variable = "kubectl-set has set spec.template.spec.containers[main].env[DEBUG], which";
    lab.run("app --status")
        .succeeds()
        .prints_in_order(["deployment.apps/web in <ns> was edited by hand", variable])
        .stdout_has("kubectl-label has set metadata.labels.colour, which")
        .stdout_lacks("restartedAt");
    lab.run("app --diff").succeeds().prints_nothing().stderr_has(variable);

    // A replacement takes the addition along.
    lab.patch("configmap/b", json!({"data": {"extra": "1"}}));
    lab.run("app --diff").exits(1).stdout_has("-  extra");
}

#[test]
fn an_app_that_has_left_the_plan_is_a_difference_until_it_is_deleted() {
    let lab = lab();
    for dir in ["one", "two"] {
        crate::support::tracked(&lab, dir, [configmap(dir, "1")]);
    }
    lab.step("all").depends_on(["../one", "../two"]).setting("inventory", "<ns>/all");
    lab.run("all").succeeds();
    lab.run("all --delete --dry-run=server").succeeds().stderr_has("kubectl yconverge --delete one two all");
    lab.step("all").depends_on(["../one"]);

    lab.run("all --status").exits(1).stdout_has("configmap/two-list in <ns> is left over");
    let report = lab.run("all --diff --prune --output=json").exits(1).json();
    assert_eq!(report["steps"][1]["departed"], lab::json!([format!("{}/two-list", lab.namespace())]));
    lab.run("all --diff").succeeds();

    lab.run("--delete --inventory=<ns>/two-list").succeeds();
    lab.run("all --status").succeeds();
}
