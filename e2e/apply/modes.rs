//! The five modes: their order, their lines and their promises.

use lab::{Manifest, configmap, job, json, object, secret, service};

use crate::support::lab;

#[test]
fn the_groups_go_in_order_and_a_second_run_keeps_each_promise() {
    let lab = lab();
    let objects = |value| {
        [
            configmap("a", value),
            configmap("b", value).mode("serverside"),
            configmap("c", value).mode("serverside-force"),
            configmap("d", value).mode("replace"),
            configmap("e", value).mode("create"),
        ]
    };
    lab.step("app").objects(objects("1"));
    let kubectl = lab.spy("kubectl");

    lab.run("-k app").succeeds().prints([
        "yconverge converge-mode=create",
        "configmap/e created",
        "yconverge converge-mode=replace",
        "configmap/d created",
        "yconverge converge-mode=serverside-force",
        "configmap/c serverside-applied",
        "yconverge converge-mode=serverside",
        "configmap/b serverside-applied",
        "configmap/a created",
    ]);
    assert_eq!(kubectl.calls_with("kustomize").len(), 1);
    assert_eq!(lab.get("configmap/b")["metadata"]["managedFields"][0]["manager"], "y-cluster");
    assert!(lab.get("configmap/e")["metadata"]["annotations"].to_string().contains("last-applied"));

    lab.step("app").objects(objects("2"));
    lab.run("-k app").succeeds().prints([
        "yconverge converge-mode=replace",
        "configmap \"d\" deleted from <ns> namespace",
        "configmap/d created",
        "yconverge converge-mode=serverside-force",
        "configmap/c serverside-applied",
        "yconverge converge-mode=serverside",
        "configmap/b serverside-applied",
        "configmap/a configured",
    ]);
    assert_eq!(lab.kubectl("get configmaps a b c d e -o jsonpath={..data.key}"), "2 2 2 2 1");
}

#[test]
fn plain_objects_get_the_lines_and_the_result_of_kubectl_apply() {
    let lab = lab();
    let configmaps = ["a", "b", "c", "d"].map(|name| configmap(name, "<&>"));
    lab.step("app").objects(configmaps.into_iter().chain([service("web")]));

    let ours = lab.run("-k app").succeeds();
    let again = lab.sh("kubectl apply -k app").succeeds().wrote_nothing().stderr_lacks("Warning");

    ours.prints(again.stdout().replace("unchanged", "created").lines());
    lab.run("-k app").succeeds().prints(again.stdout().lines());
}

#[test]
fn an_empty_group_starts_no_process() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);
    let kubectl = lab.spy("kubectl");

    lab.run("-k app").succeeds().prints(["configmap/a created"]);

    assert_eq!(["create", "delete", "apply"].map(|verb| kubectl.calls_with(verb).len()), [0, 0, 1]);
}

#[test]
fn a_field_that_another_owns_fails_serverside_and_is_taken_by_serverside_force() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "ours").mode("serverside")]);
    lab.run("-k app").succeeds();
    lab.patch("configmap/a", json!({"data": {"key": "theirs"}}));

    lab.run("-k app")
        .fails()
        .stderr_has("app/objects.yaml: ConfigMap <ns>/a")
        .stderr_has("kubectl-patch")
        .stderr_has(".data.key")
        .stderr_lacks("retrying");
    assert_eq!(lab.value("a"), "theirs");

    lab.step("app").objects([configmap("a", "ours").mode("serverside-force")]);
    lab.run("-k app").succeeds();
    assert_eq!(lab.value("a"), "ours");
}

/// Node ports belong to the whole cluster, so each test has its own, below those that the server picks.
fn on_node_port(name: &str, port: u16) -> Manifest {
    service(name).set("/spec/type", "NodePort").set("/spec/ports/0/nodePort", port)
}

#[test]
fn a_second_run_passes_with_fixed_node_ports_and_a_full_quota() {
    let lab = lab();
    lab.step("app")
        .objects([on_node_port("once", 30011).mode("create"), on_node_port("anew", 30012).mode("replace")]);
    lab.run("-k app").succeeds();
    let full = json!({"secrets": "2"});
    lab.create(secret("once", "made-up"));
    lab.create(secret("spare", "made-up"));
    lab.create(object("v1", "ResourceQuota", "full").set("/spec/hard", full.clone()));
    lab.patch_status("resourcequota/full", json!({"hard": full, "used": full}));
    lab.step("more").objects([secret("once", "made-up").mode("create")]).resource("../app");

    lab.run("-k more").succeeds().prints([
        "yconverge converge-mode=replace",
        "service \"anew\" deleted from <ns> namespace",
        "service/anew created",
    ]);
}

#[test]
fn an_object_that_exists_hides_no_error_of_another_even_if_neither_can_be_read() {
    let lab = lab();
    lab.create(configmap("there", "1"));
    lab.confine().allow("create", "configmaps");
    let bad = configmap("bad", "1").set("/data/not a key", "1");
    lab.step("app").objects([configmap("there", "2").mode("create"), bad.mode("create")]);

    lab.run("-k app").fails().stderr_has("ConfigMap <ns>/bad").stderr_has("not a key").never_says("there");
}

#[test]
fn a_replaced_job_gets_a_new_uid_on_every_run() {
    let lab = lab();
    lab.may_warn("it is still running");
    lab.node().runs_everything();
    lab.step("app").objects([job("migrate").mode("replace")]);
    lab.run("-k app").succeeds();
    let first = lab.uid("job/migrate");

    lab.run("-k app").succeeds().prints([
        "yconverge converge-mode=replace",
        "job.batch \"migrate\" deleted from <ns> namespace",
        "job.batch/migrate created",
    ]);

    assert_ne!(lab.uid("job/migrate"), first);
}

#[test]
fn an_invalid_replacement_leaves_the_old_object() {
    let lab = lab();
    lab.create(job("migrate"));
    lab.create(on_node_port("web", 30013));

    for (edit, field) in [
        (job("migrate").set("/spec/template/spec/restartPolicy", "Always"), "restartPolicy"),
        (job("migrate").set("/spec/bogus", 1), "spec.bogus"),
        (on_node_port("web", 30013).set("/spec/sessionAffinity", "Sticky"), "sessionAffinity"),
    ] {
        lab.step("app").objects([edit.mode("replace")]);
        lab.run("-k app").fails().stderr_has(field).prints_nothing().wrote_nothing();
    }
}

#[test]
fn a_user_who_may_delete_but_not_create_keeps_the_old_object() {
    let lab = lab();
    lab.create(configmap("a", "1"));
    lab.confine().allow("get delete", "configmaps");
    lab.step("app").objects([configmap("a", "2").mode("replace")]);

    lab.run("-k app").fails().stderr_has("forbidden").wrote_nothing();
}

#[test]
fn an_object_that_is_being_deleted_is_created_once_it_is_gone() {
    let lab = lab();
    let modes = ["create", "replace", "serverside"];
    let objects =
        || modes.map(|mode| configmap(mode, "1").mode(mode)).into_iter().chain([configmap("plain", "1")]);
    lab.step("held")
        .objects(objects().map(|object| object.set("/metadata/finalizers/0", "example.test/hold")));
    lab.kubectl("apply -k held");
    lab.kubectl("delete -k held --wait=false");
    lab.step("app").objects(objects());

    let mut run = lab.start("-k app");
    run.wait_for("is being deleted");
    lab.kubectl(r#"patch configmaps create replace serverside plain -p '{"metadata":{"finalizers":null}}'"#);

    run.finish().succeeds().prints_in_order([
        "configmap/create created",
        "configmap/replace created",
        "configmap/serverside serverside-applied",
        "configmap/plain created",
    ]);
}

#[test]
fn a_delete_that_is_stuck_names_the_finalizer() {
    let lab = lab();
    lab.create(configmap("a", "1").set("/metadata/finalizers/0", "example.test/hold"));
    lab.step("app").objects([configmap("a", "2").mode("replace")]);

    lab.run("-k app --timeout=200ms").fails().stderr_has("ConfigMap <ns>/a").stderr_has("example.test/hold");
}

#[test]
fn a_kuberc_changes_no_mode() {
    let lab = lab();
    lab.write(
        lab.home().join(".kube/kuberc"),
        "apiVersion: kubectl.config.k8s.io/v1beta1
kind: Preference
defaults:
- command: apply
  options:
  - {name: server-side, default: 'true'}
- command: delete
  options:
  - {name: interactive, default: 'true'}
",
    );
    lab.create(configmap("anew", "1"));
    lab.step("app").objects([configmap("plain", "1"), configmap("anew", "2").mode("replace")]);

    lab.run("-k app").succeeds().prints([
        "yconverge converge-mode=replace",
        "configmap \"anew\" deleted from <ns> namespace",
        "configmap/anew created",
        "configmap/plain created",
    ]);
}

#[test]
fn what_flux_only_creates_is_never_overwritten_whatever_its_label_says() {
    let lab = lab();
    let once =
        |name, value| configmap(name, value).annotation("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent");
    lab.create(configmap("theirs", "real"));
    lab.step("app").objects([once("theirs", "placeholder").mode("serverside-force"), once("ours", "1")]);
    lab.run("app").succeeds().prints(["yconverge converge-mode=create", "configmap/ours created"]);
    lab.step("app").objects([once("theirs", "placeholder"), once("ours", "2")]);
    lab.run("app").succeeds().wrote_nothing();
    lab.run("app --delete").succeeds().prints(["configmap/ours deleted"]);
}
