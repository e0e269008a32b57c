//! No value of a Secret reaches any output.

use lab::{Lab, Outcome, Value, configmap, exec, job, json, object, secret};

use crate::support::{PLUGIN, lab};

const VALUE: &str = "made-up-password";
const ENCODED: &str = "bWFkZS11cC1wYXNzd29yZA";

#[track_caller]
fn keeps_the_secret(outcome: Outcome) -> Outcome {
    outcome.never_says(VALUE).never_says(ENCODED)
}

#[test]
fn an_error_that_quotes_the_patch_shows_neither_the_new_value_nor_the_old() {
    let lab = lab();
    lab.step("app").objects([secret("a", "the-earlier-value")]);
    lab.kubectl("apply -k app");

    for (edit, cause) in [
        (secret("a", VALUE).set("/bogus", 1), "bogus"),
        (secret("a", VALUE).set("/stringData/pin", 987_654), "string"),
        (secret("a", "1").set("/data/raw", VALUE), "base64"),
        (secret("a", VALUE).set("/stringData/pin", 987_654).mode("serverside"), "string"),
    ] {
        lab.step("app").objects([edit]);
        keeps_the_secret(lab.run("-k app -v"))
            .fails()
            .stderr_has("Secret <ns>/a")
            .stderr_has(cause)
            .never_says("987654")
            .never_says("the-earlier-value");
    }
}

#[test]
fn a_forbidden_patch_shows_no_value_however_short() {
    let lab = lab();
    lab.create(secret("a", "1"));
    lab.confine().allow("get", "secrets");
    lab.step("app").objects([secret("a", VALUE).set("/stringData/short", "q#z")]);

    keeps_the_secret(lab.run("-k app -v")).fails().stderr_has("forbidden").never_says("q#z");
}

#[test]
fn a_value_is_masked_where_another_object_or_a_check_repeats_it() {
    let lab = lab();
    lab.create(job("once").set("/spec/suspend", true));
    let variable = json!([{"name": "PASSWORD", "value": VALUE}]);
    lab.step("db")
        .objects([object("v1", "Secret", "a").set("/data/key", format!("{ENCODED}=="))])
        .checks([exec(&format!("echo {VALUE} {ENCODED}==; echo {VALUE} >&2"))]);
    lab.step("app")
        .objects([job("once").set("/spec/template/spec/containers/0/env", variable)])
        .depends_on(["../db"]);

    keeps_the_secret(lab.run("-k app -v")).fails().stderr_has("immutable");
}

#[test]
fn a_check_on_its_own_shows_no_value_of_its_step() {
    let lab = lab();
    lab.step("app").objects([secret("a", VALUE)]).checks([exec("kubectl get secret a -o yaml >&2")]);
    lab.kubectl("apply -k app");

    keeps_the_secret(lab.run("-k app --checks-only -v")).succeeds().stderr_has("key: ***");
}

#[test]
fn a_render_that_fails_shows_no_value() {
    let lab = Lab::offline(PLUGIN);
    let manifest = |rest: &str| format!("apiVersion: v1\nkind: Secret\n{rest}\n");
    lab.write("literal/kustomization.yaml", format!("secretGenerator: [{{name: a, literals: [{VALUE}]}}]"));
    lab.write(
        "twice/kustomization.yaml",
        format!("secretGenerator: [{{name: a, literals: [k={VALUE}, k=2]}}]"),
    );
    for (dir, text) in [
        ("nameless", manifest(&format!("stringData: {{key: {VALUE}}}"))),
        ("alias", manifest(&format!("metadata: {{name: a}}\nstringData:\n  key: *{VALUE}"))),
        ("kindless", format!("apiVersion: v1\nmetadata: {{name: a}}\nstringData: {{key: {VALUE}}}")),
    ] {
        lab.write(format!("{dir}/secret.yaml"), text);
        lab.step(dir).resource("secret.yaml");
    }

    for dir in ["literal", "twice", "nameless", "alias", "kindless"] {
        keeps_the_secret(lab.run(&format!("-k {dir} --dry-run=client -v"))).fails();
    }
}

#[test]
fn an_env_file_in_latin_1_is_named_and_not_shown() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/kustomization.yaml", "secretGenerator: [{name: a, envs: [values.env]}]");
    lab.write_bytes("app/values.env", [b"KEY=", VALUE.as_bytes(), b"\xe5\n"].concat());

    // kustomize quotes the line twice: as text, and as a list of bytes.
    keeps_the_secret(lab.run("-k app --dry-run=client"))
        .fails()
        .stderr_has("values.env")
        .never_says("109 97 100");
}

#[test]
fn a_value_of_the_wrong_type_is_not_shown_in_the_servers_spelling() {
    let lab = lab();
    lab.step("app").objects([
        secret("short", "1").set("/stringData/pin", 731).mode("serverside"),
        secret("whole", "1").set("/stringData", VALUE).mode("serverside"),
    ]);

    keeps_the_secret(lab.run("-k app")).fails().stderr_has("stringData").never_says("Value:731");
}

#[test]
fn a_value_that_is_also_a_name_leaves_the_lines_of_stdout_whole() {
    let lab = lab();
    lab.step("postgres").objects([secret("login", "postgres"), configmap("postgres", "1")]);
    lab.step("app").depends_on(["../postgres"]);

    lab.run("-k app").succeeds().prints([
        "yconverge dependency postgres",
        "configmap/postgres created",
        "secret/login created",
        "yconverge target app",
    ]);
}

#[test]
fn a_file_in_a_secret_is_masked_in_a_commands_output() {
    let lab = lab();
    let file = "[db]\npassword = made-up-1\n{\"token\": \"made-up-2\"}\n";
    lab.write("file", file);
    lab.step("app")
        .objects([secret("s", file)])
        .checks([exec("cat file; echo as made-up-2; false").timeout("0s")]);

    lab.run("-k app").fails().stderr_has("[db]").never_says("made-up");
}

#[test]
fn a_broken_inline_patch_is_not_quoted() {
    let broken = "kind: Secret\nmetadata: {name: s}\nstringData:\n  a: made-up-1\n b: c\n";
    let untargeted = "- {op: add, path: /stringData/a, value: made-up-1}\n";
    for (field, entry) in [
        ("patches", json!({"patch": broken})),
        ("patches", json!({"patch": untargeted})),
        ("patchesStrategicMerge", json!(broken)),
    ] {
        let lab = Lab::offline(PLUGIN);
        lab.step("app").objects([secret("s", "1")]).kustomize(field, json!([entry]));

        lab.run("-k app --dry-run=client").fails().stderr_has("kustomize failed").never_says("made-up");
    }
}

#[test]
fn an_error_gives_a_file_and_a_key_whole_though_they_start_with_a_value() {
    let lab = lab();
    lab.write("app/login.json", Value::from(secret("login", "orders")).to_string());
    lab.write("app/orders-db.json", Value::from(configmap("a", "1").set("/orders-url", "x")).to_string());

    lab.run("app --dry-run=server").fails().stderr_has("app/orders-db.json").stderr_has("\"orders-url\"");
}

#[test]
fn kustomize_quotes_no_value_however_the_source_is_broken() {
    let lab = lab::Lab::offline(crate::support::PLUGIN);
    let secret = |value: &str| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData:\n  p: {value}\n")
    };
    let patched = "{resources: [a.yaml], patches: [{path: b.yaml}]}";
    for (kustomization, broken) in [
        ("secretGenerator: [{name: a, literals: ['p:hush', 'q=abc']}]", ""),
        ("{resources: [a.yaml], patchesStrategicMerge: [\"kind: Secret\\nstringData: {p: hush x}\"]}", ""),
        (patched, "{hush: x}"),
        ("resources: [b.yaml]", "*hush"),
        ("resources: [b.yaml]", "{{ hush }}"),
        ("resources: [b.yaml]", "!!int hush"),
    ] {
        lab.write("app/kustomization.yaml", kustomization);
        lab.write("app/a.yaml", secret("fine"));
        lab.write("app/b.yaml", secret(broken));
        lab.run("app --dry-run=client").fails().stderr_has("error: app").never_says("hush").never_says("abc");
    }
}

#[test]
fn another_tools_copy_of_a_secret_is_masked_with_its_earlier_values() {
    let lab = lab();
    let copy = r#"{"data":{"key":"aHVzaC1lYXJsaWVy"}}"#;
    lab.step("app").objects([secret("login", "made-up").annotation("team", "shop")]);
    lab.run("app").succeeds();
    lab.patch("secret/login", lab::json!({"metadata": {"annotations": {"kapp.k14s.io/original": copy}}}));
    for flags in ["", "-o json"] {
        lab.run(&format!("app --delete --diff {flags}")).exits(1).never_says("aHVz");
    }
    lab.run("app --delete --diff").stdout_has("kapp.k14s.io/original: '***'").stdout_has("team: shop");
}

#[test]
fn a_reviewer_sees_images_names_and_references_that_share_a_word_with_a_secret() {
    let lab = lab();
    let env = lab::json!([
        {"name": "USER", "valueFrom": {"secretKeyRef": {"name": "postgres-login", "key": "postgres"}}},
        {"name": "PASSWORD", "value": "postgres"},
    ]);
    let store = lab::deployment("db").image("postgres:16").label("engine", "postgres");
    lab.step("app")
        .objects([secret("user", "postgres"), store.set("/spec/template/spec/containers/0/env", env)]);
    for flag in ["--diff", "--print-objects"] {
        let shown =
            lab.run(&format!("app {flag}")).stdout_has("image: postgres:16").stdout_has("engine: postgres");
        shown.stdout_has("name: postgres-login").stdout_has("key: postgres").stdout_has("value: '***'");
    }
}
