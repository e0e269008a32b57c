//! How a hook runs.

use lab::{Pod, Value, claim, configmap, crd, eventually, job, json, object};

use super::{helm_hook, hook, started};
use crate::support::{lab, tracked, writes_to};

#[test]
fn only_what_runs_to_an_end_is_made_anew() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |value| {
        let hooks = [object("v1", "ServiceAccount", "runner"), configmap("script", value), job("migrate")];
        tracked(&lab, "app", hooks.map(|object| helm_hook("pre-install,pre-upgrade", object)));
    };
    step("1");
    lab.run("app").succeeds();

    step("2");
    let writes = writes_to(&lab.run("app").succeeds(), "serviceaccounts configmaps jobs");

    assert_eq!(writes, ["delete jobs/migrate", "create jobs/migrate", "patch configmaps/script"]);
}

#[test]
fn a_retry_waits_for_a_job_that_is_still_running() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "1"), hook("pre", "migrate")]);
    lab.run("app --timeout=1s").fails();
    let first = lab.uid("job/migrate");

    let mut retry = lab.start("app");
    retry.wait_for("job.batch/migrate unchanged");
    lab.node().runs_everything();

    retry.finish().succeeds().stdout_has("configmap/a created");
    assert_eq!(lab.uid("job/migrate"), first);
}

#[test]
fn a_job_that_is_still_running_does_not_stand_for_a_later_change() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "1"), hook("post", "notify")]);
    lab.run("app --timeout=1s").fails();
    tracked(&lab, "app", [configmap("a", "2"), hook("post", "notify")]);

    let mut next = lab.start("app");
    next.wait_for("configmap/a configured");
    lab.node().runs_everything();

    assert_eq!(writes_to(&next.finish().succeeds(), "jobs"), ["delete jobs/notify", "create jobs/notify"]);
}

#[test]
fn the_success_of_another_runs_job_does_not_count() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1"), hook("pre", "migrate")]);
    lab.step("other").objects([hook("pre", "migrate").image("other")]);
    let mut first = lab.start("app");
    first.wait_for("job.batch/migrate created");

    let mut second = lab.start("other");
    lab.may_warn("it is still running");
    second.wait_for("job.batch/migrate created");
    lab.node().runs_everything();

    second.finish().succeeds();
    first.finish().fails().stderr_has("something else has replaced it");
    assert!(!lab.has("configmap/a"));
}

#[test]
fn a_workflow_is_awaited_by_its_phase() {
    let lab = lab();
    let names = json!({"kind": "Workflow", "plural": "workflows"});
    let definition =
        crd("argoproj.io").set("/metadata/name", "workflows.argoproj.io").set("/spec/names", names);
    let workflow =
        object("argoproj.io/v1", "Workflow", "migrate").annotation("argocd.argoproj.io/hook", "PreSync");
    lab.step("app").objects([definition, workflow, configmap("a", "1")]);

    for (phase, code) in [("Error", 1), ("Succeeded", 0)] {
        let mut run = lab.start("app");
        run.wait_for("workflow.argoproj.io/migrate created");
        lab.patch_status("workflows.argoproj.io/migrate", json!({"phase": phase, "message": "the reason"}));

        let outcome = run.finish().exits(code);
        assert_eq!((lab.has("configmap/a"), outcome.stderr().contains("the reason")), (code == 0, code == 1));
    }
}

#[test]
fn a_delete_policy_takes_a_failed_job_and_never_data() {
    let lab = lab();
    lab.node().runs_everything().mark("bad", Pod::Failed);
    let helm = |object, weight| {
        let object = helm_hook("pre-install", object).annotation("helm.sh/hook-weight", weight);
        object.annotation("helm.sh/hook-delete-policy", "hook-succeeded,hook-failed")
    };
    lab.step("app").objects([helm(claim("data"), "0"), helm(job("bad"), "1"), configmap("main", "1")]);

    lab.run("-k app")
        .fails()
        .stderr_has("persistentvolumeclaim/data in <ns> is kept, despite its delete policy");

    assert!(lab.has("pvc/data") && !lab.has("job/bad") && !lab.has("configmap/main"));
}

#[test]
fn a_hook_gets_a_missing_config_map_and_a_note_names_one_that_changes_later() {
    let lab = lab();
    let container = json!({"name": "main", "image": "one", "envFrom": [{"configMapRef": {"name": "conf"}}]});
    let pod =
        object("v1", "Pod", "setup").set("/spec/containers/0", container).set("/spec/restartPolicy", "Never");
    let step = |value| {
        lab.step("app").objects([
            helm_hook("pre-install", pod.clone()),
            configmap("conf", value),
            configmap("other", "1"),
        ])
    };
    step("1");
    lab.node().mark("setup", Pod::Ready);

    lab.run("-k app --timeout=2s").fails().stderr_has("it has not ended yet").stderr_lacks("only after it");

    assert!(lab.has("configmap/conf") && !lab.has("configmap/other"));
    step("2");
    lab.run("-k app --diff")
        .exits(1)
        .stderr_has("pod/setup in <ns> uses configmap/conf, which this run changes only after it");
}

#[test]
fn hooks_with_one_generate_name_are_told_apart_and_do_not_pile_up() {
    let lab = lab();
    lab.node().runs_everything();
    let unnamed =
        || Value::from(hook("pre", "x").unset("/metadata/name").set("/metadata/generateName", "migrate-"));
    for dir in ["one", "two"] {
        let items = json!([Value::from(configmap(dir, "1")), unnamed(), unnamed()]);
        lab.write(
            format!("{dir}/all.json"),
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        );
    }
    assert_eq!(started(&lab, "one two").len(), 4);

    assert_eq!(started(&lab, "one").len(), 2);
    eventually("the old Jobs are gone", || lab.list("/apis/batch/v1/namespaces/<ns>/jobs").len() == 4);
}

#[test]
fn more_hooks_do_not_read_the_other_objects_more_often() {
    let reads = |hooks: usize| {
        let lab = lab();
        lab.node().runs_everything();
        let step = |value| {
            let hooks =
                (0..hooks).map(|number| helm_hook("pre-install,pre-upgrade", job(&format!("hook-{number}"))));
            tracked(&lab, "app", hooks.chain([configmap("a", value)]));
        };
        step("1");
        lab.run("app").succeeds();
        step("2");
        lab.run("app")
            .succeeds()
            .requests()
            .iter()
            .filter(|request| request.to_string() == "get configmaps/a")
            .count()
    };

    assert_eq!(reads(3), reads(1));
}
