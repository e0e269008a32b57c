//! `before` actions.

use lab::{Lab, configmap, eventually, exec, is_alive, json};

use crate::support::{PLUGIN, action, configmaps, held_by_them, lab, made_from_env, tracked};

#[test]
fn actions_run_in_order_after_the_dependencies_and_write_the_inputs_of_the_render() {
    let lab = lab();
    lab.step("db").objects([configmap("db", "from-db")]);
    lab.step("app").depends_on(["../db"]).kustomize("configMapGenerator", made_from_env());
    lab.write(
        "app/yconverge.yaml",
        "dependsOn: [../db]
before:
- description: ask db
  command: kubectl get configmap/db --output=jsonpath={.data.key} > answer
- description: write the input
  command: echo key=$(cat answer) | tee made.env
",
    );

    lab.run("-k app").succeeds().prints([
        "yconverge dependency db",
        "configmap/db created",
        "yconverge target app",
        "yconverge before 1/2 ask db",
        "yconverge before 2/2 write the input",
        "key=from-db",
        "configmap/made created",
    ]);

    assert_eq!(lab.value("made"), "from-db");
}

#[test]
fn actions_in_cue_are_a_field_beside_step() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").setting("before", action("pwd")).checks([exec("true")]).in_cue();

    lab.run("-k app").succeeds().prints([
        "yconverge before 1/1 work",
        "<root>/app",
        "yconverge check 1/1 exec",
    ]);
}

#[test]
fn the_action_of_a_base_runs_once_and_in_the_directory_of_the_base() {
    let lab = lab();
    lab.step("base")
        .kustomize("configMapGenerator", made_from_env())
        .setting("before", action("echo key=1 > made.env; pwd"));
    lab.step("prod").resource("../base").kustomize("namePrefix", "prod-");

    lab.run("-k prod").succeeds().prints([
        "yconverge before 1/1 work",
        "<root>/base",
        "configmap/prod-made created",
    ]);
}

#[test]
fn an_action_gets_the_environment_of_an_exec_check_and_a_kubeconfig_that_works_in_its_directory() {
    let lab = lab();
    lab.write("config", lab.take_kubeconfig());
    let record = |file| format!("kubectl get --raw /livez && echo $CONTEXT $NAMESPACE $KUBECONFIG > {file}");
    lab.step("app").setting("before", action(&record("../action"))).checks([exec(&record("check"))]);

    lab.run("-k app --kubeconfig config -n other").succeeds();

    assert_eq!(lab.read("action"), format!("lab other {}\n", lab.path("config").display()));
    assert!(lab.read("check").starts_with("lab other /"));
}

#[test]
fn output_is_shown_as_it_comes_and_ctrl_c_ends_all_that_the_action_started() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").setting("before", action("sleep 600 & echo $! > pid; echo out; echo err >&2; wait"));

    let mut run = lab.start("-k app");
    run.wait_for("out\n").wait_for("err\n");

    run.interrupt().exits(130);
    eventually("the child has ended", || !is_alive(lab.read("app/pid").trim().parse().unwrap()));
}

#[test]
fn a_daemon_that_an_action_starts_neither_holds_up_the_run_nor_ends_with_it() {
    let lab = Lab::offline(PLUGIN);
    let daemon = "(until test -f go || ! test -d <root>; do sleep 0.1; done; touch survived) &";
    lab.step("app").setting("before", action(daemon));

    lab.run("-k app").succeeds();

    lab.write("app/go", "");
    eventually("the daemon answers", || lab.path("app/survived").exists());
}

#[test]
fn unless_skips_the_action_when_it_exits_with_zero_and_the_report_tells_which_ran() {
    let lab = Lab::offline(PLUGIN);
    let once = json!([{"description": "once", "unless": "test -f log", "command": "echo ran | tee -a log"}]);
    lab.step("app").setting("before", once);

    let reports = [(); 2].map(|()| lab.run("-k app -o json").succeeds().json());

    let [first, second] = reports.each_ref().map(|report| &report["steps"][0]["actions"][0]);
    assert_eq!(json!([first["description"], first["ran"], first["ok"]]), json!(["once", "command", true]));
    assert_eq!(json!([second["ran"], second["ok"]]), json!([null, true]));
    assert_eq!(lab.read("app/log"), "ran\n");
}

#[test]
fn a_failed_action_is_not_retried_and_stops_its_step_and_the_dependants() {
    let lab = lab();
    let before = json!([{"command": "echo ran >> log; exit 3"}, {"command": "echo second >> log"}]);
    lab.step("db").objects(configmaps("db")).setting("before", before);
    lab.step("app").objects(configmaps("a")).depends_on(["../db"]);

    let outcome = lab.run("-k app -o json").fails().stderr_has("db/yconverge.yaml").wrote_nothing();

    let failed = &outcome.json()["steps"][0]["actions"][0];
    assert!(failed["ok"] == false && failed["error"].as_str().unwrap().contains('3'), "{outcome}");
    assert_eq!(lab.read("db/log"), "ran\n");
}

#[test]
fn an_action_is_ended_at_its_timeout_and_an_unless_that_times_out_runs_nothing() {
    let lab = Lab::offline(PLUGIN);
    lab.step("slow").setting("before", json!([{"command": "sleep 600", "timeout": "1s"}]));
    lab.step("unsure")
        .setting("before", json!([{"unless": "sleep 600", "command": "touch ran", "timeout": "1s"}]));

    lab.run("-k slow").fails().stderr_has("timed out");
    lab.run("-k unsure").fails().stderr_has("unless");

    assert!(!lab.path("unsure/ran").exists());
}

#[test]
fn no_preview_runs_the_command_and_three_flags_run_nothing_of_an_action() {
    let lab = lab();
    let note = |word| format!("echo {word} >> log");
    let before = json!([
        {"unless": note("unless") + "; false", "preview": note("preview"), "command": note("command")},
        {"command": note("bare")},
    ]);
    lab.step("app").objects(configmaps("a")).setting("before", before).checks([exec("true")]);

    for (flag, code, ran) in [
        ("--dry-run=client", 0, ""),
        ("--checks-only", 0, ""),
        ("--print-deps", 0, ""),
        ("--dry-run=server", 0, "unless\npreview\n"),
        ("--diff", 1, "unless\npreview\n"),
    ] {
        lab.write("app/log", "");
        lab.run(&format!("-k app {flag}")).exits(code).wrote_nothing();
        assert_eq!(lab.read("app/log"), ran, "{flag}");
    }
}

#[test]
fn a_preview_says_when_an_input_awaits_an_action() {
    let lab = lab();
    lab.step("app")
        .kustomize("configMapGenerator", made_from_env())
        .setting("before", action("touch made.env"));

    lab.run("-k app --dry-run=client").succeeds().stderr_has("made.env");
    lab.run("-k app --dry-run=server").fails().stderr_has("made.env").stderr_has("action");
}

#[test]
fn a_dependant_renders_what_the_action_has_rewritten() {
    let lab = lab();
    lab.step("cloud").setting("before", action("echo key=new > ../app/made.env"));
    lab.step("app").kustomize("configMapGenerator", made_from_env()).depends_on(["../cloud"]);
    lab.write("app/made.env", "key=stale\n");

    lab.run("-k app").succeeds();

    assert_eq!(lab.value("made"), "new");
}

#[test]
fn a_step_may_bring_the_cluster_and_write_the_kubeconfig() {
    let lab = lab();
    lab.write("cluster/config", lab.take_kubeconfig());
    lab.step("cluster")
        .setting("before", action("cp config $KUBECONFIG"))
        .checks([exec("test $CONTEXT = lab && kubectl get --raw /livez")]);
    tracked(&lab, "app", configmaps("a")).depends_on(["../cluster"]);

    for flags in ["", "--context lab"] {
        lab.run(&format!("-k app {flags}")).succeeds().stdout_has("configmap/a ");
        lab.take_kubeconfig();
    }

    assert!(lab.has("configmap/a"));
}

#[test]
fn an_action_that_switches_the_context_decides_where_the_later_steps_go() {
    let lab = lab();
    lab.write("cluster/config", lab.read(lab.kubeconfig()));
    lab.use_port(lab::closed_port());
    lab.step("tools").checks([exec("true")]);
    lab.step("cluster").depends_on(["../tools"]).setting("before", action("cp config $KUBECONFIG"));
    lab.step("app").objects(configmaps("a")).depends_on(["../cluster"]);

    lab.run("-k app").succeeds().stdout_has("configmap/a created");
}

#[test]
fn the_actions_of_a_step_wait_for_the_lease_of_its_inventory_where_the_cluster_is_already_there() {
    let lab = lab();
    lab.create(held_by_them());
    lab.step("db").objects(configmaps("db"));
    tracked(&lab, "app", configmaps("a")).depends_on(["../db"]).setting("before", action("touch ran"));

    lab.run("-k app --timeout=1s").fails().stderr_has("held by them");

    assert!(!lab.path("app/ran").exists());
}

#[test]
fn no_later_step_starts_before_the_actions_of_an_earlier_one_end() {
    let lab = lab();
    lab.step("a").setting("before", action("test -f ../go && kubectl create configmap first"));
    lab.step("b").objects(configmaps("second"));
    lab.step("all").depends_on(["../a", "../b"]);
    // A step that had started beside the action would run to its end.
    lab.run("-k all").fails().wrote_nothing();
    lab.write("go", "");

    let writes = lab.run("-k all").succeeds().writes();

    assert_eq!(writes, ["create configmaps/first", "create configmaps/second"]);
}

#[test]
fn a_mistake_in_an_action_is_named_before_any_action_runs() {
    let lab = Lab::offline(PLUGIN);
    for (bad, word) in [
        (json!({"description": "no command"}), "command"),
        (json!({"command": "true", "unles": "true"}), "unles"),
        (json!({"command": "true", "timeout": "soon"}), "soon"),
    ] {
        lab.step("app").setting("before", json!([{"command": "touch ran"}, bad]));

        lab.run("-k app").fails().stderr_has("app/yconverge.yaml").stderr_has(word);
    }
    assert!(!lab.path("app/ran").exists());
}
