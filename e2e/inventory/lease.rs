//! One run at a time: the Lease of an inventory.

use lab::{Lab, Running, configmap, eventually, exec, json, namespace};

use crate::support::{configmaps, held_by_them, lab, tracked, with_templates};

const LEASE: &str = "lease/yconverge-app-list";

/// A run of the step `app` that stays in its check until the file `go` exists.
fn holder(lab: &Lab) -> Running {
    let check = exec("echo $PPID > pid; until test -f go; do sleep 0.1; done").timeout("5m");
    tracked(lab, "app", configmaps("a")).checks([check]);
    let mut run = lab.command("-k app").env("USER", "deployer").start();
    run.wait_until("it is in its check", |_| lab.path("pid").metadata().is_ok_and(|file| file.len() > 0));
    run
}

#[test]
fn a_second_run_fails_after_its_timeout_and_names_the_holder_while_previews_go_ahead() {
    let lab = lab();
    let _first = holder(&lab);
    let host = lab.sh("uname -n").stdout().trim().to_owned();
    tracked(&lab, "app", [configmap("a", "2")]);

    lab.run("-k app --timeout=1s")
        .fails()
        .stderr_has(&format!("held by deployer@{host}"))
        .stderr_has("since 2");
    lab.run("-k app --dry-run=server --prune").succeeds().stderr_lacks("held by");
    lab.run("-k app --diff").exits(1).stderr_lacks("held by");

    assert_eq!(lab.value("a"), "1");
    assert!(lab.has(LEASE));
}

#[test]
fn a_second_run_waits_for_its_turn_and_then_sees_what_the_first_wrote() {
    let lab = lab();
    let first = holder(&lab);
    lab.step("next").objects([configmap("a", "2")]).setting("inventory", "<ns>/app-list");
    let mut second = lab.start("-k next --prune");
    second.wait_for("waiting for the inventory");

    lab.write("go", "");

    first.finish().succeeds();
    let second = second.finish().succeeds().prints(["configmap/a configured"]);
    assert_eq!(second.stderr().matches("waiting for").count(), 1, "{second}");
    assert!(!lab.has(LEASE));
}

#[test]
fn a_run_that_is_interrupted_while_it_waits_leaves_the_lease_to_its_holder() {
    let lab = lab();
    let _first = holder(&lab);
    let mut second = lab.start("-k app");
    second.wait_for("waiting for the inventory");

    second.interrupt().exits(130);

    assert!(lab.has(LEASE));
}

#[test]
fn the_lease_is_renewed_and_a_run_that_loses_it_stops() {
    let lab = lab();
    let mut run = holder(&lab);
    let before = lab.get(LEASE)["spec"]["renewTime"].clone();
    run.wait_until("it renews", |run| {
        run.requests().iter().any(|sent| sent.verb == "update" && sent.resource == "leases")
    });
    eventually("the Lease is newer", || lab.get(LEASE)["spec"]["renewTime"] != before);

    lab.patch(LEASE, json!({"spec": {"holderIdentity": "another run"}}));

    run.finish().fails().stderr_has("lost the lock on the inventory <ns>/app-list");
    assert_eq!(lab.get(LEASE)["spec"]["holderIdentity"], "another run");
}

#[test]
fn the_lease_is_released_on_ctrl_c_and_on_sigterm() {
    for (end, code) in [(Running::ctrl_c as fn(_) -> _, 130), (Running::terminate, 143)] {
        let lab = lab();

        end(holder(&lab)).exits(code);

        assert!(!lab.has(LEASE));
    }
}

#[test]
fn the_lease_is_released_on_a_hangup_when_the_output_is_in_a_file() {
    let lab = lab();
    let run = holder(&lab);

    lab.sh("kill -HUP $(cat pid)").succeeds();
    let outcome = run.finish().exits(129);
    assert!(!lab.has(LEASE), "{outcome}");
}

#[test]
fn every_lease_of_the_plan_is_held_to_the_end_and_released_after_a_failure() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db"));
    tracked(&lab, "app", configmaps("a")).depends_on(["../db"]).checks([
        exec("kubectl get lease yconverge-db-list yconverge-app-list"),
        exec("false").timeout("1s"),
    ]);

    lab.run("-k app").fails().stderr_has("1 check passed, 1 check failed");

    assert_eq!(lab.kubectl("get leases --output=name"), "");
}

#[test]
fn the_lease_of_a_crashed_run_blocks_others_for_less_than_a_minute() {
    let lab = lab();
    holder(&lab).kill();
    lab.write("go", "");
    let seconds = lab.get(LEASE)["spec"]["leaseDurationSeconds"].as_i64().unwrap();
    assert!((1..60).contains(&seconds));

    let mut next = lab.start("-k app");
    next.wait_for("held by deployer@");
    let a_minute_ago = jiff::Timestamp::now() - std::time::Duration::from_secs(60);
    lab.patch(LEASE, json!({"spec": {"renewTime": format!("{a_minute_ago:.6}")}}));

    next.finish().succeeds();
    assert!(!lab.has(LEASE));
}

/// Ten steps with inventories, which are more than a run renews one by one.
fn ten_steps(lab: &Lab) -> Vec<String> {
    let steps = Vec::from_iter((0..10).map(|number| format!("step{number}")));
    steps.iter().for_each(|step| _ = tracked(lab, step, configmaps(step)));
    steps.iter().map(|step| format!("../{step}")).collect()
}

fn renewals(run: &Running, name: &str) -> usize {
    run.requests()
        .iter()
        .filter(|it| it.to_string() == format!("update leases/yconverge-{name}-list"))
        .count()
}

#[test]
fn a_lease_that_follows_another_is_looked_at_before_its_step_and_before_a_prune() {
    let lab = lab();
    let steps = ten_steps(&lab);
    tracked(&lab, "app", configmaps("a"))
        .depends_on(steps)
        .checks([exec("until test -f go; do sleep 0.1; done").timeout("5m")]);
    tracked(&lab, "zed", configmaps("z")).depends_on(["../app"]);
    let mut run = lab.start("-k zed --prune");
    run.wait_until("the last two follow", |run| renewals(run, "zed") > 0 && renewals(run, "step9") > 0);

    lab.kubectl("delete lease yconverge-zed-list yconverge-step9-list");
    lab.write("go", "");

    let outcome = run.finish().fails();
    outcome
        .stderr_has("lost the lock on the inventory <ns>/zed-list")
        .stderr_has("lost the lock on the inventory <ns>/step9-list");
    assert!(!lab.has("configmap/z"));
}

#[test]
fn the_followers_get_a_new_leader_before_a_delete_takes_the_namespace_of_the_old_one() {
    let (lab, first) = (lab(), "a-<ns>");
    let steps = ten_steps(&lab);
    let held =
        configmap("held", "1").namespace("<ns>").set("/metadata/finalizers", json!(["example.test/hold"]));
    lab.step("app")
        .objects([namespace(first), held])
        .depends_on(steps)
        .setting("inventory", format!("{first}/list"));
    lab.run("-k app").succeeds();
    let targets = String::from_iter((0..10).map(|number| format!(" step{number}")));
    let mut run = lab.start(&format!("--delete --delete-data app{targets}"));
    run.wait_until("the last one follows", |run| renewals(run, "step9") > 0);

    lab.patch("configmap/held", json!({"metadata": {"finalizers": null}}));

    let requests = Vec::from_iter(run.finish().succeeds().requests().iter().map(ToString::to_string));
    let released = requests.iter().position(|it| it == "delete leases/yconverge-list").unwrap();
    assert_eq!(
        requests[..released].iter().filter(|it| *it == "update leases/yconverge-step9-list").count(),
        2
    );
}

#[test]
fn a_plan_with_many_leases_renews_a_few_and_holds_the_others_for_as_long_as_the_first() {
    let (lab, last) = (lab(), "lease/yconverge-step9-list");
    let steps = ten_steps(&lab);
    tracked(&lab, "app", configmaps("a")).depends_on(steps).checks([exec("sleep 300").timeout("5m")]);
    let mut run = lab.start("-k app");
    let expire = |lease| {
        let a_minute_ago = jiff::Timestamp::now() - std::time::Duration::from_secs(60);
        lab.patch(lease, json!({"spec": {"renewTime": format!("{a_minute_ago:.6}")}}));
    };
    run.wait_until("it has renewed twice", |run| renewals(run, "app") >= 2);
    assert_eq!(renewals(&run, "step9"), 1);

    expire(last);
    lab.run("-k step9 --timeout=1s").fails().stderr_has("is held by");

    run.kill();
    expire(LEASE);
    lab.run("-k step9 --timeout=5s").succeeds();
    assert!(!lab.has(last));
}

#[test]
fn a_user_who_may_not_take_the_lease_is_told_so_and_applies_nothing() {
    let lab = lab();
    lab.confine().allow("*", "configmaps");
    tracked(&lab, "app", configmaps("a"));

    lab.run("-k app").fails().stderr_has("cannot lock the inventory <ns>/app-list").stderr_has("leases");

    assert!(!lab.has("configmap/a"));
}

#[test]
fn a_run_that_waits_for_a_lease_has_none_that_sorts_after_it() {
    let lab = lab();
    for dir in ["a", "app", "z"] {
        tracked(&lab, dir, [configmap(&format!("of-{dir}"), "1")]);
    }
    lab.create(held_by_them());
    let mut run = lab.start("a app z");
    run.wait_for("waiting for the inventory");
    assert!(lab.has("lease/yconverge-a-list") && !lab.has("lease/yconverge-z-list"));

    lab.kubectl(&format!("delete {LEASE}"));

    run.finish().succeeds();
    assert!(lab.kubectl("get leases -o name").is_empty());
}

#[test]
fn independent_steps_are_pruned_together_and_print_as_if_one_by_one() {
    let lab = lab();
    let write = |names: &str| {
        for dir in ["a", "b", "c"] {
            tracked(&lab, dir, configmaps(&names.replace('X', dir)));
        }
    };
    write("X-stays X-goes");
    lab.run("a b c").succeeds();
    write("X-stays");
    let one_by_one = lab.run("a b c --prune --dry-run=server --jobs=1").succeeds();

    let proxy = lab.reverse_proxy("");
    let deletes = proxy.intercept(|request| request.method == "DELETE" && request.path.ends_with("-goes"));
    let mut run = lab.start("a b c --prune");
    let held = [(); 3].map(|()| deletes.next_of(&mut run).expect("a delete beside the others"));
    held.into_iter().for_each(|delete| delete.forward());

    run.finish().succeeds().prints(one_by_one.stdout().replace(" (server dry run)", "").lines());
}

#[test]
fn a_run_whose_lease_comes_late_keeps_the_password_of_the_run_that_was_ahead() {
    let lab = lab();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ randAlphaNum 16 }} }}";
    with_templates(&lab, [], secret);
    lab.step("app")
        .objects([namespace("<ns>-own")])
        .kustomize("namespace", "<ns>-own")
        .setting("inventory", "<ns>-own/list");
    let proxy = lab.reverse_proxy("");
    let creates = proxy.intercept(|request| request.is_write() && request.json()["kind"] == "Namespace");
    let mut late = lab.start("app");
    let held = creates.next_of(&mut late).expect("the create of the Namespace");
    drop(creates);
    lab.run("app").succeeds();
    let first = lab.get("secret/db -n <ns>-own");

    held.forward();

    late.finish().succeeds();
    assert_eq!(lab.get("secret/db -n <ns>-own"), first);
}

#[test]
fn a_run_that_has_waited_for_the_lease_renders_its_chart_again() {
    let lab = lab();
    let copy = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: copy},
        data: {key: "{{ (lookup "v1" "ConfigMap" .Release.Namespace "theirs").data.key }}"}}"#;
    with_templates(&lab, [], copy);
    lab.create(configmap("theirs", "before"));
    lab.create(held_by_them());
    let mut run = lab.start("app");
    run.wait_for("waiting for the inventory");

    lab.patch("configmap/theirs", json!({"data": {"key": "after"}}));
    lab.kubectl(&format!("delete {LEASE}"));

    run.finish().succeeds();
    assert_eq!(lab.value("copy"), "after");
}
