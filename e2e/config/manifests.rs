//! Plain manifests: a directory of them, `manifests` in settings, and `-f`.

use lab::{Lab, Manifest, Value, configmap, json};

use crate::support::{PLUGIN, action, lab, results, save, watching};

fn text(manifest: Manifest) -> String {
    Value::from(manifest).to_string()
}

#[test]
fn a_directory_of_manifests_is_a_step_and_a_dependency() {
    let lab = lab();
    lab.write("plain/a.yaml", text(configmap("a", "1").mode("create")));
    lab.write("plain/b.json", text(configmap("b", "1")));
    for passed_over in ["plain/notes.md", "plain/.hidden.yaml", "plain/below/c.yaml"] {
        lab.write(passed_over, "no manifest");
    }
    lab.step("app").depends_on(["../plain"]);

    lab.run("-k app").succeeds().prints([
        "yconverge dependency plain",
        "yconverge converge-mode=create",
        "configmap/a created",
        "configmap/b created",
        "yconverge target app",
    ]);
    lab.run("-f plain").succeeds().wrote_nothing();
}

#[test]
fn settings_name_the_manifests_and_are_refused_if_they_do_not() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/a.yaml", text(configmap("a", "1")));
    lab.write("app/deep/down/b.yaml", text(configmap("b", "1")));
    let lint = |settings: Value| {
        lab.write("app/yconverge.yaml", settings.to_string());
        lab.run("-k app --dry-run=client")
    };

    lint(json!({"manifests": ["*.yaml", "deep/**/*.yaml"]}))
        .succeeds()
        .prints(["configmap/a (dry run)", "configmap/b (dry run)"]);
    for settings in [json!({}), json!({"before": action("cat kind-a.yaml")}), json!({"render": "cat"})] {
        lint(settings).fails().stderr_has(r#"`manifests: ["a.yaml"]`"#);
    }
    for settings in
        [json!({"before": action("cat a.yaml")}), json!({"inputs": ["*.yaml"]}), json!({"manifests": []})]
    {
        lint(settings).succeeds().prints_nothing();
    }
    lint(json!({"manifests": ["*.yaml", "depe/*.yaml"]})).fails().stderr_has("depe/*.yaml does not exist");

    lab.write("app/values.yaml", "replicas: 3");
    lab.write("app/c.json", text(configmap("c", "1")));
    std::fs::remove_file(lab.path("app/yconverge.yaml")).unwrap();
    lab.write("app/yconverge.cue", "step: checks: []\n");
    let line = r#"yconverge: manifests: ["a.yaml","c.json"]"#;
    lab.run("-k app --dry-run=client").fails().stderr_has(&format!("`{line}`"));
    lab.write("app/yconverge.cue", format!("step: checks: []\n{line}\n"));
    lab.run("-k app --dry-run=client").prints(["configmap/a (dry run)", "configmap/c (dry run)"]);
}

#[test]
fn links_that_loop_are_followed_once_and_a_broken_one_is_an_error() {
    let lab = Lab::offline(PLUGIN);
    lab.write("app/a.yaml", text(configmap("a", "1")));
    lab.write("shared/b.yaml", text(configmap("b", "1")));
    lab.step("app").setting("manifests", json!(["**/*.yaml"]));
    for (link, target) in [("app/current", "."), ("app/latest", "."), ("app/shared", "../shared")] {
        lab.symlink(link, target);
    }
    lab.run("-k app --dry-run=client").succeeds().prints(["configmap/a (dry run)", "configmap/b (dry run)"]);

    std::fs::rename(lab.path("shared"), lab.path("moved")).unwrap();

    for pattern in ["**/*.yaml", "*/b.yaml"] {
        lab.step("app").setting("manifests", json!(["a.yaml", pattern]));
        lab.run("-k app --dry-run=client").fails().stderr_has("app/shared is a broken link");
        lab.run("-k app --dry-run=client --force-inventory").succeeds().prints(["configmap/a (dry run)"]);
    }
}

#[test]
fn an_empty_pipe_beside_a_file_is_an_error() {
    let lab = Lab::offline(PLUGIN);
    lab.write("a.yaml", text(configmap("a", "1")));
    lab.write("empty.yaml", "");
    let lint =
        |args| lab.sh(&format!("echo '# nothing' | kubectl yconverge --dry-run=client -f a.yaml {args}"));

    lint("-f -").fails().stderr_has("stdin has no objects");
    lint("-f /dev/stdin").fails().stderr_has("stdin has no objects");
    lint("-f - --force-inventory").succeeds();
    lint("-f empty.yaml").succeeds();
}

#[test]
fn brackets_in_a_block_are_text_and_aliases_are_limited_across_documents() {
    let lab = Lab::offline(PLUGIN);
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    lab.write("a.yaml", format!("%YAML 1.1\n---\n{head}data:\n  key: |\n    {}", "[".repeat(5000)));
    lab.run("-f a.yaml --dry-run=client").succeeds();

    let aliases = format!("{head}a: &a [{}]\nb: [{}]\n---\n", "x,".repeat(300), "*a,".repeat(300));
    lab.write("a.yaml", aliases.repeat(10));
    lab.run("-f a.yaml --dry-run=client").fails().stderr_has("aliases");
}

#[test]
fn a_file_means_what_it_means_to_kubectl_however_it_is_saved() {
    let lab = lab();
    let clean = "---\n# only a comment\n--- # a list\napiVersion: v1\nkind: List\nitems:\n\
        - apiVersion: v1\n  kind: PodTemplate\n  metadata: {name: t, labels: &labels {on: é}}\n  template:\n    \
        metadata: {annotations: {<<: *labels}}\n    spec:\n      hostPID: yes\n      containers: [{name: c, image: i}]\n      \
        volumes: [{name: v, configMap: {name: c, defaultMode: 0644}}]\n---\n"
        .replace("{on: é}", "{on: e}, annotations: {note: é}");
    lab.write("app/t.yaml", &clean);
    lab.kubectl("apply -f app");
    let utf_16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();

    for saved in [clean.clone().into(), format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(), utf_16] {
        lab.write_bytes("app/t.yaml", saved);
        lab.run("-k app --force-apply").succeeds().prints(["podtemplate/t unchanged"]);
        lab.sh("kubectl yconverge -f - < app/t.yaml").succeeds().wrote_nothing();
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let lab = lab();
    let good = text(configmap("a", "1"));
    for (second, said) in [
        ("replicas: 3".into(), "not a Kubernetes manifest"),
        (good.clone(), "given twice, first at app/all.yaml:1"),
        (text(configmap("b", "1").set("/dta", 1)), "unknown field"),
        ("a: b: c".into(), "not allowed"),
        ("a: {{ name }}".into(), "placeholder"),
        ("a: \u{1b}[0m".into(), "control characters"),
        (r#"{"a": 1, "a": 2}"#.into(), "duplicate"),
    ] {
        lab.write("app/all.yaml", format!("{good}\n---\n{second}\n"));
        lab.run("-k app").fails().stderr_has("app/all.yaml:3").stderr_has(said).wrote_nothing();
    }
    lab.sh("false | kubectl yconverge -f -").fails().stderr_has("no objects");
}

#[test]
fn a_watch_sees_a_new_manifest() {
    let lab = lab();
    lab.write("app/a.yaml", text(configmap("a", "1")));
    let mut watch = watching(&lab, "-k app");

    save(&lab, "app/b.yaml", text(configmap("b", "1")));

    watch.wait_until("it has run again", |watch| results(watch).len() > 1);
    assert!(lab.has("configmap/b"));
}
