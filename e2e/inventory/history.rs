//! `--history`.

use lab::{Lab, Value, configmap, deployment, exec, json};

use crate::support::{configmaps, lab, tracked};

fn history(lab: &Lab) -> Vec<Value> {
    let report = lab.run("app --history -o json").succeeds().wrote_nothing().json();
    report["steps"][0]["history"].as_array().unwrap().clone()
}

fn outcomes(lab: &Lab) -> String {
    Vec::from_iter(history(lab).iter().map(|run| run["outcome"].as_str().unwrap())).join(" ")
}

#[test]
fn a_run_that_changes_something_is_kept_with_its_commit_and_one_that_does_not_costs_nothing() {
    let lab = lab();
    tracked(&lab, "app", [deployment("web").image("shop/web:git").replicas(0)]);
    let deploy =
        |tag: u32| lab.command(&format!("app --image shop/web=shop/web:{tag}")).env("USER", "ada").run();
    deploy(1).succeeds();
    let commit = "git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm a";
    let commit = lab.sh(&format!("{commit}; git rev-parse HEAD")).succeeds().stdout().trim().to_owned();
    deploy(2).succeeds();
    lab.write("app/untracked", "");
    deploy(3).succeeds();

    let git = lab.spy("git");
    assert!(deploy(3).succeeds().writes().iter().all(|write| write.contains("lease")));
    assert_eq!(git.calls(), [""; 0]);

    let facts = |run: &Value| json!([run["commit"], run["dirty"], run["images"]]);
    assert_eq!(
        Value::from_iter(history(&lab).iter().map(facts)),
        json!([
            [commit, true, ["shop/web=shop/web:3"]],
            [commit, false, ["shop/web=shop/web:2"]],
            [null, false, ["shop/web=shop/web:1"]],
        ])
    );
    lab.run("--history --inventory=<ns>/app-list").succeeds().prints_in_order([
        "STEP ",
        &format!("Z  succeeded  {}-dirty  ada@", &commit[..12]),
        "shop/web=shop/web:3\n",
        "succeeded  -  ",
    ]);
}

#[test]
fn a_failure_an_interrupt_and_a_prune_are_kept_and_only_the_last_ten() {
    let lab = lab();
    tracked(&lab, "app", configmaps("a old")).checks([exec("touch began; sleep 60")]);
    let mut run = lab.start("app");
    run.wait_until("the check runs", |_| lab.path("began").exists());
    run.interrupt().exits(130);
    tracked(&lab, "app", [configmap("a", "1")]).checks([exec("false").timeout("0s")]);
    lab.run("app").fails();
    assert_eq!(outcomes(&lab), "failed interrupted");

    let stored = lab.get("configmap/app-list")["data"]["history"].as_str().unwrap().repeat(5);
    lab.patch("configmap/app-list", json!({"data": {"history": format!("damaged\n{stored}")}}));
    lab.run("app --prune --skip-checks").succeeds();

    assert_eq!(outcomes(&lab), format!("succeeded{} failed", " failed interrupted".repeat(4)));
}

#[test]
fn it_needs_an_inventory() {
    let lab = Lab::offline(crate::support::PLUGIN);
    lab.step("app").objects(configmaps("a"));

    lab.run("app --history").exits(2).stderr_has("needs an inventory").prints_nothing();
}

#[test]
fn a_retry_that_passes_is_recorded_once_and_a_downloaded_chart_is_no_edit() {
    let lab = lab();
    tracked(&lab, "app", [deployment("web").replicas(0)])
        .checks([lab::exec("test -f \"$HOME/ready\"").timeout("0s")]);
    lab.step("other").kustomize(
        "helmCharts",
        json!([{"name": "redis", "version": "1.0.0", "repo": "oci://example.test"}]),
    );
    lab.sh("git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm first")
        .succeeds();
    lab.write("other/charts/redis-1.0.0/redis/Chart.yaml", "");
    lab.write("other/charts/redis-0.9.0/redis/Chart.yaml", "");
    lab.run("app").fails();
    lab.run("app --skip-checks").succeeds();
    assert_eq!(lab.run("app --history").stdout().matches("succeeded").count(), 0, "nothing has been checked");
    lab.write(lab.home().join("ready"), "");

    lab.run("app").succeeds();
    lab.run("app").succeeds();

    let history = lab.run("app --history --output=json").json()["steps"][0]["history"].take();
    let runs = history.as_array().unwrap().iter().map(|run| json!([run["outcome"], run["dirty"]]));
    assert_eq!(Vec::from_iter(runs), [json!(["succeeded", false]), json!(["failed", false])]);
}
