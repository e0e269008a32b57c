//! `--delete`.

use lab::{
    claim, configmap, crd, deployment, eventually, json, namespace, object, secret, statefulset, thing,
};

use crate::support::{action, configmaps, held_by_them, lab, listed, tracked, watching, with_a_leftover};

#[test]
fn the_render_and_the_inventory_go_in_reverse_order_while_dependencies_and_data_stay() {
    let lab = lab();
    lab.step("db").objects(configmaps("db shared"));
    let objects =
        |more: &str| configmaps(more).into_iter().chain([deployment("web").replicas(0), claim("data")]);
    tracked(&lab, "app", objects("shared old")).depends_on(["../db"]);
    lab.run("app").succeeds();
    tracked(&lab, "app", objects("shared")).depends_on(["../db"]).setting("before", action("false"));

    lab.run("app --delete --diff").exits(1).stdout_has("-kind: Deployment").wrote_nothing();
    lab.run("app --delete").succeeds().stderr_has("--delete-data").prints([
        "yconverge target app",
        "deployment.apps/web deleted",
        "configmap/old deleted",
    ]);

    assert!(
        ["configmap/db", "configmap/shared", "pvc/data"].iter().all(|object| lab.has(object))
            && !lab.has("configmap/app-list")
    );
    let report = lab.run("app --delete --delete-data -o json").succeeds().json();
    assert_eq!(report["steps"][0]["objects"][0]["action"], "deleted");
    assert!(!lab.has("pvc/data"));
}

#[test]
fn the_namespace_of_the_inventory_and_a_crd_can_go_and_the_delete_can_be_repeated() {
    let lab = lab();
    let (home, group) = ("<ns>-home", "<ns>.example.test");
    lab.step("app")
        .objects([namespace(home), crd(group), thing(group, "t").namespace(home)])
        .setting("inventory", "<ns>-home/list");
    lab.run("app").succeeds();

    lab.run("app --delete --delete-data").succeeds().stderr_has("3 deleted");
    lab.run("app --delete --delete-data").succeeds().prints_nothing();
}

#[test]
fn a_namespace_stays_for_an_object_with_a_keep_mark() {
    let lab = lab();
    let marked = configmap("key", "1").namespace("<ns>-home").annotation("helm.sh/resource-policy", "keep");
    lab.step("app").objects([namespace("<ns>-home"), marked]);
    lab.run("app").succeeds();

    lab.run("app --delete --delete-data")
        .succeeds()
        .stderr_has("configmap/key in <ns>-home has to stay")
        .wrote_nothing();
}

#[test]
fn a_namespace_and_a_crd_stay_for_a_marked_object_that_no_inventory_lists() {
    let lab = lab();
    let (home, group) = ("<ns>-home", "<ns>.example.test");
    lab.step("app").objects([namespace(home), crd(group)]);
    lab.run("app").succeeds();
    lab.create(claim("data").namespace(home).annotation("yconverge/prune", "false"));
    lab.create(thing(group, "t").label("helm.sh/resource-policy", "keep"));

    lab.run("app --delete --delete-data")
        .succeeds()
        .stderr_has("persistentvolumeclaim/data in <ns>-home has to stay")
        .stderr_has("thing.<ns>.example.test/t in <ns> has to stay")
        .wrote_nothing();
}

#[test]
fn a_failed_list_keeps_a_namespace_unless_the_user_may_not_list_that_kind() {
    let status = |reason: &str| json!({"kind": "Status", "reason": reason, "message": "no"}).to_string();
    let table = [
        (400, "the gateway is confused".to_owned(), true),
        (200, "{}".to_owned(), true),
        (403, status("Forbidden"), false),
        (404, status("NotFound"), true),
    ];
    for (code, body, stays) in table {
        let lab = lab();
        lab.step("app").objects([namespace("<ns>-home")]);
        lab.run("app").succeeds();
        let proxy = lab.reverse_proxy("");
        proxy.handle(move |request| {
            if request.path.contains("-home/secrets") {
                request.reply(code, &["Content-Type: application/json"], &body);
            } else {
                request.forward();
            }
        });

        let run = lab.run(&format!("app --delete --delete-data {}", if stays { "--timeout=1s" } else { "" }));

        if stays {
            run.stderr_has("what is in it").wrote_nothing();
        } else {
            run.succeeds().prints(["namespace/<ns>-home deleted"]);
        }
    }
}

#[test]
fn a_selector_and_the_lease_hold_for_a_delete() {
    let lab = with_a_leftover();
    tracked(&lab, "app", [configmap("a", "1"), configmap("b", "1").label("goes", "yes")]);
    lab.run("app").succeeds();

    lab.run("app --delete -l ''").exits(2).stderr_has("empty").wrote_nothing();
    lab.run("app --delete -l goes").succeeds().prints(["configmap/b deleted"]);
    assert_eq!(listed(&lab, "app"), ["a", "old"]);
    lab.create(held_by_them());
    lab.run("app --delete --timeout=0s").fails().stderr_has("held by them");
}

#[test]
fn what_is_not_ours_outlives_two_deletes_with_or_without_an_inventory() {
    for flag in ["", "--inventory=<ns>/list"] {
        let lab = lab();
        let account = || object("v1", "ServiceAccount", "ci");
        for theirs in [secret("found", "by hand"), account(), claim("data"), configmap("later", "theirs")] {
            lab.create(theirs);
        }
        let applied = |value| {
            [
                secret("found", "placeholder").mode("create"),
                secret("made", value).mode("create"),
                account().set("/imagePullSecrets/0", json!({"name": "pull"})).mode("serverside"),
                object("v1", "PersistentVolumeClaim", "data").mode("serverside"),
            ]
        };
        lab.step("app").objects(applied("first").into_iter().chain(configmaps("marked")));
        lab.run(&format!("app {flag}")).succeeds();
        lab.run(&format!("app {flag} --diff")).succeeds();
        let unapplied = [
            object("v1", "ConfigMap", "later").set("/data/extra", "1").mode("serverside"),
            configmap("marked", "1").annotation("argocd.argoproj.io/sync-options", "Delete=false"),
        ];
        lab.step("app").objects(applied("edited").into_iter().chain(unapplied));

        let delete = format!("app --delete --delete-data {flag}");
        lab.run(&delete)
            .succeeds()
            .prints(["secret/made deleted"])
            .stderr_has("serviceaccount/ci in <ns> is kept");
        lab.run(&delete).succeeds().prints_nothing();
    }
}

#[test]
fn an_addition_that_only_an_entry_knows_of_is_marked_before_the_entry_goes() {
    let lab = lab();
    lab.create(object("v1", "ServiceAccount", "ci"));
    tracked(&lab, "app", [object("v1", "ServiceAccount", "ci").mode("serverside")]);
    lab.run("app").succeeds();
    // An earlier release set no annotation.
    lab.kubectl("annotate serviceaccount/ci yconverge/added-to-");

    for _ in 0..2 {
        lab.run("app --delete").succeeds().prints_nothing().stderr_has("only added to it");
    }
}

#[test]
fn a_skipped_dependency_keeps_its_namespace_and_its_cluster_scoped_custom_object() {
    let lab = lab();
    let (home, group) = ("<ns>-home", "<ns>.example.test");
    let shared = || [namespace(home), thing(group, "issuer")];
    let own = [crd(group).set("/spec/scope", "Cluster"), claim("data").namespace(home)];
    lab.step("db").objects(shared().into_iter().chain(own));
    lab.step("app").objects(shared().into_iter().chain(configmaps("a"))).depends_on(["../db"]);
    lab.run("app").succeeds();

    lab.run("app --delete --delete-data --skip-deps").succeeds().prints(["configmap/a deleted"]);
    lab.run("app --delete --delete-data").succeeds().prints(["yconverge target app"]);
    lab.write("db/objects.yaml", "kind: [");
    lab.run("app --delete --delete-data --skip-deps")
        .fails()
        .stderr_has("skipped dependency db")
        .wrote_nothing();
}

#[test]
fn a_stateful_set_frees_its_secret_and_its_pvcs_are_named() {
    let lab = lab();
    let template = json!({"metadata": {"name": "data"}, "spec": lab::Value::from(claim("data"))["spec"]});
    let set = statefulset("db")
        .set("/spec/volumeClaimTemplates/0", template)
        .set("/spec/template/spec/imagePullSecrets/0", json!({"name": "login"}));
    lab.step("app").objects([set, secret("login", "made-up")]);
    lab.run("app").succeeds();
    eventually("the pod is there", || lab.has("pod/db-0"));
    lab.patch("pod/db-0", json!({"metadata": {"finalizers": ["example.test/slow"]}}));

    lab.run("app --delete")
        .succeeds()
        .prints(["statefulset.apps/db deleted", "secret/login deleted"])
        .stderr_has("leaves 1 PVC behind; to delete the data, run: kubectl -n <ns> delete pvc data-db-0");
}

#[test]
fn an_app_that_has_left_the_plan_is_named_until_it_is_deleted_by_its_inventory() {
    let lab = lab();
    for name in ["one", "two"] {
        lab.step(&format!("apps/{name}"))
            .objects(configmaps(name))
            .setting("inventory", format!("<ns>/{name}-list"));
    }
    lab.write("all/yconverge.yaml", "{inventory: <ns>/all-list, dependsOn: [../apps/*]}");
    lab.run("all").succeeds();
    std::fs::remove_dir_all(lab.path("apps/two")).unwrap();

    let advice = "run: kubectl yconverge --delete --inventory=<ns>/two-list";
    lab.run("all --prune").succeeds().stderr_has(advice).stdout_lacks("pruned");
    lab.run("all --diff").succeeds().stderr_has(advice);
    lab.run("--delete --inventory=<ns>/two-list").succeeds().prints(["configmap/two deleted"]);
    lab.run("--delete --inventory=<ns>/two-list").fails().stderr_has("does not exist");
    lab.run("--inventory=<ns>/one-list").exits(2);
    lab.run("all").succeeds().stderr_lacks("two-list");
    assert_eq!(
        lab.get("configmap/all-list")["data"]["dependencies"],
        format!("{}/one-list\n", lab.namespace())
    );
    lab.run("all --delete").succeeds();
    assert!(!lab.has("configmap/all-list") && lab.has("configmap/one"));
}

#[test]
fn no_delete_is_advised_for_an_inventory_whose_objects_the_plan_still_has() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db"));
    tracked(&lab, "app", configmaps("app")).depends_on(["../db"]);
    lab.run("app").succeeds();
    lab.write("db/yconverge.yaml", "{}");

    lab.run("app").succeeds().stderr_has("kubectl -n <ns> delete configmap db-list").stderr_lacks("--delete");
    lab.write("db/objects.yaml", "kind: [");
    lab.run("app --dry-run=server").fails().stderr_lacks("--delete");
}

#[test]
fn removing_an_app_names_the_dependencies_that_nothing_else_has() {
    let lab = lab();
    for name in ["db", "platform"] {
        tracked(&lab, name, configmaps(name));
    }
    tracked(&lab, "web", configmaps("web")).depends_on(["../db", "../platform"]);
    tracked(&lab, "other", configmaps("other")).depends_on(["../platform"]);
    lab.run("web other").succeeds();

    lab.run("--delete --inventory=<ns>/web-list")
        .succeeds()
        .stderr_has("--delete --inventory=<ns>/db-list")
        .stderr_lacks("platform-list");
}

#[test]
fn a_watch_names_an_app_that_leaves_and_a_delete_with_a_selector_does_not_forget_it() {
    let lab = lab();
    for name in ["one", "two"] {
        lab.step(&format!("apps/{name}"))
            .objects([configmap(name, "1").label("tier", "web")])
            .setting("inventory", format!("<ns>/{name}-list"));
    }
    lab.write("all/yconverge.yaml", "{inventory: <ns>/all-list, dependsOn: [../apps/*]}");
    let mut watch = watching(&lab, "all");
    std::fs::rename(lab.path("apps/two"), lab.path("two")).unwrap();
    watch.wait_until("the app is named", |watch| watch.stderr().contains("/two-list"));
    watch.ctrl_c().exits(130);

    lab.run("all --delete -l tier=web").succeeds();
    lab.run("all").succeeds().stderr_has("--delete --inventory=<ns>/two-list");
}

#[test]
fn a_label_on_a_service_that_someone_has_applied_does_not_make_it_ours() {
    let lab = lab();
    lab.may_warn("failed to re-apply configuration");
    lab.write("theirs.yaml", "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {a: b}, ports: [{port: 80}]}}");
    lab.kubectl("apply -f theirs.yaml");
    tracked(&lab, "app", [object("v1", "Service", "web").label("team", "a").mode("serverside")]);
    lab.run("app").succeeds();

    lab.run("app --delete").succeeds().prints_nothing().stderr_has("only added to it");
}

#[test]
fn our_own_object_stays_ours_when_it_moves_and_becomes_server_side() {
    let lab = lab();
    let account = || object("v1", "ServiceAccount", "ci");
    tracked(&lab, "db", configmaps("db"));
    tracked(&lab, "app", [configmap("app", "1"), account()]).depends_on(["../db"]);
    lab.run("app").succeeds();
    tracked(&lab, "db", [configmap("db", "1"), account().mode("serverside")]);
    tracked(&lab, "app", configmaps("app")).depends_on(["../db"]);
    lab.run("app --prune").succeeds();

    lab.run("db --delete").succeeds().stdout_has("serviceaccount/ci deleted");
}

#[test]
fn an_object_that_only_shares_a_name_with_a_manifest_stays_in_every_mode() {
    let lab = lab();
    let modes = ["create", "replace", "serverside", "serverside-force"];
    let labelled = modes.map(|mode| configmap(mode, "ours").mode(mode));
    lab.step("app").objects(labelled.into_iter().chain([configmap("plain", "ours")]));
    modes.into_iter().chain(["plain"]).for_each(|name| lab.create(configmap(name, "theirs")));
    lab.run("app --delete").succeeds().stderr_has("configmap/plain in <ns> is kept").wrote_nothing();
}

#[test]
fn with_an_inventory_someone_elses_apply_is_no_sign_of_ours() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a"));
    lab.step("theirs").objects(configmaps("b"));
    lab.run("app theirs").succeeds();
    tracked(&lab, "app", configmaps("a b"));
    lab.run("app --delete")
        .succeeds()
        .prints(["configmap/a deleted"])
        .stderr_has("configmap/b in <ns> is kept");
}

#[test]
fn a_crd_stays_until_the_run_deletes_all_of_its_objects() {
    let lab = lab();
    lab.create(lab::namespace("<ns>-pr"));
    lab.step("app").objects([lab::crd("<ns>.example.test"), lab::thing("<ns>.example.test", "orders")]);
    lab.run("app").succeeds();
    lab.run("app -n <ns>-pr").succeeds();
    let kept = "is kept for now: thing.<ns>.example.test/orders in <ns> has to stay";
    lab.run("app -n <ns>-pr --delete --delete-data").succeeds().stderr_has(kept);

    let uid = lab.uid("things.<ns>.example.test/orders");
    let owner =
        lab::json!({"apiVersion": "<ns>.example.test/v1", "kind": "Thing", "name": "orders", "uid": uid});
    lab.create(lab::thing("<ns>.example.test", "owned").set("/metadata/ownerReferences/0", owner));
    lab.run("app --delete --delete-data").succeeds();
    assert!(!lab.has("crd/things.<ns>.example.test"));
}
