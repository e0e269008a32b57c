//! What keeps a prune from the wrong inventory, and from another run's objects.

use lab::{configmap, deployment, exec, json, namespace, object};

use crate::support::{FAR_AHEAD, configmaps, held_by_them, lab, listed, tracked, with_a_leftover};

#[test]
fn a_render_that_moves_most_of_an_inventory_to_another_namespace_is_refused() {
    let lab = lab();
    lab.create(namespace("<ns>-b"));
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "<ns>");
    tracked(&lab, "app", [role.clone(), deployment("web"), configmap("c", "1")]);
    lab.run("-k app").succeeds();
    let copied = [role, deployment("b-web").namespace("<ns>-b"), configmap("b-c", "1").namespace("<ns>-b")];
    lab.step("copy").objects(copied).setting("inventory", "<ns>/app-list");

    lab.run("-k copy --prune").fails().stderr_has("--force-inventory").wrote_nothing();
    lab.run("-k app --prune -n <ns>-b").fails().stderr_has("another namespace").wrote_nothing();
    lab.run("-k copy --prune --force-inventory").succeeds().stdout_has("deployment.apps/web pruned");
}

#[test]
fn a_later_false_takes_a_switch_back() {
    with_a_leftover().run("-k app --prune --prune=false").succeeds().stdout_lacks("pruned");
}

#[test]
fn a_run_that_was_stopped_while_another_took_the_lease_deletes_nothing() {
    let lab = with_a_leftover();
    tracked(&lab, "app", configmaps("a")).checks([exec("echo $PPID > plugin; kill -s STOP $PPID")]);
    let mut run = lab.start("-k app --prune");
    run.wait_until("it has stopped", |_| lab.path("plugin").exists());
    lab.patch("lease/yconverge-app-list", json!({"spec": {"holderIdentity": "them"}}));
    // A write needs a renewal in the last 10 s.
    std::thread::sleep(std::time::Duration::from_secs(11));

    lab.sh("kill -s CONT $(cat plugin)").succeeds();

    run.finish().fails().stderr_has("lost the lock");
    assert!(lab.has("configmap/old"));
}

#[test]
fn a_lease_is_judged_by_the_servers_clock_and_not_by_its_holders() {
    let lab = lab();
    lab.create(held_by_them().set("/spec/leaseDurationSeconds", 1).set("/spec/renewTime", FAR_AHEAD));
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app --timeout=30s").succeeds();
}

#[test]
fn a_lease_is_stamped_by_the_servers_clock() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a"));
    let proxy = lab.reverse_proxy("");
    let requests = proxy.intercept(|request| request.method == "GET" || request.path.contains("/leases"));
    let mut run = lab.start("-k app");
    let date = ["Date: Tue, 01 Jan 2999 00:00:00 GMT", "Content-Type: application/json"];
    let not_found =
        json!({"kind": "Status", "reason": "NotFound", "details": {"name": "app-list"}}).to_string();

    let lease = loop {
        match requests.next_of(&mut run).unwrap() {
            request if request.method == "POST" => break request.json(),
            request if request.path == "/version" => request.reply(200, &date, "{}"),
            request => request.reply(404, &date, &not_found),
        }
    };

    assert!(lease["spec"]["renewTime"].as_str().unwrap().starts_with("2999-01-01T00:0"), "{lease}");
}

#[test]
fn an_inventory_that_changed_under_the_run_keeps_both_changes() {
    let lab = with_a_leftover();
    let proxy = lab.reverse_proxy("");
    let writes =
        proxy.intercept(|request| request.method == "PUT" && request.path.contains("/configmaps/app-list"));
    let mut run = lab.start("-k app --prune");
    let write = writes.next_of(&mut run).unwrap();
    drop(writes);
    let theirs = json!({"group": "", "kind": "ConfigMap", "namespace": "<ns>", "name": "theirs", "uid": "u"});
    let objects = lab.get("configmap/app-list")["data"]["objects"].as_str().unwrap().to_owned();
    lab.patch("configmap/app-list", json!({"data": {"objects": format!("{objects}{theirs}\n")}}));

    write.forward();

    run.finish().succeeds();
    assert_eq!(listed(&lab, "app"), ["a", "theirs"]);
}

#[test]
fn an_object_of_another_inventory_is_neither_changed_nor_pruned_whatever_the_version() {
    let lab = lab();
    tracked(&lab, "first", configmaps("shared"));
    lab.run("-k first").succeeds();
    lab.patch("configmap/first-list", json!({"data": {"version": "7"}}));

    tracked(&lab, "second", [configmap("b", "1"), configmap("shared", "2")]);
    lab.run("-k second").fails().stderr_has("the inventory <ns>/first-list of another plan");
    lab.run("-k second --force-inventory").succeeds();

    tracked(&lab, "second", configmaps("b"));
    lab.run("-k second --prune").succeeds().stderr_has("first-list").stdout_lacks("pruned");
}

#[test]
fn what_another_plan_lists_is_changed_only_by_force_and_moves_freely_unchanged() {
    let lab = lab();
    tracked(&lab, "theirs", [configmap("db", "theirs")]);
    lab.run("theirs").succeeds();
    let refusal = "the inventory <ns>/theirs-list of another plan lists it";
    lab.step("untracked").objects([configmap("db", "ours")]);
    lab.run("untracked").fails().stderr_has(refusal).wrote_nothing();
    lab.run("untracked --diff").exits(2).stderr_has(refusal);

    tracked(&lab, "ours", [configmap("db", "theirs")]);
    lab.run("ours --force-apply").succeeds();
    tracked(&lab, "ours", [configmap("db", "ours")]);
    lab.run("ours").fails().stderr_has(refusal);
    assert_eq!(lab.value("db"), "theirs");
    lab.run("ours --force-inventory").succeeds();
    assert_eq!(lab.value("db"), "ours");
}

#[test]
fn an_edit_that_updates_nothing_leaves_no_old_view_of_other_plans_to_a_later_step() {
    let lab = lab();
    tracked(&lab, "theirs", [configmap("shared", "theirs")]);
    lab.step("first").objects(configmaps("a"));
    lab.run("first").succeeds();
    lab.step("first").objects(configmaps("a b")).checks([lab::exec("kubectl yconverge theirs")]);
    lab.step("app").objects([configmap("shared", "ours")]).depends_on(["../first"]);

    lab.run("app").fails().stderr_has("of another plan lists it");

    assert_eq!(lab.value("shared"), "theirs");
}
