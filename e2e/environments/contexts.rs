//! The right cluster and the right namespace.

use lab::{Value, configmap, exec, json, namespace};

use super::add_context;
use crate::support::{action, configmaps, lab};

#[test]
fn a_context_that_a_base_does_not_allow_is_refused_before_any_action() {
    let lab = lab();
    add_context(&lab, "aws:eu/shop-prod", "<ns>");
    lab.step("first").setting("before", action("touch ran"));
    lab.step("base").objects(configmaps("a")).setting("contexts", json!(["*-prod"]));
    lab.step("app").resource("../base").depends_on(["../first"]);

    for (flag, code) in [("", 1), ("--dry-run=server", 1), ("--delete", 1), ("--status", 2)] {
        let outcome = lab.run(&format!("app {flag}")).exits(code).stderr_has("base/yconverge.yaml");
        assert_eq!(outcome.stderr_has("--context=aws:eu/shop-prod").requests().len(), 0);
    }
    assert!(!lab.path("first/ran").exists());
    lab.run("app --dry-run=client").succeeds();
    lab.run("app --context=aws:eu/shop-prod").succeeds();
}

#[test]
fn a_context_that_an_action_brings_is_checked_too() {
    let lab = lab();
    lab.write("app/made", lab.take_kubeconfig());
    lab.step("app")
        .objects(configmaps("a"))
        .setting("before", action("cp made $KUBECONFIG"))
        .setting("contexts", json!(["prod"]));

    lab.run("app").fails().stderr_has("this run is for lab").wrote_nothing();
}

#[test]
fn a_commands_bare_kubectl_reaches_the_runs_context_and_what_it_adds_is_kept() {
    let lab = lab();
    lab.create(namespace("<ns>-staging"));
    add_context(&lab, "staging", "<ns>-staging");
    let before = lab.read(lab.kubeconfig());

    lab.step("app").setting("before", action("kubectl create configmap made"));
    lab.run("app --context=staging").succeeds();
    assert!(lab.has("configmap/made -n <ns>-staging") && !lab.has("configmap/made"));
    assert_eq!(lab.read(lab.kubeconfig()), before);

    lab.step("app").setting("before", action("kubectl config set-credentials new --token=made-up"));
    lab.run("app --context=staging").succeeds();
    lab.sh("kubectl config get-users; kubectl config current-context").prints(["NAME", "lab", "new", "lab"]);
}

#[test]
fn a_commands_kubeconfig_is_one_file_and_its_changes_go_back_to_the_users_files() {
    let lab = lab();
    let mut config: Value = serde_json::from_str(&lab.take_kubeconfig()).unwrap();
    lab.write("second/token", config["users"][0]["user"]["token"].as_str().unwrap());
    config["users"][0]["user"] = json!({"tokenFile": "token"});
    lab.write("second/config", config.to_string());
    lab.write("dotfiles/first", "apiVersion: v1\nkind: Config\n");
    lab.symlink("first", "dotfiles/first");
    let run = |command: &str| {
        lab.step("app").setting("before", action(command));
        lab.command("app").env("KUBECONFIG", "absent:first:second/config").run()
    };

    run(r#"kubectl --kubeconfig "$KUBECONFIG" create configmap made"#).succeeds();
    assert!(lab.has("configmap/made"));
    assert_eq!(lab.read("second/config"), config.to_string());

    run(
        "kubectl config set-credentials new --token=made-up && kubectl config set-context lab --namespace=other",
).succeeds();
    let (first, second) = (lab.read("dotfiles/first"), lab.read("second/config"));
    assert!(first.contains("\n    token: made-up\n") && !first.contains("lab"), "{first}");
    assert!(second.contains("namespace: other\n") && second.contains("tokenFile: token\n"), "{second}");
    assert!(!lab.path("absent").exists() && !lab.path("first.lock").exists());

    lab.write("first.lock", "");
    run("kubectl config set-credentials newer --token=made-up").succeeds();
    assert!(lab.read("first").contains("name: newer") && lab.path("first.lock").exists());
}

#[test]
fn no_command_but_that_of_an_action_changes_the_kubeconfig() {
    let lab = lab();
    let add = |name: &str| format!("kubectl config set-cluster {name} --server=https://127.0.0.1:1 >&2");
    let action =
        json!({"unless": add("unless") + "; false", "preview": add("preview"), "command": add("command")});
    let step = lab.step("app").objects([configmap("a", "1")]).setting("before", json!([action]));
    step.setting("render", add("render") + "; cat").checks([exec(&add("check"))]);
    let clusters = || lab.sh("kubectl config get-clusters | sort");
    lab.run("app --diff").exits(1);
    clusters().prints(["NAME", "lab"]);
    lab.run("app").succeeds();
    clusters().prints(["NAME", "command", "lab"]);
}

#[test]
fn a_killed_run_leaves_no_copy_of_the_kubeconfig() {
    let lab = lab();
    lab.step("app").checks([exec(
        r#"echo "$KUBECONFIG" > seen; mv seen copy; while test -f "$KUBECONFIG"; do sleep 0.1; done"#,
    )]);
    let run = lab.start("app");
    lab::eventually("the check runs", || lab.path("copy").exists());
    let copy = std::path::PathBuf::from(lab.read("copy").trim());
    assert!(copy.exists() && copy != lab.kubeconfig());
    run.kill();
    lab::eventually("the copy is gone", || !copy.exists());
}
