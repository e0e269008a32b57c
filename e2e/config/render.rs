//! `render` commands, and `--image`.

use lab::{Lab, MODE_LABEL, Value, configmap, deployment, job, json, object, secret};

use crate::support::{PLUGIN, lab, results, save, watching};

#[test]
fn commands_filter_the_objects_base_first_and_previews_see_the_result() {
    let lab = lab();
    lab.step("base").objects([configmap("a", "ONE")]).setting("render", "sed s/ONE/TWO/");
    lab.step("app").resource("../base").setting("render", "touch ran; sed s/TWO/$CONTEXT/");

    lab.run("-k app --dry-run=client").succeeds().stderr_has("--dry-run=client runs no command");
    assert!(!lab.path("app/ran").exists());
    lab.run("-k app --diff").exits(1).stdout_has("key: lab");
    lab.run("-k app").succeeds();
    assert_eq!(lab.value("a"), "lab");
}

#[test]
fn a_command_that_fails_writes_nothing_and_shows_no_secret() {
    let lab = lab();
    lab.write("app/plain", Value::from(secret("s", "made-up-value")).to_string());
    lab.write("app/yconverge.yaml", "render: cat plain; cat plain >&2; echo no key >&2; exit 3");

    lab.run("-k app")
        .fails()
        .stderr_has("app/yconverge.yaml")
        .stderr_has("no key")
        .never_says("made-up")
        .wrote_nothing();
}

#[test]
fn a_manifest_reaches_its_command_as_written_and_a_watch_follows_the_inputs() {
    let lab = lab();
    lab.write("app/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {key: @VALUE@}\n");
    lab.write("app/src/deep/value", "one");
    lab.write("app/yconverge.cue", r#"yconverge: {manifests: ["*.yaml"], inputs: ["src/**"], render: "sed s/@VALUE@/$(cat src/deep/value)/"}"#);
    let mut watch = watching(&lab, "-k app");
    assert_eq!(lab.value("a"), "one");

    save(&lab, "app/src/deep/value", "two");

    watch.wait_until("it has run again", |watch| results(watch).len() > 1);
    assert_eq!(lab.value("a"), "two");
}

#[test]
fn output_that_is_empty_garbled_or_endless_is_refused() {
    let lab = lab();
    lab.step("base").objects([configmap("a", "1")]);
    lab.write("app/more", Value::from(configmap("b", "1")).to_string());
    lab.step("app").resource("../base").setting("render", "cat; echo ---; cat more");

    for (command, said) in [
        (r"cat; printf '# \366\n'", "not UTF-8"),
        ("yes '# more'", "limit of 64 MiB"),
        ("seq 200000 >&2; exit 1", "199999\n  200000"),
        ("no-such-tool | cat; echo ---", "has no objects"),
    ] {
        lab.step("base").setting("render", command);
        lab.run("-k app").fails().stderr_has("base/yconverge.yaml").stderr_has(said).wrote_nothing();
    }
    lab.run("-k app --force-inventory").succeeds().prints(["configmap/b created"]);
}

#[test]
fn json_and_an_unended_block_pass_through_a_command_that_leaves_a_helper_running() {
    let lab = lab();
    lab.write("app/a.json", Value::from(configmap("a", "FACE")).to_string().replace("FACE", r"\ud83d\ude00"));
    lab.write(
        "app/b.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\ndata:\n  key: |\n    last",
    );
    // The helper lives until the lab's directory is removed.
    let command = r#"while [ -e "$PWD/a.json" ]; do sleep 0.2; done & printf %s "$(cat)""#;
    lab.step("app").setting("manifests", json!(["a.json", "b.yaml"])).setting("render", command);

    lab.run("-k app").succeeds();

    assert_eq!([lab.value("a"), lab.value("b")], ["😀", "last\n"]);
}

#[test]
fn a_commands_secret_is_masked_whatever_separates_it_from_a_broken_document() {
    let lab = Lab::offline(PLUGIN);
    let made = Value::from(secret("s", "made-up-value"));
    lab.step("app").setting("render", "cat made; echo got made-up-value >&2");
    let texts = ["--- # next\n", "--- ", "...\n", "---\r\n"]
        .map(|line| format!("a: b: c\n{line}{made}\n{line}a: b: c"));

    for text in texts.into_iter().chain([format!("{made}{{broken")]) {
        lab.write("app/made", text);
        lab.run("-k app").fails().stderr_has("got ***").never_says("made-up");
    }
}

#[test]
fn sops_ciphertext_is_refused_however_it_comes() {
    let lab = Lab::offline(PLUGIN);
    let sealed = format!("ENC[AES256_GCM,data:AA,iv:{0},tag:{0},type:str]", "A".repeat(44));
    lab.step("object").objects([secret("s", &sealed)]);
    lab.write(
        "whole/a.yaml",
        json!({"apiVersion": sealed, "kind": sealed, "metadata": {"name": sealed}}).to_string(),
    );
    for (dir, field) in [("env", "envs"), ("file", "files")] {
        lab.write(format!("{dir}/db.env"), format!("PASSWORD={sealed}\n"));
        lab.step(dir).kustomize("secretGenerator", json!([{"name": "s", field: ["db.env"]}]));
    }
    lab.step("operator").objects([object("example.test/v1", "SopsSecret", "s").set("/data/key", sealed)]);
    let lint = |dir| lab.run(&format!("-k {dir} --dry-run=client --validate=ignore"));

    for dir in ["object", "whole", "env", "file"] {
        lint(dir).fails().stderr_has(&format!("{dir}/")).stderr_has("still encrypted with SOPS");
    }
    lint("operator").succeeds();
}

#[test]
fn an_image_is_set_in_every_step_and_one_that_matches_nothing_stops_the_plan() {
    let lab = lab();
    lab.step("db").objects([job("migrate").image("shop/web@sha256:ab")]);
    lab.step("app").objects([deployment("web").image("shop/web:1").replicas(0)]).depends_on(["../db"]);

    lab.run("-k app --image shop/web=shop/web:2 --image shop/wbe=x")
        .fails()
        .stderr_has("shop/wbe")
        .wrote_nothing();
    lab.run("-k app --image shop/web=shop/web:").exits(2);
    lab.run("-k app --image shop/web=shop/web:2").succeeds();

    assert_eq!(
        lab.kubectl("get job/migrate deployment/web -o jsonpath={..containers[0].image}"),
        "shop/web:2 shop/web:2"
    );
}

#[test]
fn an_image_that_changes_beside_the_named_one_or_is_missed_gets_a_warning() {
    let lab = lab();
    lab.may_warn("configmap/next has the image");
    lab.step("api").objects([deployment("api").image("shop/api:git").replicas(0)]);
    lab.step("web")
        .objects([
            deployment("web").image("docker.io/shop/web:git").replicas(0),
            configmap("next", "shop/web:git"),
        ])
        .depends_on(["../api"]);
    lab.run("web --image shop/api=shop/api:7 --image shop/web=shop/web:7")
        .succeeds()
        .stderr_lacks("goes from");

    lab.run("web --image shop/web=shop/web:8")
        .fails()
        .stderr_has("from the image shop/api:7")
        .stderr_has("--skip-deps")
        .wrote_nothing();
    lab.run("api web --image shop/web=shop/web:8")
        .succeeds()
        .stderr_has("deployment.apps/api in <ns> goes from the image shop/api:7 to shop/api:git")
        .stderr_has("configmap/next has the image shop/web in data.key")
        .stderr_lacks("deployment.apps/web");
}

#[test]
fn the_history_of_a_dependency_tells_an_edit_of_its_image_from_a_rollback() {
    let lab = lab();
    let api = |image| crate::support::tracked(&lab, "api", [deployment("api").image(image).replicas(0)]);
    api("shop/api:1");
    lab.step("web").objects([deployment("web").image("shop/web:git").replicas(0)]).depends_on(["../api"]);
    lab.run("web --image shop/web=shop/web:7").succeeds();
    api("shop/api:2");
    lab.run("web --image shop/web=shop/web:7").succeeds().stdout_has("deployment.apps/api configured");
    lab.run("api --image shop/api=shop/api:hotfix").succeeds();
    lab.run("web --image shop/web=shop/web:8").fails().stderr_has("from the image shop/api:hotfix");
}

#[test]
fn a_mode_that_is_an_annotation_is_refused() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app")
        .objects([configmap("a", "1").set("/metadata/annotations", json!({MODE_LABEL: "create"}))]);

    lab.run("-k app --dry-run=client").fails().stderr_has("did you mean a label");
}

#[test]
fn nothing_is_pruned_while_a_background_job_could_print_more() {
    let lab = crate::support::with_a_leftover();
    let app = |render| crate::support::tracked(&lab, "app", [configmap("a", "1")]).setting("render", render);

    app("cat; sleep 6 &");
    lab.run("app --prune").succeeds().stderr_has("nothing is pruned").stdout_lacks("pruned");
    app("cat; sleep 6 >/dev/null &");
    lab.run("app --prune").succeeds().stdout_has("configmap/old pruned");
}

#[test]
fn nothing_is_deleted_while_a_background_job_of_a_dependency_could_print_more() {
    let lab = crate::support::with_a_leftover();
    lab.may_warn("left a process running");
    lab.step("db").objects([configmap("db", "1")]).setting("render", "cat; sleep 6 &");
    crate::support::tracked(&lab, "app", [configmap("a", "1")]).depends_on(["../db"]);

    for flags in ["--prune --skip-deps", "--delete"] {
        lab.run(&format!("app {flags}")).fails().stderr_has("may have more objects to print");
    }

    assert!(lab.has("configmap/a") && lab.has("configmap/old"));
}

#[test]
fn a_filter_may_get_no_objects_if_a_later_command_makes_them() {
    let lab = lab();
    lab.write("base/kustomization.yaml", "{resources: [], namePrefix: ''}");
    lab.write("base/yconverge.yaml", "render: cat");
    lab.write("app/a.json", Value::from(configmap("a", "1")).to_string());
    lab.step("app").resource("../base").setting("render", "cat - a.json");

    lab.run("app").succeeds().prints(["configmap/a created"]);
}

#[test]
fn the_objects_are_printed_as_they_would_be_applied_with_no_cluster() {
    let lab = Lab::offline(PLUGIN);
    lab.step("db")
        .objects([configmap("copy", "made-up-value"), configmap("filled", "${COLOUR}")])
        .setting("variables", json!(["COLOUR"]))
        .setting("before", crate::support::action("false"));
    lab.step("app")
        .objects([
            deployment("web").image("shop/web:1"),
            secret("s", "made-up-value").set("/stringData/pin", "q#z"),
        ])
        .setting("render", "sed s/main/rendered/")
        .depends_on(["../db"]);

    lab.command("app --print-objects -n shop --image shop/web=shop/web:2")
        .env("COLOUR", "red")
        .run()
        .succeeds()
        .prints_in_order(["---\napiVersion: v1\ndata:\n  key: '***'\n", "key: red", "  namespace: shop\n"])
        .stdout_has("- image: shop/web:2\n        name: rendered\n")
        .stdout_lacks("yconverge")
        .never_says("made-up")
        .never_says("q#z");
}

#[test]
fn a_failed_line_stops_a_render_and_an_action_but_not_a_check_or_an_unless() {
    let lab = lab();
    let script = "false\ncat";
    lab.step("render").objects([configmap("a", "1")]).setting("render", script);
    lab.run("render").fails().stderr_has("failed (exit status 1)").wrote_nothing();
    lab.step("action").setting("before", lab::json!([{"command": script, "preview": script}]));
    lab.run("action").fails();
    lab.run("action --dry-run=server").fails();
    lab.step("lenient").setting("before", lab::json!([{"command": "false", "unless": script}]));
    lab.step("lenient").checks([lab::exec(script)]);
    lab.run("lenient").succeeds();
}
