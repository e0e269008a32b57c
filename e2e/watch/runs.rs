//! `--watch`: which steps run, what is printed, and how it goes on after trouble.

use lab::{Lab, Running, configmap, eventually, exec, is_alive};

use crate::support::{
    PLUGIN, action, configmaps, held_by_them, lab, made_from_env, resave, results, save, tracked, watching,
};

#[track_caller]
fn await_result(watch: &mut Running, number: usize) -> String {
    watch.wait_until(&format!("run {number} has ended"), |watch| results(watch).len() >= number);
    results(watch).remove(number - 1)
}

#[test]
fn each_save_prints_what_changed_and_one_result_line() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "first"), configmap("b", "same")]).checks([exec("echo noise")]);
    let mut watch = watching(&lab, "-k app");

    for (number, old, new) in [(2, "first", "second"), (3, "second", "third")] {
        resave(&lab, "app/objects.yaml", old, new);
        assert_eq!(await_result(&mut watch, number), "1 step: 1 configured, 1 unchanged, 1 check passed");
    }

    assert_eq!(lab.value("a"), "third");
    watch.ctrl_c().exits(130).prints([
        "configmap/a created",
        "configmap/b created",
        "configmap/a configured",
        "configmap/a configured",
    ]);
}

#[test]
fn only_the_changed_steps_and_their_dependants_run() {
    let lab = lab();
    let step = |name| {
        lab.step(name).objects([configmap(name, "first")]).checks([exec(&format!("echo {name} >> log"))])
    };
    step("db");
    step("cache");
    step("api").depends_on(["../db"]);
    step("app").depends_on(["../api", "../cache"]);
    let mut watch = watching(&lab, "-k app");
    lab.write("log", "");

    resave(&lab, "api/objects.yaml", "first", "second");

    assert_eq!(await_result(&mut watch, 2), "2 steps: 1 configured, 1 unchanged, 2 checks passed");
    assert_eq!(lab.read("log"), "api\napp\n");
}

#[test]
fn a_burst_of_saves_is_one_run_and_a_file_that_is_no_input_starts_none() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "draft-0")]);
    let mut watch = watching(&lab, "-k app");
    let text = lab.read("app/objects.yaml");

    lab.write("app/notes.txt", "no input");
    for n in 1..=20 {
        save(&lab, "app/objects.yaml", text.replace("draft-0", &format!("draft-{n}")));
    }

    watch.wait_until("the last save is in the cluster", |_| lab.value("a") == "draft-20");
    await_result(&mut watch, 2);
    // A busy machine may pause the burst once.
    assert!(results(&watch).len() <= 3, "{}", watch.stderr());
    assert!(!watch.stderr().contains("unchanged"), "{}", watch.stderr());
}

#[test]
fn a_broken_file_or_a_failed_check_is_shown_and_the_watch_goes_on() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "first")]).checks([exec("true")]);
    let settings = lab.read("app/yconverge.yaml");
    lab.write("app/yconverge.yaml", "checks: [");
    let mut watch = watching(&lab, "-k app");
    watch.wait_for("app/yconverge.yaml");

    save(&lab, "app/yconverge.yaml", "checks: [{kind: exec, command: echo not yet; false, timeout: 1s}]");
    watch.wait_for("not yet").wait_for("1 check failed");
    save(&lab, "app/yconverge.yaml", settings);
    watch.wait_for("1 check passed");
    for (path, number) in [("app/objects.yaml", 4), ("app/kustomization.yaml", 6)] {
        let good = lab.read(path);
        save(&lab, path, "a: [");
        assert!(await_result(watch.wait_for(path), number).ends_with("1 error"));
        save(&lab, path, good);
        assert!(!await_result(&mut watch, number + 1).contains("error"));
    }
}

#[test]
fn a_save_cancels_a_long_check_and_ctrl_c_leaves_nothing_behind() {
    let lab = lab();
    tracked(&lab, "app", [configmap("a", "first")])
        .checks([exec("sleep 600 & echo $! >> pids; wait").timeout("10m")]);
    lab.write("pids", "");
    let pids = || lab.read("pids").lines().map(|pid| pid.parse().unwrap()).collect::<Vec<u32>>();
    let mut watch = lab.start("-k app --watch");
    watch.wait_until("the check runs", |_| pids().len() == 1);

    resave(&lab, "app/objects.yaml", "first", "second");

    watch.wait_until("the check runs again", |_| pids().len() == 2);
    assert_eq!(lab.value("a"), "second");
    assert!(!is_alive(pids()[0]));
    watch.ctrl_c().exits(130).stderr_lacks("error").stderr_has("\n\nsaved app/");
    eventually("the check has ended", || !is_alive(pids()[1]));
    assert_eq!(lab.kubectl("get leases --output=name"), "");
    lab.sh("ls -A $TMPDIR").succeeds().prints_nothing();
}

#[test]
fn a_save_cancels_a_wait_for_a_lease() {
    let lab = lab();
    lab.create(held_by_them());
    tracked(&lab, "app", configmaps("a"));
    let mut watch = lab.start("-k app --watch --timeout=10m");
    watch.wait_for("held by them");

    resave(&lab, "app/yconverge.yaml", "app-list", "my-list");

    assert_eq!(await_result(&mut watch, 1), "1 step: 1 created");
}

#[test]
fn the_output_of_an_action_starts_no_run() {
    let lab = lab();
    lab.step("app")
        .objects([configmap("a", "first")])
        .kustomize("configMapGenerator", made_from_env())
        .setting("before", action("echo >> runs; echo key=$$ > made.env"));
    lab.step("top").objects([configmap("top", "first")]).depends_on(["../app"]);
    let mut watch = watching(&lab, "-k top");

    // Had the action's output counted as a change, the next run would take in its step.
    resave(&lab, "top/objects.yaml", "first", "second");
    assert_eq!(await_result(&mut watch, 2), "1 step: 1 configured");
    assert_eq!(lab.read("app/runs").len(), 1);

    resave(&lab, "app/objects.yaml", "first", "second");
    assert_eq!(await_result(&mut watch, 3), "2 steps: 2 configured, 1 unchanged, 1 action run");
    assert_eq!(lab.read("app/runs").len(), 2);
}

#[test]
fn a_save_to_an_earlier_step_during_an_action_is_not_lost() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "first")]);
    lab.step("app").depends_on(["../db"]).setting("before", action("until test -f go; do sleep 0.1; done"));
    let mut watch = lab.start("-k app --watch");
    watch.wait_for("before 1/1");

    resave(&lab, "db/objects.yaml", "first", "second");
    lab.write("app/go", "");

    watch.wait_for("configmap/db configured");
}

#[test]
fn a_second_save_during_the_action_of_the_run_that_follows_is_not_lost_either() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "first")]);
    let gate = "echo waiting; until rm go 2>/dev/null; do sleep 0.1; done";
    lab.step("app").depends_on(["../db"]).setting("before", action(gate));
    let mut watch = lab.start("-k app --watch");

    for (run, old, new) in [(1, "first", "second"), (2, "second", "third")] {
        watch.wait_until("the action runs", |watch| watch.stdout().matches("waiting").count() == run);
        resave(&lab, "db/objects.yaml", old, new);
        lab.write("app/go", "");
    }

    watch.wait_until("db is changed twice", |watch| watch.stdout().matches("db configured").count() == 2);
}

#[test]
fn a_watch_prunes_what_a_save_removes_but_not_what_a_resting_step_holds() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db both"));
    tracked(&lab, "app", configmaps("a both old")).depends_on(["../db"]);
    lab.step("edited").objects(configmaps("a"));
    let mut watch = watching(&lab, "-k app --prune");

    save(&lab, "app/objects.yaml", lab.read("edited/objects.yaml"));

    assert_eq!(await_result(&mut watch, 2), "1 step: 1 unchanged, 1 pruned");
    assert!(lab.has("configmap/both") && !lab.has("configmap/old"));
    assert_eq!(lab.kubectl("get leases --output=name"), "");
}

#[test]
fn a_prune_that_a_failed_check_held_back_follows_once_the_check_passes() {
    let lab = lab();
    tracked(&lab, "db", configmaps("db old"));
    lab.run("-k db").succeeds();
    tracked(&lab, "db", configmaps("db"));
    lab.step("app").depends_on(["../db"]).checks([exec("false").timeout("1s")]);
    let mut watch = watching(&lab, "-k app --prune");

    resave(&lab, "app/yconverge.yaml", "false", "true");

    let result = await_result(&mut watch, 2);
    assert!(result.contains("1 pruned"), "{result}");
}

#[test]
fn a_watch_stays_with_its_context_when_the_current_one_changes() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "first")]);
    let mut watch = watching(&lab, "-k app");

    lab.edit_kubeconfig(|config| config["current-context"] = "production".into());
    resave(&lab, "app/objects.yaml", "first", "second");

    assert_eq!(await_result(&mut watch, 2), "1 step: 1 configured");
}

#[test]
fn a_watch_that_cannot_work_is_a_usage_error() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects(configmaps("a"));

    lab.run("-k app --watch -o json").exits(2);
    lab.run("-k app --watch --prune").exits(2).stderr_has("inventory");
}
