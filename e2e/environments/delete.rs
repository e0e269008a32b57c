//! `--delete`.

use lab::{claim, configmap, crd, deployment, namespace, thing};

use crate::support::{action, configmaps, held_by_them, lab, listed, tracked, with_a_leftover};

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
