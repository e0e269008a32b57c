//! Mistakes are found before the first write, and the error says where they are.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use lab::{Lab, Value, configmap, deployment, exec, json, namespace, object, service};

use crate::support::{PLUGIN, lab};

/// A lab whose target `app` comes after a step with nothing wrong.
fn after_a_good_step() -> Lab {
    let lab = lab();
    lab.step("db").objects([configmap("db", "1")]);
    lab.step("app").objects([configmap("app", "1")]).resource("../base").depends_on(["../db"]);
    lab.step("base").objects([configmap("base", "1")]);
    lab
}

#[test]
fn an_unknown_mode_lists_the_valid_ones() {
    let lab = after_a_good_step();
    lab.step("base").objects([configmap("a", "1").mode("server-side"), configmap("b", "1").mode("")]);

    lab.run("-k app")
        .fails()
        .wrote_nothing()
        .stderr_has("base/objects.yaml: ConfigMap a")
        .stderr_has("base/objects.yaml: ConfigMap b")
        .stderr_has("create, replace, serverside-force");
}

#[test]
fn a_mistake_in_yaml_settings_has_its_file_and_line() {
    let lab = after_a_good_step();

    for (text, line, word) in [
        ("checks:\n- kind: exec\n  command: 'true'\n  timeout: 5 minutes\n", 4, "5 minutes"),
        ("checks:\n- kind: exec\n  command: 'true'\n  timeout: 30\n", 4, "30"),
        ("checks:\n- {kind: exec, command: 'true'}\n- kind: http\n", 3, "http"),
        ("checks:\n- kind: exec\n  command: 'true'\n  timout: 5s\n", 4, "timout"),
        ("checks:\n- kind: rollout\n  resource: deployment/a\n  for: delete\n", 4, "for"),
        ("checks:\n- kind: wait\n  resource: job/a\n", 2, "for"),
        ("# first\ndepends_on: [../db]\n", 2, "depends_on"),
        ("dependsOn:\n- ../db\n- ../absent\n", 3, "absent"),
        ("dependsOn:\n- ../cue.mod\n", 2, "kustomization"),
        ("checks:\n\t- kind: exec\n", 2, "character"),
    ] {
        lab.write("base/yconverge.yaml", text);
        lab.run("-k app")
            .fails()
            .wrote_nothing()
            .stderr_has(&format!("base/yconverge.yaml:{line}:"))
            .stderr_has(word);
    }
}

#[test]
fn a_value_of_the_wrong_type_has_its_field_and_line() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/yconverge.yaml", "checks: []\ndependsOn: ../db\n");

    lab.run("-k app --print-deps").fails().stderr_has("app/yconverge.yaml:2:").stderr_has("dependsOn");
}

#[test]
fn a_mistake_in_cue_settings_has_its_file() {
    let lab = after_a_good_step();

    for (text, said) in [
        ("steps: checks: []", "`step`"),
        ("step: check: []", "step.check"),
        ("step: checks: [absent]", "yconverge.cue:2"),
        ("step: checks: [{kind: \"exec\", command: string}]", "incomplete"),
        ("step: checks: [{\nkind: \"exec\"\ncommand: \"true\"\ntimeout: \"soon\"\n}]", "yconverge.cue:5"),
        ("import \"example.test/lab/absent\"\nstep: absent.step", "absent"),
    ] {
        lab.write("base/yconverge.cue", format!("package base\n{text}\n"));
        lab.run("-k app").fails().wrote_nothing().stderr_has("base/yconverge.cue").stderr_has(said);
    }
}

#[test]
fn both_settings_files_in_one_directory_are_an_error() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").in_cue();
    lab.step("app").checks([]);

    lab.run("-k app --print-deps").fails().stderr_has("app has both yconverge.yaml and yconverge.cue");
}

#[test]
fn a_missing_file_or_directory_is_named() {
    let lab = after_a_good_step();

    lab.run("-k absent").fails().stderr_has("absent");
    lab.run("-k app/objects.yaml").fails().stderr_has("app/objects.yaml is not a directory");
    for text in ["resources: [absent.yaml]", "components: [../absent]", "patches: [{path: absent.yaml}]"] {
        lab.write("base/kustomization.yaml", text);
        lab.run("-k app").fails().wrote_nothing().stderr_has("base/kustomization.yaml").stderr_has("absent");
    }
}

#[test]
fn a_manifest_that_cannot_work_is_named() {
    let lab = after_a_good_step();

    for (text, said) in [
        ("apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: migrate-}\n", "converge-mode: replace"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n data: {}\n", "base/objects.yaml:5"),
        ("apiVersion: v1\nmetadata: {name: a}\n", "kind"),
        ("kind: ConfigMap\nmetadata: {name: a}\n", "apiVersion"),
    ] {
        lab.write("base/objects.yaml", text);
        lab.run("-k app --timeout=1s")
            .fails()
            .wrote_nothing()
            .stderr_has("base/objects.yaml")
            .stderr_has(said);
    }
}

#[test]
fn a_remote_resource_is_fetched_only_after_the_dependencies() {
    let lab = lab();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, served) = (format!("http://{}/a.yaml", server.local_addr().unwrap()), lab.path("served"));
    std::thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        let body = Value::from(configmap("remote", &served.exists().to_string()));
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}").unwrap();
    });
    lab.step("server").objects([configmap("server", "1")]).checks([exec("touch served")]);
    lab.step("app").resource(&url).depends_on(["../server"]);

    lab.run("-k app").succeeds();

    assert_eq!(lab.value("remote"), "true");
}

#[test]
fn a_step_that_changes_two_objects_is_refused_whole() {
    let lab = lab();
    lab.step("app").objects([configmap("anew", "1").mode("replace"), service("web")]);
    lab.kubectl("apply -k app");
    lab.step("app").objects([
        namespace("<ns>-new"),
        configmap("new", "1").mode("create"),
        configmap("anew", "2").mode("replace"),
        service("web").set("/spec/ports/0/port", 70_000),
    ]);

    lab.run("-k app").fails().stderr_has("Service <ns>/web").wrote(["create namespaces/<ns>-new"]);
}

#[test]
fn each_refused_object_is_named_with_its_own_file_and_stops_what_depends_on_it() {
    let lab = lab();
    lab.step("base").objects([configmap("typo", "1").label("bad key", "1")]);
    lab.step("db")
        .resource("../base")
        .objects([configmap("good", "1"), service("web").set("/spec/ports/0/port", 70_000)])
        .kustomize("namePrefix", "x-")
        .kustomize(
            "configMapGenerator",
            json!([{"name": "Made", "options": {"disableNameSuffixHash": true}}]),
        );
    lab.step("app").objects([configmap("app", "1")]).depends_on(["../db"]);

    lab.run("-k app")
        .fails()
        .stderr_has("base/objects.yaml: ConfigMap <ns>/x-typo")
        .stderr_has("db/objects.yaml: Service <ns>/x-web")
        .stderr_has("db/kustomization.yaml: ConfigMap <ns>/x-Made")
        .never_says("STDIN")
        .stderr_lacks("retrying")
        .prints(["yconverge dependency db", "configmap/x-good created"]);
}

#[test]
fn the_file_is_named_behind_a_symlinked_base() {
    let lab = Lab::offline(PLUGIN);
    lab.step("team/common").objects([configmap("a", "1").mode("typo")]);
    lab.step("team/base").resource("../common");
    lab.symlink("app/base", "../team/base");
    lab.step("app").resource("base");

    lab.run("-k app --dry-run=client").fails().stderr_has("team/common/objects.yaml: ConfigMap a");
}

#[test]
fn validate_refuses_mentions_or_ignores_an_unknown_field() {
    let lab = lab();
    let with_typo = |name| [configmap(name, "1").set("/bogus", 1)];

    lab.step("app").objects(with_typo("a"));
    lab.run("-k app").fails().stderr_has("unknown field \"bogus\"");
    lab.run("-k app --validate=warn").succeeds().stderr_has("unknown field \"bogus\"");
    lab.step("app").objects(with_typo("b"));
    lab.run("-k app --validate=ignore").succeeds().never_says("bogus").prints(["configmap/b created"]);
}

#[test]
fn a_server_warning_reaches_stderr_or_fails_the_step_before_it_writes() {
    let lab = lab();
    lab.kubectl("label namespace <ns> pod-security.kubernetes.io/warn=restricted");
    lab.step("app").objects([configmap("a", "1").mode("create"), deployment("web").replicas(0)]);

    lab.run("-k app --warnings-as-errors").fails().stderr_has("would violate PodSecurity").wrote_nothing();
    lab.run("-k app").succeeds().stderr_has("would violate PodSecurity").stdout_lacks("PodSecurity");
}

#[test]
fn a_warning_in_a_namespace_that_the_step_creates_comes_before_the_other_writes() {
    let lab = lab();
    lab.step("app").objects([
        namespace("<ns>-new").label("pod-security.kubernetes.io/warn", "restricted"),
        deployment("web").replicas(0).namespace("<ns>-new"),
    ]);

    lab.run("-k app --warnings-as-errors").fails().stderr_has("would violate PodSecurity");

    assert!(!lab.has("deployment/web -n <ns>-new"));
}

#[test]
fn a_misspelt_built_in_kind_fails_before_its_step_writes() {
    let lab = lab();
    lab.step("app").objects([configmap("a", "1"), object("apps/v1", "Deploymnet", "web")]);

    lab.run("-k app")
        .fails()
        .stderr_has("app/objects.yaml: Deploymnet")
        .stderr_lacks("retrying")
        .wrote_nothing();
}

#[test]
fn a_setting_at_the_top_level_of_a_cue_file_is_refused_with_its_spelling() {
    let lab = Lab::offline(PLUGIN);
    for (field, value) in [("inventory", r#""list""#), ("before", r#"[{command: "true"}]"#)] {
        lab.write("app/yconverge.cue", format!("step: checks: []\n{field}: {value}\n"));
        lab.run("app --dry-run=client").fails().stderr_has(&format!("write `yconverge: {field}: "));
    }
}

#[test]
fn an_object_with_the_name_of_its_inventory_fails_the_lint() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").objects([configmap("web", "1")]).setting("inventory", "shop/web");

    lab.run("app --dry-run=client").fails().stderr_has("an inventory of the plan has the same name");
    lab.run("app --dry-run=client -n other").succeeds();
}

#[test]
fn a_kind_that_nothing_in_the_plan_could_bring_is_refused_before_any_write() {
    let lab = crate::support::lab();
    lab.step("app").objects([configmap("a", "1"), lab::thing("<ns>.example.test", "t")]);

    lab.run("app").fails().stderr_has("no matches for kind").stderr_lacks("retrying").wrote_nothing();
}

#[test]
fn a_delete_hook_cannot_write_over_an_inventory() {
    let lab = lab();
    lab.step("app").setting("inventory", "<ns>/books").objects([lab::configmap("a", "1")]);
    lab.run("app").succeeds();
    lab.step("app").objects([
        lab::configmap("a", "1"),
        lab::configmap("books", "1").annotation("helm.sh/hook", "pre-delete"),
    ]);

    lab.run("app --delete").fails().stderr_has("an inventory of the plan has the same name");

    assert!(lab.has("configmap/a") && lab.get("configmap/books")["data"]["key"].is_null());
}
