//! The inventory: where it lives, what it lists, and which renders it refuses.

use lab::{Lab, configmap, deployment, json, namespace};

use crate::support::{PLUGIN, configmaps, entries, lab, listed, tracked};

#[test]
fn an_inventory_lists_the_identity_and_uid_of_each_object_and_a_run_with_no_change_leaves_it_alone() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "1"), deployment("web").replicas(0)]);

    lab.run("-k app").succeeds().prints(["configmap/a created", "deployment.apps/web created"]);

    let (stored, ns) = (lab.get("configmap/app-list"), lab.namespace());
    let (a, web) = (lab.uid("configmap/a"), lab.uid("deployment/web"));
    assert_eq!(stored["data"]["version"], "1");
    assert_eq!(
        entries(&stored),
        [
            json!({"group": "", "kind": "ConfigMap", "namespace": ns, "name": "a", "uid": a}),
            json!({"group": "apps", "kind": "Deployment", "namespace": ns, "name": "web", "uid": web}),
        ]
    );
    let writes = lab.run("-k app --prune").succeeds().writes();
    assert!(writes.iter().all(|write| write.contains(" leases/")), "{writes:?}");
}

#[test]
fn an_inventory_in_cue_with_no_namespace_is_in_default_whoever_runs_it() {
    let lab = lab();
    lab.step("app").objects(configmaps("a")).setting("inventory", "<ns>-list").in_cue();

    lab.run("-k app -n <ns>").succeeds();

    assert_eq!(entries(&lab.get("configmap/<ns>-list -n default"))[0]["name"], "a");
}

#[test]
fn the_flag_sets_the_inventory_of_the_target_alone() {
    let lab = lab();
    lab.step("db").objects(configmaps("db"));
    lab.step("app").objects(configmaps("a")).depends_on(["../db"]).setting("inventory", "<ns>/unused");

    lab.run("-k app --inventory <ns>/app-list").succeeds();

    assert_eq!(listed(&lab, "app"), ["a"]);
    assert!(!lab.has("configmap/unused"));
}

#[test]
fn an_overlay_does_not_inherit_an_inventory_and_so_writes_no_bookkeeping() {
    let lab = lab();
    tracked(&lab, "base", configmaps("a"));
    lab.step("prod").resource("../base");

    lab.run("-k prod").succeeds().wrote(["create configmaps/a"]);
    lab.run("-k prod --prune").exits(2).stderr_has("inventory: NAME").wrote_nothing();
}

#[test]
fn two_steps_cannot_share_an_inventory() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db").objects(configmaps("db")).setting("inventory", "shop");
    lab.step("app").objects(configmaps("a")).depends_on(["../db"]).setting("inventory", "default/shop");

    lab.run("-k app").fails().stderr_has("db and app share the inventory default/shop");
}

#[test]
fn a_name_that_no_config_map_can_have_is_refused() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects(configmaps("a")).setting("inventory", "My_Shop");

    lab.run("-k app").fails().stderr_has("app/yconverge.yaml").stderr_has("My_Shop");
    lab.run("-k app --inventory a/b/c").exits(2).stderr_has("[NAMESPACE/]NAME");
}

#[test]
fn a_step_may_create_the_namespace_of_its_inventory() {
    let lab = lab();
    lab.step("app")
        .objects([configmap("a", "1").namespace("<ns>-new"), namespace("<ns>-new")])
        .setting("inventory", "<ns>-new/list");

    lab.run("-k app --dry-run=server --prune").succeeds().wrote_nothing();
    lab.run("-k app").succeeds().prints(["namespace/<ns>-new created", "configmap/a created"]);

    assert_eq!(entries(&lab.get("configmap/list -n <ns>-new")).len(), 2);
}

#[test]
fn an_inventory_in_a_namespace_that_nothing_creates_fails_the_run_and_its_preview() {
    let lab = lab();
    lab.step("app").objects(configmaps("a")).setting("inventory", "<ns>-typo/list");

    lab.run("-k app").fails().stderr_has("the namespace of the inventory <ns>-typo/list does not exist");
    assert!(!lab.has("configmap/a"));
    lab.run("-k app --dry-run=server").fails().stderr_has("<ns>-typo");
}

#[test]
fn a_user_confined_to_one_namespace_converges_and_prunes_there() {
    let lab = lab();
    lab.confine()
        .allow("get list create update patch delete", "configmaps leases deployments")
        .allow("list", "pods replicationcontrollers replicasets statefulsets daemonsets jobs cronjobs");
    tracked(&lab, "app", [configmap("a", "1"), configmap("b", "1"), deployment("web").replicas(0)]);
    lab.run("-k app").succeeds();

    tracked(&lab, "app", configmaps("a"));
    let outcome = lab.run("-k app --prune").succeeds().prints([
        "configmap/a unchanged",
        "deployment.apps/web pruned",
        "configmap/b pruned",
    ]);

    let mut outside = outcome.requests();
    outside.retain(|sent| !sent.resource.is_empty() && sent.namespace != lab.namespace());
    // Looking for other inventories everywhere is optional, and being refused did no harm.
    let mut outside: Vec<_> =
        outside.iter().map(|sent| (sent.verb.as_str(), sent.resource.as_str(), sent.code)).collect();
    outside.dedup();
    assert_eq!(outside, [("list", "configmaps", Some(403))]);
}

#[test]
fn a_run_with_a_selector_adds_to_the_inventory_and_prunes_nothing() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a old"));
    lab.run("-k app").succeeds();

    tracked(&lab, "app", [configmap("a", "1"), configmap("new", "1").label("x", "y"), configmap("z", "1")]);
    lab.run("-k app -l x=y --prune").succeeds().prints(["configmap/new created"]).stderr_has("-l");

    assert_eq!(listed(&lab, "app"), ["a", "new", "old"]);
    assert!(lab.has("configmap/old"));
}

#[test]
fn a_render_that_shares_nothing_with_the_inventory_is_refused_before_any_step_writes() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app").succeeds();
    lab.step("db").objects(configmaps("db"));
    lab.step("other").objects(configmaps("b")).depends_on(["../db"]).setting("inventory", "<ns>/app-list");

    lab.run("-k other").fails().stderr_has("--force-inventory").wrote_nothing();
    lab.run("-k other --prune --force-inventory").succeeds().stdout_has("configmap/a pruned");
}

#[test]
fn an_empty_render_is_refused_unless_forced_and_then_uninstalls_the_step() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a"));
    lab.run("-k app").succeeds();
    lab.write("app/kustomization.yaml", "resources: []\n");

    lab.run("-k app --prune").fails().stderr_has("--force-inventory").wrote_nothing();
    lab.run("-k app --prune --force-inventory").succeeds().prints(["configmap/a pruned"]);

    assert_eq!(lab.kubectl("get configmap a app-list --ignore-not-found"), "");
}

#[test]
fn a_newer_format_a_damaged_list_and_a_foreign_config_map_are_refused() {
    // A damaged list would keep the other tests from deleting what is cluster-scoped.
    let lab = lab::Lab::on_own_cluster(crate::support::PLUGIN);
    crate::support::tracked(&lab, "other", configmaps("b shared"));
    lab.run("other").succeeds();
    lab.step("app").objects(configmaps("a"));
    let stored = |name, version: &str, objects: &str| {
        let data = json!({"version": version, "objects": objects});
        configmap(name, "").label("yconverge/inventory", "true").set("/data", data)
    };
    lab.create(stored("newer", "2", ""));
    lab.create(stored("damaged", "1", "{\"gro"));
    lab.create(configmap("foreign", "1"));

    for (name, reason) in [("newer", "upgrade"), ("damaged", "damaged"), ("foreign", "not an inventory")] {
        let command = format!("-k app --prune --force-inventory --inventory <ns>/{name}");
        lab.run(&command).fails().stderr_has(&format!("<ns>/{name}")).stderr_has(reason).wrote_nothing();
    }
    crate::support::tracked(&lab, "other", configmaps("b"));
    lab.run("other --prune").fails().stderr_has("the inventory <ns>/damaged may list it");
    assert!(lab.has("configmap/shared"));
}

#[test]
fn a_step_that_renders_a_config_map_with_the_name_of_its_inventory_is_refused() {
    let lab = lab();
    lab.step("app").objects([configmap("shop", "precious")]).setting("inventory", "<ns>/shop");

    lab.run("-k app").fails().stderr_has("an inventory of the plan has the same name");

    assert!(!lab.has("configmap/shop"));
}

#[test]
fn a_step_that_renders_a_config_map_with_the_name_of_another_steps_inventory_is_refused() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db"));
    lab.step("app").objects(configmaps("db-list")).depends_on(["../db"]);

    lab.run("-k app").fails().stderr_has("db-list").stderr_has("inventory");
}

#[test]
fn every_stored_fixture_opens_in_a_cluster() {
    let lab = lab();
    lab.copy_in(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/inventory"), "stored");
    // The fixtures list objects in the namespace `shop`. None of them is written here.
    lab.step("app").objects([namespace("shop")]);
    lab.step("wrong").objects(configmaps("a"));

    for file in std::fs::read_dir(lab.path("stored")).unwrap() {
        let file = format!("stored/{}", file.unwrap().file_name().display());
        lab.edit(&file, "namespace: default", "namespace: <ns>");
        lab.kubectl(&format!("replace --force --filename {file}"));

        lab.run("-k app --inventory <ns>/shop --dry-run=server --prune").succeeds();
        lab.run("-k wrong --inventory <ns>/shop").fails().stderr_has("none of the 3 objects").wrote_nothing();
    }
}

#[test]
fn an_inventory_of_five_thousand_objects_is_stored_and_read_back() {
    let lab = lab();
    let entry = |n: u32| {
        let (name, uid) = (format!("a-name-of-a-usual-length-{n}"), format!("{n:036}"));
        json!({"group": "", "kind": "Secret", "namespace": "<ns>", "name": name, "uid": uid}).to_string()
    };
    let data = json!({"version": "1", "objects": (0..5000).map(entry).collect::<Vec<_>>().join("\n")});
    lab.create(configmap("app-list", "").label("yconverge/inventory", "true").set("/data", data));
    tracked(&lab, "app", [configmap("a", "1").label("x", "y")]);
    lab.step("wrong").objects(configmaps("b"));

    lab.run("-k app -l x=y --force-inventory").succeeds();

    assert!(lab.get("configmap/app-list")["binaryData"]["objects.gz"].is_string());
    lab.run("-k wrong --inventory <ns>/app-list").fails().stderr_has("none of the 5001 objects");
    lab.run("-k app --prune").succeeds().prints(["configmap/a unchanged"]);
    assert_eq!(listed(&lab, "app"), ["a"]);
}
