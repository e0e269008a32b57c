//! The command line: flags, exit codes and missing tools.

use lab::{Lab, closed_port, configmap, exec, json, namespace};

use crate::support::{PLUGIN, lab};

#[test]
fn help_has_examples_and_version_has_the_number() {
    let lab = Lab::offline(PLUGIN);

    lab.run("--help").succeeds().prints_in_order(["--kustomize-dir", "Examples:", "kubectl yconverge -k"]);
    lab.run("--version").succeeds().stdout_has(env!("CARGO_PKG_VERSION"));
}

#[test]
fn bad_usage_exits_with_2_and_starts_nothing() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([configmap("a", "1")]);
    let kubectl = lab.spy("kubectl");

    for args in [
        "",
        "-k ''",
        "-k app --bogus",
        "-k app --dry-run",
        "-k app --dry-run=true",
        "-k app --dry-run=false",
        "-k app --dry-run=Server",
        "-k app --dry-run=",
        "-k app --context=",
        "-k app -n ''",
        "-k app -l 'a in (b'",
        "-k app --timeout=60",
        "-k app --timeout=-1s",
        "-k app --validate=loose",
    ] {
        lab.command(args).run().exits(2).prints_nothing();
    }
    assert_eq!(kubectl.calls(), [""; 0]);
}

#[test]
fn a_missing_tool_comes_with_a_way_to_install_it() {
    let lab = Lab::offline(PLUGIN).without("cue");
    lab.step("in-cue").checks([exec("true")]).in_cue();
    lab.step("in-yaml").objects([configmap("a", "1")]).checks([exec("true")]);

    for flags in ["", "--skip-checks", "--diff"] {
        lab.run(&format!("-k in-cue {flags}"))
            .stderr_has("error: cue is not on PATH")
            .stderr_has("cuelang.org");
    }
    lab.run("-k in-yaml --dry-run=client").succeeds();
    let lab = lab.without("kubectl");
    lab.command("-k in-yaml")
        .run()
        .fails()
        .stderr_has("install")
        .stderr_has("kubernetes.io/docs/tasks/tools");
}

/// Adds the context `dead`, which leads to a closed port.
fn add_dead_context(lab: &Lab) {
    lab.edit_kubeconfig(|config| {
        let cluster = json!({"server": format!("https://127.0.0.1:{}", closed_port())});
        config["clusters"].as_array_mut().unwrap().push(json!({"name": "dead", "cluster": cluster}));
        let context = json!({"name": "dead", "context": {"cluster": "dead", "user": "lab"}});
        config["contexts"].as_array_mut().unwrap().push(context);
    });
}

#[test]
fn the_current_context_is_named_and_holds_for_the_whole_run() {
    let lab = lab();
    add_dead_context(&lab);
    lab.step("db").checks([exec("kubectl config use-context dead")]);
    lab.step("app")
        .objects([configmap("a", "1")])
        .depends_on(["../db"])
        .checks([exec("test $CONTEXT = lab")]);

    lab.run("-k app").succeeds().stderr_has("current context, lab").wrote(["create configmaps/a"]);
    lab.run("-k app --context lab --skip-checks").succeeds().stderr_lacks("context");
    lab.run("-k app --context nowhere").fails().stderr_has("nowhere").prints_nothing();
}

#[test]
fn a_switch_of_context_while_the_proxy_starts_takes_no_request_elsewhere() {
    // After this, the proxy reads a switch that the file itself no longer has.
    let undone = r#"cp "$KUBECONFIG" "$HOME/seen"; touch "$KUBECONFIG"; export KUBECONFIG="$HOME/seen""#;
    for before in [":", undone] {
        let lab = lab();
        add_dead_context(&lab);
        lab.step("app").objects([configmap("a", "1")]);
        let is_first_proxy = r#"echo " $* " | grep -q " proxy " && mkdir "$HOME/once" 2>/dev/null"#;
        let switch = format!(r#"sleep 1; {before}; "$REAL" config use-context dead >/dev/null"#);
        lab.shim("kubectl", &format!(r#"if {is_first_proxy}; then {switch}; fi; exec "$REAL" "$@""#));

        lab.run("app").succeeds().stderr_has("current context, lab").wrote(["create configmaps/a"]);
    }
}

#[test]
fn the_kubeconfig_flag_reaches_every_call_and_the_checks() {
    let lab = lab();
    lab.create(configmap("anew", "1"));
    lab.write("my configs/lab", lab.take_kubeconfig());
    lab.step("app")
        .objects([configmap("anew", "2").mode("replace")])
        .checks([exec("cd app && kubectl get configmap anew")]);

    lab.run("-k app --kubeconfig 'my configs/lab'").succeeds().stdout_has("configmap/anew created");
    lab.run("-k app").fails().stderr_has("kubeconfig").prints_nothing();
}

#[test]
fn a_kubeconfig_that_does_not_exist_is_named() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([configmap("a", "1")]);

    lab.run("-k app --kubeconfig absent.yaml").fails().stderr_has("absent.yaml");
}

#[test]
fn the_namespace_flag_is_only_for_objects_that_have_none() {
    let lab = lab();
    lab.step("app").objects([
        namespace("<ns>-flag"),
        configmap("free", "1"),
        configmap("bound", "1").namespace("<ns>"),
        configmap("free-anew", "1").mode("replace"),
        configmap("bound-anew", "1").namespace("<ns>").mode("replace"),
    ]);

    lab.run("-k app -n <ns>-flag").succeeds();
    lab.run("-k app -n <ns>-flag")
        .succeeds()
        .stdout_has("\"bound-anew\" deleted from <ns> namespace")
        .stdout_has("\"free-anew\" deleted from <ns>-flag namespace");

    assert!(
        lab.has("configmap/free -n <ns>-flag") && lab.has("configmap/bound") && !lab.has("configmap/free")
    );
}

#[test]
fn the_as_flag_holds_for_the_delete_too() {
    let lab = lab();
    lab.create(configmap("a", "1"));
    lab.allow("get create", "configmaps");
    lab.step("app").objects([configmap("a", "2").mode("replace")]);

    lab.run(&format!("-k app --as {}", lab.confined_user()))
        .fails()
        .stderr_has("cannot delete")
        .stderr_lacks("retrying");

    assert_eq!(lab.value("a"), "1");
}

#[test]
fn the_selector_takes_all_of_kubectls_syntax() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([
        configmap("a", "1").label("tier", "web").label("example.test/rank", "1"),
        configmap("b", "1").label("tier", "db").label("example.test/rank", "10"),
        configmap("c", "1"),
    ]);

    for (selector, names) in [
        ("tier==web", "a"),
        ("tier!=web", "b c"),
        ("tier in (web, db), example.test/rank>2", "b"),
        ("tier notin (db),tier", "a"),
        ("!tier", "c"),
    ] {
        let lines = names.split(' ').map(|name| format!("configmap/{name} (dry run)"));
        lab.command("-k app --dry-run=client -l").arg(selector).run().succeeds().prints(lines);
    }
}

#[test]
fn the_selector_filters_every_step_and_must_match_somewhere() {
    let lab = lab();
    lab.step("db")
        .objects([configmap("db", "1").label("tier", "db"), configmap("other", "1").mode("create")]);
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);

    lab.run("-k app -l tier=none").fails().stderr_has("tier=none").prints_nothing().wrote_nothing();
    lab.run("-k app -l tier=db").succeeds().wrote(["create configmaps/db"]);
}

#[test]
fn a_server_dry_run_reaches_the_delete_and_runs_no_checks() {
    let lab = lab();
    lab.create(configmap("anew", "1"));
    lab.step("app")
        .objects([
            configmap("anew", "2").mode("replace"),
            configmap("once", "1").mode("create"),
            configmap("a", "1"),
        ])
        .checks([exec("touch checked")]);

    lab.run("-k app --dry-run=server").succeeds().wrote_nothing().prints([
        "yconverge converge-mode=create",
        "configmap/once created (server dry run)",
        "yconverge converge-mode=replace",
        "configmap \"anew\" deleted from <ns> namespace (server dry run)",
        "configmap/anew created (server dry run)",
        "configmap/a created (server dry run)",
    ]);
    assert!(!lab.path("checked").exists());
}

#[test]
fn checks_run_alone_or_not_at_all() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([exec("true")]);

    lab.run("-k app --checks-only").succeeds().prints(["yconverge check 1/1 exec"]).wrote_nothing();
    lab.run("-k app --skip-checks --dry-run=none").succeeds().prints(["configmap/a created"]);
}

#[test]
fn verbose_shows_every_command_on_stderr() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1")]).checks([exec("echo from-the-check >/dev/null")]).in_cue();
    let kubectl = lab.spy("kubectl");

    let mut outcome =
        lab.run("-k app -v").succeeds().prints(["configmap/a created", "yconverge check 1/1 exec"]);

    for call in kubectl.calls() {
        outcome = outcome.stderr_has(&call);
    }
    outcome.stderr_has("cue export").stderr_has("echo from-the-check");
}
