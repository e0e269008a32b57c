//! `--confirm`, `--expect` and the digest.

use lab::{Lab, Value, configmap, crd, deployment, job, json, namespace, object, secret, service, thing};

use crate::support::{
    PLUGIN, answering, at_a_terminal, configmaps, lab, tracked, with_a_leftover, with_chart,
};

const CONFIRM: &str = "kubectl yconverge app --prune --confirm";

#[track_caller]
fn digest(lab: &Lab, args: &str) -> String {
    let outcome = lab.run(&format!("{args} --diff -o json"));
    let digest = outcome.json()["digest"].as_str().expect("a digest").to_owned();
    if !outcome.stderr().contains(" 0 differences") {
        outcome.stderr_has(&format!("digest: {digest}\n"));
    }
    digest
}

#[test]
fn the_whole_plan_is_shown_and_only_a_yes_applies_it() {
    let lab = lab();
    let flags = configmap("flags", "1").mode("replace");
    tracked(&lab, "app", [flags.clone(), configmap("old", "1")]);
    lab.run("app").succeeds();
    lab.step("db")
        .objects([configmap("db", "proposed")])
        .setting("before", json!([{"description": "seed", "command": "touch ran"}]));
    tracked(&lab, "app", [flags]).depends_on(["../db"]);

    answering(&lab, &format!("{CONFIRM} > lines"), "\n", || ())
        .exits(1)
        .wrote_nothing()
        .stdout_has("would run the action \"seed\"")
        .stdout_has("would replace configmap/flags in <ns>")
        .prints_in_order([
            "+  key: proposed",
            "-  name: old",
            "Make 4 changes in the context lab? [y/N]",
            "not confirmed",
        ]);
    answering(&lab, &format!("exec {CONFIRM}"), "\x03", || ()).exits(130).wrote_nothing();
    assert!(!lab.path("db/ran").exists());

    answering(&lab, CONFIRM, "y\n", || ()).succeeds().prints_in_order([
        "[y/N]",
        "configmap/db created",
        "configmap/old pruned",
    ]);
    assert!(lab.path("db/ran").exists());
}

#[test]
fn what_changes_while_the_question_is_open_stops_the_run_before_that_write() {
    let lab = lab();
    let step = |value: &str, rest: &str| {
        tracked(&lab, "app", [secret("s", value)].into_iter().chain(configmaps(rest)))
    };
    step("made-up-1", "a old");
    lab.run("app").succeeds();
    step("made-up-2", "a");
    let stopped = |meanwhile: &dyn Fn()| {
        answering(&lab, CONFIRM, "y\n", meanwhile).exits(1).stdout_lacks("made-up").stdout_lacks("pruned")
    };

    stopped(&|| {
        lab.patch("secret/s", json!({"stringData": {"key": "made-up-hotfix"}}));
        lab.patch("configmap/a", json!({"data": {"key": "hotfix"}}));
    })
    .prints_in_order([
        "[y/N]",
        "configmap/a in <ns> is not the one that was approved",
        "-  key: hotfix",
        "secret/s in <ns> is not the one",
    ])
    .stdout_lacks("configured");

    stopped(&|| lab.patch("configmap/old", json!({"data": {"key": "in use"}}))).prints_in_order([
        "[y/N]",
        "secret/s configured",
        "configmap/old in <ns> is not the one",
        "-  key: in use",
    ]);
}

#[test]
fn manifests_on_stdin_and_a_delete_are_confirmed_and_no_change_is_not() {
    let lab = lab();
    lab.write("a.json", Value::from(configmap("a", "1")).to_string());
    let command = "cat a.json | kubectl yconverge -f - --confirm";

    answering(&lab, command, "yes\n", || ()).succeeds().stdout_has("configmap/a created");
    at_a_terminal(&lab, 120, command).finish().succeeds().stdout_lacks("[y/N]");
    answering(&lab, &format!("{command} --delete"), "y\n", || ()).succeeds().prints_in_order([
        "-kind: ConfigMap",
        "[y/N]",
        "configmap/a deleted",
    ]);
}

#[test]
fn an_approval_with_nobody_to_ask_or_nothing_to_write_is_bad_usage() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects(configmaps("a"));

    lab.run("app --confirm").exits(2).stderr_has("needs a terminal");
    for flags in ["--confirm --watch", "--expect=a --watch", "--expect=a --diff", "--expect=a --checks-only"]
    {
        lab.run(&format!("app {flags}")).exits(2).stderr_lacks("needs a terminal");
    }
}

#[test]
fn a_digest_holds_for_the_reviewed_changes_and_no_others() {
    let lab = with_a_leftover();
    let web = |image: &str| deployment("web").image(image).unset("/spec/replicas");
    tracked(&lab, "app", [configmap("a", "1"), web("shop/web:1")]);
    lab.run("app").succeeds();
    let args = "app --prune --image shop/web=shop/web:2";
    let expect = format!("--expect={}", digest(&lab, args));

    lab.run(&format!("app --prune --image shop/web=shop/web:3 {expect}"))
        .exits(1)
        .wrote_nothing()
        .stdout_has("shop/web:3")
        .stderr_has("not those of the digest");
    let report =
        lab.run(&format!("app --image shop/web=shop/web:2 {expect} -o json")).exits(1).wrote_nothing().json();
    assert_eq!((&report["ok"], &report["dryRun"]), (&json!(false), &json!(true)));

    // Neither the place of the checkout nor a field that the run leaves alone counts.
    lab.kubectl("scale deployment/web --replicas=3");
    lab.sh("mkdir elsewhere; mv app elsewhere/moved").succeeds();
    lab.run(&format!("{} {expect}", args.replace("app", "elsewhere/moved"))).succeeds().prints([
        "configmap/a unchanged",
        "deployment.apps/web configured",
        "configmap/old pruned",
    ]);
}

#[test]
fn a_first_install_is_approved_though_the_server_and_a_chart_make_up_values() {
    let lab = lab();
    let group = "<ns>.example.test";
    lab.step("base").objects([namespace("<ns>-new"), crd(group)]);
    with_chart(&lab);
    lab.write(
        "app/charts/shop/templates/random.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: random}, data: {key: {{ randAlpha 9 }} }}",
    );
    let account = object("v1", "ServiceAccount", "default").namespace("<ns>-new").label("a", "b");
    lab.step("app")
        .objects([
            service("web").set("/spec/type", "NodePort"),
            job("once").mode("replace"),
            thing(group, "t"),
            account,
        ])
        .setting("enableHelm", true)
        .depends_on(["../base"]);

    lab.run(&format!("app --expect={}", digest(&lab, "app")))
        .succeeds()
        .stdout_has("configmap/random created");
}

#[test]
fn a_run_is_not_stopped_by_what_it_has_written_or_recreated_itself() {
    let lab = lab();
    lab.may_warn("it is still running");
    let steps = |value: &str| {
        let image = format!("example.test/app:{value}");
        lab.step("base").objects([configmap("shared", value), job("once").image(&image)]);
        lab.step("app")
            .objects([configmap("shared", "1"), configmap("own", value).mode("serverside")])
            .depends_on(["../base"]);
    };
    steps("1");
    lab.run("app").succeeds();
    steps("2");

    for args in ["app --recreate-immutable", "app --delete"] {
        lab.run(&format!("{args} --expect={}", digest(&lab, args))).succeeds().stdout_has("configmap/own");
    }
}

#[test]
fn an_action_that_has_found_work_since_the_diff_is_not_run() {
    let lab = Lab::offline(PLUGIN);
    let actions = json!([{"command": "rm done"}, {"command": "touch ran", "unless": "test -f done"}]);
    lab.step("app").setting("before", actions);
    lab.write("app/done", "");

    lab.run(&format!("app --expect={}", digest(&lab, "app"))).exits(1).stderr_has("was not approved");

    assert!(!lab.path("app/done").exists() && !lab.path("app/ran").exists());
}

#[test]
fn the_hooks_that_would_run_are_part_of_what_is_approved() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |value: &str, image: &str| {
        let hook = job("migrate").image(image).annotation("argocd.argoproj.io/hook", "PreSync,PostSync");
        let hook = hook.unset("/metadata/name").set("/metadata/generateName", "migrate-");
        lab.write("app/hook.json", Value::from(hook).to_string());
        lab.write("app/a.json", Value::from(configmap("a", value)).to_string());
    };
    step("1", "shop/web:1");
    lab.run(&format!("app --expect={}", digest(&lab, "app"))).succeeds();
    step("2", "shop/web:1");
    let reviewed = digest(&lab, "app");

    step("2", "shop/web:2");
    lab.run(&format!("app --expect={reviewed}")).exits(1).wrote_nothing();
    step("2", "shop/web:1");
    lab.kubectl("delete jobs --all");
    lab.run(&format!("app --expect={reviewed}")).succeeds().prints_in_order([
        "job.batch/migrate-",
        "configmap/a configured",
        "job.batch/migrate-",
    ]);
}

#[test]
fn what_the_diff_kept_for_now_stays_without_an_error() {
    let lab = with_a_leftover();
    lab.create(
        deployment("user")
            .replicas(0)
            .set("/spec/template/spec/volumes/0", json!({"name": "v", "configMap": {"name": "old"}})),
    );
    tracked(&lab, "app", configmaps("a b")).checks([lab::exec("kubectl delete deployment user")]);
    let approved = digest(&lab, "app --prune");

    let outcome = lab.run(&format!("app --prune --expect={approved}")).succeeds();

    outcome
        .stderr_has("configmap/old in <ns> is kept for now: the approved diff")
        .stderr_lacks("still in use");
}

#[test]
fn the_delete_of_an_inventory_is_a_change_though_all_its_objects_are_kept() {
    let lab = lab();
    tracked(&lab, "app", [lab::claim("data")]);
    lab.run("app").succeeds();
    let no_change = digest(&lab, "app");

    lab.run(&format!("app --delete --expect={no_change}"))
        .fails()
        .stderr_has("would delete the inventory")
        .wrote_nothing();
}

#[test]
fn a_retry_does_not_undo_a_hotfix_that_came_after_the_first_try() {
    for hotfix in [None, Some("hotfix")] {
        let lab = lab();
        lab.step("app").objects([configmap("a", "old")]);
        lab.run("app").succeeds();
        lab.step("app").objects([configmap("a", "approved")]);
        let args = format!("app --expect={}", digest(&lab, "app"));
        let proxy = lab.reverse_proxy("");
        let writes = proxy.intercept(|request| request.is_write());

        let mut run = lab.start(&args);
        let first_try = writes.next_of(&mut run).expect("a write");
        drop(writes);
        hotfix.inspect(|value| lab.patch("configmap/a", json!({"data": {"key": value}})));
        first_try.reply(503, &[], "");

        run.finish().exits(hotfix.is_some().into());
        assert_eq!(lab.value("a"), hotfix.unwrap_or("approved"));
    }
}

#[test]
fn a_hotfix_to_a_secret_ends_its_digest() {
    let lab = lab();
    lab.create(lab::secret("login", "made-up-first"));
    lab.step("app").objects([lab::secret("login", "made-up-second")]);
    let digest = lab.run("app --diff -o json").json()["digest"].clone();
    lab.patch("secret/login", json!({"stringData": {"key": "made-up-hotfix"}}));
    lab.run(&format!("app --expect={digest}"))
        .fails()
        .stderr_has("are not those of the digest")
        .wrote_nothing();
}

#[test]
fn a_claim_that_comes_into_a_namespace_after_the_review_stops_its_delete() {
    let lab = lab();
    lab.step("app").objects([lab::namespace("<ns>-pr")]);
    lab.run("app").succeeds();
    let delete = "app --delete --delete-data";
    let digest = lab.run(&format!("{delete} --diff -o json")).json()["digest"].clone();
    let claim = || lab.create(lab::claim("data").namespace("<ns>-pr"));
    answering(&lab, &format!("kubectl yconverge {delete} --confirm"), "y\n", claim)
        .stdout_has("would take persistentvolumeclaim/data in <ns>-pr along, which was not approved")
        .wrote_nothing();
    let expected = lab.run(&format!("{delete} --expect={digest}")).fails().wrote_nothing();
    expected.stderr_has("persistentvolumeclaim/data in <ns>-pr would go with namespace/<ns>-pr");
}

#[test]
fn an_empty_digest_allows_only_a_run_with_no_change() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]);

    assert!(lab.run("app --expect=").fails().writes().is_empty());
    lab.run("app").succeeds();
    lab.run("app --diff").succeeds().stderr_lacks("digest");
    lab.run("app --expect=").succeeds();
}
