//! The hooks before and after a `--delete`.

use lab::{Lab, Pod, claim, configmap, job, namespace};

use super::{helm_hook, started};
use crate::support::{lab, tracked, with_templates, writes_to};

fn installed(inventory: &str) -> Lab {
    let lab = lab();
    lab.node().runs_everything();
    let after = job("after").annotation("argocd.argoproj.io/hook", "PostDelete");
    lab.step("app").objects([
        configmap("a", "1"),
        claim("data"),
        helm_hook("pre-delete", job("before")),
        after,
    ]);
    assert!(started(&lab, &format!("app {inventory}")).is_empty());
    lab
}

#[test]
fn an_apply_says_that_it_leaves_them_out() {
    installed("").run("app").succeeds().stderr_has("job.batch/before is left out").wrote_nothing();
}

#[test]
fn they_run_once_around_the_delete_and_leave_nothing() {
    for inventory in ["", "--inventory=<ns>/list"] {
        let lab = installed(inventory);
        let delete = format!("app --delete {inventory}");
        let diff = lab
            .run(&format!("{delete} --diff --output=json"))
            .exits(1)
            .stderr_has("job.batch/after in <ns> (post)")
            .wrote_nothing();

        let run =
            lab.run(&format!("{delete} --expect={}", diff.json()["digest"].as_str().unwrap())).succeeds();

        let order = [
            "create jobs/before",
            "delete jobs/before",
            "delete configmaps/a",
            "create jobs/after",
            "delete jobs/after",
        ];
        assert_eq!(writes_to(&run, "jobs configmaps"), order);
        assert!(!lab.has("configmap/list"));
        assert!(started(&lab, &format!("{delete} --delete-data")).is_empty() && !lab.has("pvc/data"));
    }
}

#[test]
fn one_that_fails_beforehand_stops_the_delete_and_one_that_fails_afterwards_stays_owed() {
    for inventory in ["", "--inventory=<ns>/list"] {
        let lab = installed(inventory);
        let delete = format!("app --delete {inventory}");
        lab.node().mark("before", Pod::Failed).mark("after", Pod::Failed);
        lab.run(&delete).fails().stderr_has("the hook Job <ns>/before has failed");
        assert!(lab.has("configmap/a"));

        lab.node().mark("before", Pod::Succeeded);
        lab.run(&delete).fails().stderr_has("the hook Job <ns>/after has failed");
        assert!(!lab.has("configmap/a"));

        lab.node().mark("after", Pod::Succeeded);
        assert_eq!(started(&lab, &delete), ["after"]);
        assert!(!lab.has("configmap/list"));
    }
}

#[test]
fn they_run_after_the_steps_that_depend_on_theirs_and_before_their_namespace_goes() {
    let lab = lab();
    lab.node().runs_everything();
    let hook = helm_hook("pre-delete,post-delete", job("hook"));
    tracked(&lab, "db", [namespace("<ns>-db"), configmap("db", "1"), hook]).kustomize("namespace", "<ns>-db");
    tracked(&lab, "app", [configmap("a", "1")]).depends_on(["../db"]);
    lab.run("app").succeeds();

    let lines =
        ["a deleted", "target db", "hook created", "db deleted", "hook created", "namespace/<ns>-db deleted"];
    lab.run("app db --delete --delete-data").succeeds().prints_in_order(lines);
}

#[test]
fn a_hook_that_an_apply_has_written_keeps_its_password_whether_the_delete_passes_or_fails() {
    let lab = lab();
    lab.node().runs_everything().mark("before", Pod::Failed);
    let secret = "{apiVersion: v1, kind: Secret, stringData: {password: x{{ randAlphaNum 16 }} },
        metadata: {name: db, annotations: {helm.sh/hook: 'pre-install,pre-delete', helm.sh/hook-weight: '-1'}}}";
    with_templates(&lab, [configmap("a", "1"), helm_hook("pre-delete", job("before"))], secret);
    lab.run("app").succeeds();
    let before = lab.get("secret/db");

    lab.run("app --delete").fails().stderr_has("--delete --inventory=<ns>/app-list");

    assert_eq!(lab.get("secret/db"), before);
}

#[test]
fn a_hook_does_not_take_what_another_inventory_lists() {
    let lab = lab();
    tracked(&lab, "other", [configmap("shared", "theirs")]);
    tracked(&lab, "app", [configmap("a", "1"), helm_hook("pre-delete", configmap("shared", "ours"))]);
    lab.run("other").succeeds();
    lab.run("app").succeeds();

    lab.run("app --delete").fails().stderr_has("<ns>/other-list");

    assert_eq!(lab.value("shared"), "theirs");
}

#[test]
fn hooks_that_have_passed_do_not_run_again_for_a_namespace_that_is_slow_to_go() {
    let lab = lab();
    lab.node().runs_everything();
    let slow = namespace("<ns>-own").set("/metadata/finalizers/0", "example.test/slow");
    let account = helm_hook("pre-install,post-delete", lab::object("v1", "ServiceAccount", "runner"));
    tracked(&lab, "app", [slow, configmap("a", "1"), account, helm_hook("post-delete", job("after"))])
        .kustomize("namespace", "<ns>-own");
    lab.run("app").succeeds();
    let delete = "app --delete --delete-data --timeout=10s";
    let digest = lab.run(&format!("{delete} --diff --output=json")).json()["digest"].take();
    let mut first = lab.start(&format!("{delete} --expect={}", digest.as_str().unwrap()));
    first.wait_until("it deletes the Namespace", |run| {
        run.requests().iter().any(|it| it.is_write() && it.resource == "namespaces")
    });
    first.interrupt().stdout_has("job.batch/after created");

    let again = lab.run("app --delete --delete-data --timeout=1s").fails().stderr_has("still being deleted");

    assert!(writes_to(&again, "jobs").is_empty());
}

#[test]
fn a_selector_that_leaves_one_out_is_refused_and_the_error_shows_both_ways_on() {
    let lab = lab();
    lab.node().runs_everything();
    let backup = helm_hook("pre-delete", job("backup")).label("part", "hook");
    let [a, b] = ["a", "b"].map(|name| configmap(name, "1").label("part", name));
    tracked(&lab, "app", [a, b, backup]);
    lab.step("other").objects([configmap("c", "1").label("part", "c")]);
    lab.run("app other").succeeds();

    let refused = lab
        .run("app other --delete -l part!=hook")
        .fails()
        .stderr_has("-l leaves out the delete hook job.batch/backup")
        .stderr_has("--delete --inventory=<ns>/app-list and -l");
    assert!(writes_to(&refused, "jobs configmaps").is_empty());

    // A step of which nothing is selected does not hold up the others.
    assert!(started(&lab, "app other --delete -l part=c").is_empty() && !lab.has("configmap/c"));
    assert!(
        started(&lab, "--delete --inventory=<ns>/app-list -l part=a").is_empty() && !lab.has("configmap/a")
    );
    assert_eq!(started(&lab, "app --delete -l part"), ["backup"]);
    assert!(!lab.has("configmap/b"));
}
