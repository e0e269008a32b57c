//! When the hooks of a step run.

use lab::{Lab, Pod, configmap, deployment, eventually, job, json, object, secret, wait};

use super::{helm_hook, hook, started};
use crate::support::{PLUGIN, code_blocks, lab, tracked, with_templates, writes_to};

#[test]
fn the_migration_of_the_manual_holds_back_the_image_until_it_has_passed() {
    let lab = lab();
    let page = include_str!("../../docs/order.md");
    let (_, migration) = code_blocks(page).find(|(language, _)| *language == "yaml").unwrap();
    lab.write("app/migrate.yaml", migration);
    lab.edit("app/migrate.yaml", "spec:\n  template", "spec:\n  backoffLimit: 0\n  template");
    let step = |image| {
        tracked(&lab, "app", [deployment("web").image(image), hook("post", "smoke")]).resource("migrate.yaml")
    };
    lab.node().runs_everything();
    step("one");
    lab.run("-k app").succeeds().prints_in_order(["migrate created", "web created", "smoke created"]);
    assert!(started(&lab, "-k app").is_empty());

    step("two");
    let order = "job.batch/migrate in <ns> (pre)\n  job.batch/smoke in <ns> (post)";
    lab.run("-k app --diff").exits(1).stderr_has(order).stdout_lacks("smoke").wrote_nothing();
    lab.node().mark("migrate", Pod::Failed);
    let failed = lab.run("-k app").fails().stderr_has("the hook Job <ns>/migrate has failed");
    assert_eq!(writes_to(&failed, "jobs deployments"), ["delete jobs/migrate", "create jobs/migrate"]);

    lab.node().mark("migrate", Pod::Succeeded);
    assert_eq!(started(&lab, "-k app"), ["migrate", "smoke"]);
}

#[test]
fn without_an_inventory_the_hooks_run_every_time_and_are_no_difference() {
    let lab = lab();
    lab.node().runs_everything();
    let gone = hook("post", "gone").annotation("argocd.argoproj.io/hook-delete-policy", "HookSucceeded");
    lab.step("app").objects([configmap("a", "1"), hook("pre", "stays"), gone]);
    assert_eq!(started(&lab, "app"), ["stays", "gone"]);

    lab.run("app --diff").succeeds().stderr_has("these hooks would run");
    lab.run("app --status").succeeds();
    assert_eq!(started(&lab, "app"), ["stays", "gone"]);
}

#[test]
fn a_hook_for_after_the_first_install_is_refused_without_an_inventory() {
    let lab = Lab::offline(PLUGIN);
    lab.step("shop").objects([helm_hook("post-install", job("seed"))]);

    lab.run("shop --dry-run=client -n live")
        .fails()
        .stderr_has("job.batch/seed")
        .stderr_has("inventory: live/shop-inventory");
    lab.run("shop --dry-run=client --inventory=list").succeeds();
}

#[test]
fn an_unfinished_run_is_a_difference_and_the_next_one_runs_all_the_hooks() {
    let lab = lab();
    let second =
        hook("post", "second").set("/spec/ttlSecondsAfterFinished", 0).annotation("yconverge/wave", "1");
    tracked(&lab, "app", [configmap("a", "1"), hook("pre", "first"), second]);
    lab.node().runs_everything().mark("second", Pod::Failed);
    lab.run("-k app").fails();
    eventually("the Job has deleted itself", || !lab.has("job/second"));

    lab.run("-k app --status").exits(1).stdout_has("job.batch/second");
    lab.run("-k app --diff").exits(1);
    lab.node().mark("second", Pod::Succeeded);
    assert_eq!(started(&lab, "-k app"), ["first", "second"]);
}

#[test]
fn an_edit_of_a_hook_that_is_gone_and_a_prune_each_run_the_hooks() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |image: &str, names: &str| {
        let gone = hook("post", "gone")
            .image(image)
            .annotation("argocd.argoproj.io/hook-delete-policy", "HookSucceeded");
        let objects = crate::support::configmaps(names).into_iter().chain([hook("pre", "stays"), gone]);
        tracked(&lab, "app", objects).checks([wait("job/gone", "condition=complete")]);
    };
    step("v1", "a old");
    assert_eq!(started(&lab, "-k app"), ["stays", "gone"]);
    assert!(!lab.has("job/gone"));
    lab.run("-k app --diff --prune").succeeds();
    lab.run("-k app --status").succeeds();

    step("v2", "a old");
    lab.run("-k app --diff").exits(1).stdout_has("+  name: gone").stdout_lacks("stays");
    assert_eq!(started(&lab, "-k app --prune --wait"), ["stays", "gone"]);
    step("v2", "a");
    assert!(started(&lab, "-k app").is_empty());
    lab.run("-k app --prune").succeeds().prints_in_order(["stays created", "gone created", "old pruned"]);
    assert!(writes_to(&lab.run("-k app --prune").succeeds(), "jobs configmaps").is_empty());
}

#[test]
fn a_write_that_changes_nothing_starts_no_hook() {
    let lab = lab();
    lab.node().runs_everything();
    // The server rounds the one up and fills in the other, so neither source ever looks applied.
    let odd = object("v1", "LimitRange", "odd")
        .set("/spec/limits", json!([{"type": "Container", "max": {"cpu": "0.0001"}}]));
    let web = deployment("web")
        .replicas(0)
        .mode("serverside")
        .set("/spec/template/spec/containers/0/imagePullPolicy", "");
    tracked(&lab, "app", [odd, web, configmap("always", "1").mode("replace"), hook("pre", "migrate")]);
    assert_eq!(started(&lab, "-k app"), ["migrate"]);

    assert!(started(&lab, "-k app").is_empty());
    lab.run("-k app --diff").succeeds();
    assert_eq!(started(&lab, "-k app --force-apply"), ["migrate"]);
}

#[test]
fn the_value_of_a_hook_secret_is_compared_live_or_assumed_to_have_changed() {
    let lab = lab();
    lab.node().runs_everything();
    let step = |value| {
        tracked(
            &lab,
            "app",
            [secret("login", value).annotation("yconverge/hook", "pre"), hook("post", "use")],
        )
    };
    step("first-value");
    assert_eq!(started(&lab, "app"), ["use"]);
    let record = lab.get("configmap/app-list")["data"]["hooks"].clone();
    assert!(started(&lab, "app").is_empty());

    step("second-value");
    assert_eq!(started(&lab, "app"), ["use"]);
    assert_eq!(lab.get("configmap/app-list")["data"]["hooks"], record);
    lab.kubectl("delete secret login");
    assert_eq!(started(&lab, "app"), ["use"]);
}

#[test]
fn an_install_that_failed_under_another_name_is_still_an_install() {
    let lab = lab();
    lab.node().runs_everything().mark("init-1", Pod::Failed);
    let version = |number: u32| {
        let init = helm_hook("pre-install", job(&format!("init-{number}")));
        with_templates(&lab, [configmap("a", "1"), init, helm_hook("pre-upgrade", job("migrate"))], "");
    };
    version(1);
    lab.run("app").fails();
    lab.create(configmap("a", "theirs"));

    version(2);
    assert_eq!(started(&lab, "app"), ["init-2"]);
    version(3);
    assert!(started(&lab, "app").is_empty());
}

#[test]
fn a_hook_with_a_random_name_runs_only_after_an_edit() {
    let lab = lab();
    lab.node().runs_everything();
    let version = |image| {
        let migrate = helm_hook("pre-install,pre-upgrade", job("migrate-RANDOM"))
            .image(image)
            .unset("/spec/template/metadata");
        with_templates(&lab, [configmap("a", "1"), migrate], "");
        lab.edit("app/charts/shop/templates/all.yaml", "RANDOM", "{{ randAlpha 8 | lower }}");
    };
    version("one");
    assert_eq!(started(&lab, "app").len(), 1);
    assert!(started(&lab, "app --prune").is_empty());
    version("two");
    assert_eq!(started(&lab, "app").len(), 1);
}

#[test]
fn a_hook_that_a_selector_leaves_out_runs_in_the_next_whole_run() {
    let lab = lab();
    lab.node().runs_everything();
    tracked(&lab, "app", [configmap("a", "1").label("part", "one"), helm_hook("post-install", job("seed"))]);

    lab.run("-k app -l part=one").succeeds().stderr_has("-l leaves out the hook job.batch/seed");

    lab.run("-k app --status").exits(1).stdout_has("this hook has yet to run");
    assert_eq!(started(&lab, "-k app"), ["seed"]);
}

#[test]
fn a_hook_that_shares_a_word_with_another_steps_secret_is_not_due_when_that_step_is_skipped() {
    let lab = lab();
    lab.step("db").objects([secret("login", "postgres")]);
    let hook = configmap("hook", "psql -U postgres").annotation("yconverge/hook", "pre");
    tracked(&lab, "app", [configmap("a", "1"), hook]).depends_on(["../db"]);
    lab.run("app").succeeds();
    lab.run("app --skip-deps --status").succeeds();
}

#[test]
fn a_diff_shows_no_hook_whose_manifest_is_as_it_was() {
    let lab = lab();
    let gone = lab::configmap("hook", "1")
        .annotation("helm.sh/hook", "pre-install,pre-upgrade")
        .annotation("helm.sh/hook-delete-policy", "hook-succeeded");
    lab.step("app").objects([lab::configmap("a", "1"), gone.clone()]);
    lab.run("app --diff").exits(1).stdout_has("configmap/hook");
    lab.run("app").succeeds();
    lab.step("app").objects([lab::configmap("a", "2"), gone]);

    lab.run("app --diff")
        .exits(1)
        .stdout_lacks("configmap/hook")
        .stderr_has("these hooks would run")
        .stderr_has("1 difference");
}
