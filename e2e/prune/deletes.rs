//! What `--prune` deletes, when, and in which order.

use lab::{
    Lab, Manifest, configmap, crd, deployment, eventually, exec, job, json, namespace, object, secret,
    service, thing,
};

use crate::support::{PLUGIN, configmaps, lab, listed, tracked, with_a_leftover};

#[test]
fn what_left_the_source_is_named_by_every_run_and_deleted_only_by_prune() {
    let lab = with_a_leftover();
    lab.create(configmap("bystander", "1"));

    lab.run("-k app").succeeds().stdout_lacks("old").stderr_has("configmap/old").stderr_has("--prune");
    lab.run("-k app --prune")
        .succeeds()
        .prints(["configmap/a unchanged", "configmap/old pruned"])
        .stderr_has("1 unchanged, 1 pruned");

    assert!(!lab.has("configmap/old") && lab.has("configmap/bystander"));
    assert_eq!(listed(&lab, "app"), ["a"]);
}

#[test]
fn previews_show_what_would_be_pruned_and_take_no_lock() {
    let lab = with_a_leftover();

    lab.run("-k app --prune --dry-run=server")
        .succeeds()
        .stdout_has("configmap/old pruned (server dry run)")
        .wrote_nothing();
    lab.run("-k app --prune --diff").exits(1).prints_in_order(["old", "\n-  key: "]).wrote_nothing();
    let report = lab.run("-k app --prune --dry-run=server -o json").succeeds().wrote_nothing().json();

    let old = &report["steps"][0]["objects"][1];
    assert_eq!([&old["name"], &old["action"]], ["old", "pruned"]);
    assert!(lab.has("configmap/old"));
}

#[test]
fn a_client_dry_run_says_that_it_cannot_show_what_would_be_pruned() {
    let lab = Lab::offline(PLUGIN);
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --prune --dry-run=client").succeeds().stderr_has("prune");
}

#[test]
fn nothing_is_pruned_until_every_step_has_been_applied_and_checked() {
    let lab = with_a_leftover();
    let top = || lab.step("top").depends_on(["../app"]);

    top().objects([service("Not_A_Name")]);
    lab.run("-k top --prune").fails().stdout_lacks("pruned");
    top().objects(configmaps("top")).checks([exec("false").timeout("1s")]);
    lab.run("-k top --prune").fails().stdout_lacks("pruned");
    top().checks([exec("kubectl get configmap/old")]);
    lab.run("-k top --prune").succeeds().prints_in_order(["check 1/1", "configmap/old pruned"]);
}

#[test]
fn dependants_go_first_and_workloads_go_before_what_they_use() {
    let lab = lab();
    let web = deployment("web")
        .set("/spec/template/spec/serviceAccountName", "web")
        .set("/spec/template/spec/volumes/0", json!({"name": "v", "secret": {"secretName": "web"}}));
    tracked(&lab, "db", configmaps("db old-db"));
    tracked(
        &lab,
        "app",
        [configmap("a", "1"), secret("web", "1"), object("v1", "ServiceAccount", "web"), web],
    )
    .depends_on(["../db"]);
    lab.run("-k app").succeeds();
    eventually("web has a pod", || !lab.kubectl("get pods --output=name").is_empty());

    tracked(&lab, "db", configmaps("db"));
    tracked(&lab, "app", configmaps("a"));
    let mut deletes = lab.run("-k app --prune").succeeds().writes();

    deletes.retain(|write| write.starts_with("delete") && !write.contains("leases"));
    assert_eq!(deletes.len(), 4, "{deletes:?}");
    assert_eq!([&deletes[0], &deletes[3]], ["delete deployments/web", "delete configmaps/old-db"]);
}

#[test]
fn objects_of_every_mode_are_pruned_and_a_job_takes_its_pods_along() {
    let lab = lab();
    lab.may_warn("it is still running");
    let in_mode = |mode| configmap(mode, "1").mode(mode);
    let others = ["create", "serverside", "serverside-force"].map(in_mode);
    tracked(&lab, "app", [configmap("a", "1"), job("once").mode("replace")].into_iter().chain(others));
    lab.run("-k app").succeeds();
    lab.edit("app/objects.yaml", "app:1", "app:2");
    lab.run("-k app").succeeds();
    eventually("the Job has a pod", || !lab.kubectl("get pods --output=name").is_empty());

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").succeeds().stdout_has("job.batch/once pruned").stderr_has("4 pruned");

    eventually("the pod has gone", || lab.kubectl("get pods --output=name").is_empty());
}

#[test]
fn an_object_that_moved_to_another_namespace_is_pruned_from_the_old_one() {
    let lab = lab();
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "<ns>:reader");
    let home = lab::namespace("<ns>-new");
    tracked(&lab, "app", [home.clone(), configmap("a", "1"), role]);
    lab.run("-k app").succeeds();

    tracked(&lab, "app", [home, configmap("a", "1").namespace("<ns>-new")]);
    lab.run("-k app --prune")
        .succeeds()
        .stdout_has("configmap/a pruned")
        .stdout_has("clusterrole.rbac.authorization.k8s.io/<ns>:reader pruned");

    assert!(!lab.has("configmap/a") && lab.has("configmap/a -n <ns>-new"));
}

#[test]
fn what_a_failed_run_created_is_pruned_later() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "1"), configmap("half", "1"), service("Not_A_Name")]);
    lab.run("-k app").fails().stdout_has("configmap/half created");

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").succeeds().prints(["configmap/a unchanged", "configmap/half pruned"]);
}

#[test]
fn a_refused_delete_fails_the_run_by_name_and_is_tried_again() {
    let lab = with_a_leftover();
    lab.confine().allow("get list create update patch", "*").allow("delete", "leases");

    lab.run("-k app --prune").fails().stderr_has("cannot prune configmap/old").stdout_lacks("pruned");
    lab.allow("delete", "configmaps");
    lab.run("-k app --prune").succeeds().stdout_has("configmap/old pruned");
}

#[test]
fn what_a_workload_uses_stays_while_the_delete_of_the_workload_is_refused() {
    let lab = lab();
    let web = deployment("web").replicas(0).set("/spec/template/spec/serviceAccountName", "web");
    tracked(&lab, "app", [configmap("a", "1"), object("v1", "ServiceAccount", "web"), web]);
    lab.run("-k app").succeeds();
    lab.confine().allow("get list create update patch", "*").allow("delete", "leases serviceaccounts");

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").fails().stderr_has("cannot prune deployment.apps/web").stdout_lacks("pruned");
}

#[test]
fn a_report_puts_a_pruned_secret_under_its_own_step_and_never_shows_its_value() {
    let lab = lab();
    tracked(&lab, "db", [configmap("db", "1"), secret("old", "hunter2-hunter2")]);
    lab.step("app").objects(configmaps("a")).depends_on(["../db"]);
    lab.run("-k app").succeeds();
    tracked(&lab, "db", configmaps("db"));

    lab.run("-k app --prune --diff").exits(1).never_says("hunter2").never_says("aHVudGVy");
    let outcome = lab.run("-k app --prune --diff -o json").never_says("hunter2").never_says("aHVudGVy");

    assert_eq!(outcome.json()["steps"][0]["objects"][1]["action"], "pruned");
}

#[test]
fn an_object_that_a_finalizer_holds_fails_the_run_and_stays_listed() {
    let lab = with_a_leftover();
    lab.patch("configmap/old", json!({"metadata": {"finalizers": ["example.test/hold"]}}));

    lab.run("-k app --prune --timeout=2s")
        .fails()
        .stderr_has("configmap/old")
        .stderr_has("example.test/hold");

    assert_eq!(listed(&lab, "app"), ["a", "old"]);
}

#[test]
fn an_entry_whose_object_or_crd_is_gone_is_forgotten() {
    let lab = lab();
    lab.create(crd("<ns>.example.test"));
    tracked(&lab, "app", [configmap("a", "1"), configmap("old", "1"), thing("<ns>.example.test", "t")]);
    lab.run("-k app").succeeds();
    lab.kubectl("delete crd/things.<ns>.example.test configmap/old");

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").succeeds().prints(["configmap/a unchanged"]);

    assert_eq!(listed(&lab, "app"), ["a"]);
}

#[test]
fn an_entry_whose_crd_serves_no_version_is_not_gone() {
    let lab = lab();
    let serve = |served: bool| {
        let patch = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": served}]);
        lab.kubectl(&format!("patch crd/things.<ns>.example.test --type=json --patch '{patch}'"));
        let is_served = || lab.sh("kubectl get --raw /apis/<ns>.example.test/v1").code() == Some(0);
        eventually("discovery has caught up", || is_served() == served);
    };
    lab.create(crd("<ns>.example.test"));
    tracked(&lab, "app", [configmap("a", "1"), thing("<ns>.example.test", "t")]);
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    serve(false);
    lab.run("-k app --prune --timeout=2s").fails().stderr_has("cannot prune thing.<ns>.example.test/t");
    serve(true);
    lab.run("-k app --prune").succeeds().stdout_has("thing.<ns>.example.test/t pruned");
}

#[test]
fn an_entry_whose_api_is_down_is_not_gone() {
    let lab = Lab::on_own_cluster(PLUGIN);
    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app").succeeds();
    let entry = json!({"group": "down.test", "kind": "Thing", "namespace": "<ns>", "name": "t", "uid": "u"});
    let objects = format!("{}{entry}\n", lab.get("configmap/app-list")["data"]["objects"].as_str().unwrap());
    lab.patch("configmap/app-list", json!({"data": {"objects": objects}}));
    // With no such Service, the API server has nowhere to connect to.
    let spec = json!({
        "group": "down.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "<ns>", "name": "absent"}, "insecureSkipTLSVerify": true,
    });
    lab.create(object("apiregistration.k8s.io/v1", "APIService", "v1.down.test").set("/spec", spec));
    lab.kubectl("wait apiservice/v1.down.test --for=condition=Available=false");

    lab.run("-k app").succeeds().stderr_has("thing.down.test/t");
    lab.run("-k app --prune --timeout=2s").fails().stderr_has("cannot prune thing.down.test/t");

    assert_eq!(listed(&lab, "app"), ["a", "t"]);
}

fn finalized(object: Manifest) -> Manifest {
    object.set("/metadata/finalizers", json!(["example.test/hold"]))
}

#[test]
fn a_stuck_object_holds_back_the_earlier_steps_and_no_later_one() {
    let lab = lab();
    let idle = |name| deployment(name).replicas(0);
    let user = idle("user").set("/spec/template/spec/containers/0/envFrom/0/configMapRef/name", "stuck");
    let lost = [idle("operator"), finalized(configmap("stuck", "1")), user, configmap("last", "1")];
    let write = |has_lost: bool| {
        for (dir, lost) in ["a", "b", "c", "d"].into_iter().zip(lost.clone()) {
            let step = tracked(&lab, dir, configmaps(dir).into_iter().chain(has_lost.then_some(lost)));
            step.depends_on((dir == "d").then_some("../c"));
        }
    };
    write(true);
    lab.run("a b c d").succeeds();
    write(false);

    lab.run("a b c d --prune --timeout=2s").fails().stderr_has("operator in <ns> is kept for now");

    assert!(lab.has("deployment/operator") && !lab.has("deployment/user") && !lab.has("configmap/last"));
}

#[test]
fn a_namespace_goes_before_the_earlier_steps_that_may_have_its_operators() {
    let lab = lab();
    lab.step("operator").objects([deployment("operator").replicas(0)]);
    lab.step("tenant").objects([namespace("<ns>-tenant")]);
    lab.run("operator tenant").succeeds();
    lab.create(finalized(configmap("theirs", "1").namespace("<ns>-tenant")));

    lab.run("operator tenant --delete --delete-data --timeout=1s").fails().stderr_has("still being deleted");

    assert!(lab.has("deployment/operator"));
}

#[test]
fn an_interrupted_prune_reports_what_is_gone_as_pruned() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "1"), configmap("gone", "1"), finalized(configmap("stuck", "1"))]);
    lab.run("-k app").succeeds();
    tracked(&lab, "app", configmaps("a"));

    let mut run = lab.start("-k app --prune");
    run.wait_until("it watches", |run| run.requests().iter().any(|it| it.uri.contains("fieldSelector")));
    run.interrupt().stdout_has("configmap/gone pruned");

    assert!(listed(&lab, "app").contains(&"stuck".into()));
}
