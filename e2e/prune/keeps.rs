//! What `--prune` must not delete.

use lab::{
    Lab, Manifest, claim, configmap, crd, deployment, eventually, json, namespace, object, secret, thing,
};

use crate::support::{configmaps, lab, listed, run_with_a_race, tracked, with_a_leftover};

#[test]
fn what_holds_data_or_is_annotated_is_kept_with_a_reason() {
    let lab = lab();
    let volume = object("v1", "PersistentVolume", "<ns>-disk").set(
        "/spec",
        json!({"accessModes": ["ReadOnlyMany"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": "/x"}}),
    );
    let pinned = configmap("pinned", "1").annotation("yconverge/prune", "false");
    let precious = [namespace("<ns>-data"), crd("<ns>.example.test"), volume, claim("data"), pinned];
    tracked(&lab, "app", configmaps("a").into_iter().chain(precious));
    lab.run("-k app").succeeds();

    tracked(&lab, "app", configmaps("a"));
    let outcome = lab
        .run("-k app --prune")
        .succeeds()
        .prints(["configmap/a unchanged"])
        .stderr_has("namespace/<ns>-data is kept: deleting it could destroy data")
        .stderr_has("/things.<ns>.example.test is kept: deleting")
        .stderr_has("persistentvolume/<ns>-disk is kept: deleting")
        .stderr_has("persistentvolumeclaim/data in <ns> is kept: deleting")
        .stderr_has("configmap/pinned in <ns> is kept: it has the keep mark yconverge/prune");

    let deletes = outcome.writes().into_iter().filter(|write| write.starts_with("delete"));
    assert_eq!(deletes.collect::<Vec<_>>(), ["delete leases/yconverge-app-list"]);
    assert_eq!(listed(&lab, "app"), ["a"]);
}

#[test]
fn an_object_that_someone_else_has_since_created_stays() {
    let lab = with_a_leftover();
    lab.kubectl("delete configmap/old");
    lab.create(configmap("old", "theirs"));

    lab.run("-k app --prune").succeeds().stdout_lacks("pruned").stderr_has("someone else");

    assert_eq!(lab.value("old"), "theirs");
    assert_eq!(listed(&lab, "app"), ["a"]);
}

#[test]
fn an_object_that_someone_else_creates_just_before_the_delete_stays() {
    let lab = with_a_leftover();
    run_with_a_race(&lab, "-k app --prune", configmap("old", "theirs"))
        .succeeds()
        .stdout_lacks("pruned")
        .stderr_has("someone else");

    assert_eq!(lab.value("old"), "theirs");
}

#[test]
fn an_object_that_the_create_mode_found_in_place_was_never_ours() {
    let lab = lab();
    lab.create(configmap("seed", "theirs"));
    tracked(&lab, "app", [configmap("a", "1"), configmap("seed", "ours").mode("create")]);
    lab.run("-k app").succeeds();

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune").succeeds().stdout_lacks("pruned");

    assert_eq!(lab.value("seed"), "theirs");
}

#[test]
fn an_object_of_someone_else_that_we_failed_to_apply_was_never_ours() {
    let lab = lab();
    let frozen = |value| configmap("frozen", value).mode("serverside").set("/immutable", true);
    lab.create(frozen("theirs"));
    tracked(&lab, "app", [configmap("a", "1"), frozen("ours")]);
    lab.run("-k app").fails();

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune --force-inventory").succeeds().stdout_lacks("pruned");

    assert_eq!(lab.value("frozen"), "theirs");
}

#[test]
fn a_new_api_version_or_a_namespace_spelt_out_is_the_same_object() {
    let lab = lab();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = |version| {
        object(version, "HorizontalPodAutoscaler", "web")
            .set("/spec", json!({"scaleTargetRef": target, "maxReplicas": 2}))
    };
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "<ns>");
    tracked(&lab, "app", [scaler("autoscaling/v1"), role.clone()]);
    lab.run("-k app").succeeds();

    tracked(&lab, "app", [scaler("autoscaling/v2").namespace("<ns>"), role.namespace("<ns>")]);
    lab.run("-k app --prune").succeeds().never_says("pruned").never_says("created");

    assert_eq!(listed(&lab, "app").len(), 2);
}

#[test]
fn objects_that_moved_between_steps_are_handed_over() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db up"));
    tracked(&lab, "app", configmaps("a down")).depends_on(["../db"]);
    lab.run("-k app").succeeds();

    tracked(&lab, "db", configmaps("db down"));
    tracked(&lab, "app", configmaps("a up"));
    lab.run("-k app --prune --dry-run=server").succeeds().never_says("pruned");
    lab.run("-k app --prune").succeeds().never_says("pruned").never_says("created");

    assert_eq!([listed(&lab, "db"), listed(&lab, "app")], [["db", "down"], ["a", "up"]]);
}

#[test]
fn an_object_is_handed_over_even_if_its_new_step_then_fails_a_check() {
    let lab = with_a_leftover();
    tracked(&lab, "top", configmaps("old")).depends_on(["../app"]).checks([lab::exec("false").timeout("1s")]);
    lab.run("-k top").fails();
    assert_eq!(listed(&lab, "top"), ["old"]);

    lab.run("-k app --prune").succeeds().stdout_lacks("pruned");
}

#[test]
fn an_object_that_a_run_with_a_selector_moved_to_another_step_is_handed_over() {
    let lab = with_a_leftover();
    tracked(&lab, "top", [configmap("old", "1").label("x", "y")]).depends_on(["../app"]);
    lab.run("-k top -l x=y").succeeds();
    assert_eq!(listed(&lab, "top"), ["old"]);

    lab.run("-k app --prune").succeeds().stdout_lacks("pruned");
}

fn pod_spec(configmap: &str) -> lab::Value {
    let source = json!({"configMapRef": {"name": configmap}});
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "x", "envFrom": [source]}]})
}

#[test]
fn what_a_pod_or_a_template_of_anyone_uses_is_kept_and_goes_on_a_later_run() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a of-cron of-pod").into_iter().chain([secret("of-idle", "1")]));
    lab.run("-k app").succeeds();
    lab.create(object("v1", "Pod", "bare").set("/spec", pod_spec("of-pod")));
    lab.create(deployment("idle").replicas(0).set("/spec/template/spec/imagePullSecrets/0/name", "of-idle"));
    lab.create(
        object("batch/v1", "CronJob", "nightly")
            .set("/spec", json!({"schedule": "0 0 * * *", "suspend": true}))
            .set("/spec/jobTemplate/spec/template/spec", pod_spec("of-cron")),
    );

    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app --prune")
        .succeeds()
        .stdout_lacks("pruned")
        .stderr_has("configmap/of-pod in <ns> is kept for now: it is still in use by pod/bare")
        .stderr_has("in use by deployment.apps/idle")
        .stderr_has("in use by cronjob.batch/nightly");

    lab.kubectl("delete pod/bare deployment/idle cronjob/nightly");
    lab.run("-k app --prune").succeeds().stderr_has("3 pruned");
}

#[test]
fn what_the_pod_template_of_a_custom_workload_in_the_step_uses_is_kept() {
    let lab = lab();
    let workload = thing("<ns>.example.test", "idle").set("/spec/template/spec", pod_spec("settings"));
    let rest = [crd("<ns>.example.test"), workload];
    tracked(&lab, "app", configmaps("settings").into_iter().chain(rest.clone()));
    lab.run("-k app").succeeds();

    tracked(&lab, "app", rest);
    lab.run("-k app --prune").succeeds().stdout_lacks("pruned").stderr_has("in use by thing");
}

/// A workload whose ConfigMap has a hash of `value` in its name.
fn with_generated_settings(lab: &Lab, workload: Manifest, value: &str) {
    let web = workload.set("/spec/template/spec/containers/0/envFrom/0/configMapRef/name", "settings");
    let generator = json!([{"name": "settings", "literals": [format!("key={value}")]}]);
    tracked(lab, "app", [web]).kustomize("configMapGenerator", generator);
}

#[test]
fn the_previous_hashed_name_is_kept_until_the_rollout_has_ended() {
    let lab = lab();
    with_generated_settings(&lab, deployment("web"), "1");
    lab.run("-k app").succeeds();
    let old = format!("configmap/{}", listed(&lab, "app")[0]);
    eventually("web has a pod", || !lab.kubectl("get pods --output=name").is_empty());

    with_generated_settings(&lab, deployment("web"), "2");
    lab.run("-k app --prune").succeeds().stderr_has(&format!("{old} in <ns> is kept for now"));

    lab.node().runs_everything();
    lab.kubectl("rollout status deployment/web");
    eventually("the old pod has gone", || lab.kubectl("get pods --output=name").lines().count() == 1);
    lab.run("-k app --prune").succeeds().stdout_has(&format!("{old} pruned"));
}

#[test]
fn a_preview_foresees_that_a_changed_template_lets_go_of_the_previous_name() {
    let lab = lab();
    with_generated_settings(&lab, deployment("web").replicas(0), "1");
    lab.run("-k app").succeeds();
    let pruned = format!("configmap/{} pruned", listed(&lab, "app")[0]);

    with_generated_settings(&lab, deployment("web").replicas(0), "2");
    lab.run("-k app --prune --dry-run=server").succeeds().stdout_has(&pruned);
    lab.run("-k app --prune").succeeds().stdout_has(&pruned);
}

#[test]
fn a_config_map_is_kept_if_the_user_may_not_see_who_uses_it() {
    let lab = with_a_leftover();
    lab.confine().allow("*", "configmaps leases");

    lab.run("-k app --prune").stdout_lacks("pruned").stderr_has("cannot tell whether it is in use");

    assert_eq!(listed(&lab, "app"), ["a", "old"]);
}

#[test]
fn an_edited_create_object_moves_to_the_inventory_of_its_new_step_once_that_is_applied() {
    let lab = lab();
    let moving = |value| configmap("moving", value).mode("create");
    tracked(&lab, "db", configmaps("db"));
    tracked(&lab, "app", [configmap("a", "1"), moving("1")]).depends_on(["../db"]);
    lab.run("app").succeeds();
    tracked(&lab, "db", [configmap("db", "1"), moving("2")]);
    tracked(&lab, "app", configmaps("a"));

    lab.run("app --prune --skip-deps").succeeds().stdout_lacks("pruned").stderr_has("it has moved to db");
    lab.run("app --prune").succeeds().stdout_lacks("pruned");

    assert_eq!([listed(&lab, "db"), listed(&lab, "app")], [vec!["db", "moving"], vec!["a"]]);
}

#[test]
fn an_object_that_a_plain_manifest_only_added_to_stays_and_one_that_it_restated_goes() {
    let lab = lab();
    let addition = |value| lab::object("v1", "ConfigMap", "theirs").set("/data/extra", value);
    lab.create(configmap("theirs", "precious"));
    lab.create(lab::secret("restated", "old-value"));
    tracked(&lab, "app", [configmap("a", "1"), addition("1"), lab::secret("restated", "new-value")]);
    lab.run("app").succeeds();
    lab.run("app").succeeds().wrote(["create leases/yconverge-app-list", "delete leases/yconverge-app-list"]);
    lab.step("untracked").objects([addition("2")]);
    tracked(&lab, "app", [configmap("a", "1"), addition("2")]);
    lab.run("app --prune").succeeds().stdout_has("secret/restated pruned");

    tracked(&lab, "app", [configmap("a", "1")]);
    let kept = "configmap/theirs in <ns> is kept: your manifest only added to it, and the rest belongs to kubectl-create";
    lab.run("app --prune").succeeds().stderr_has(kept);
    lab.run("untracked --delete --delete-data").succeeds().stderr_has(kept);
    assert_eq!(lab.value("theirs"), "precious");
}
