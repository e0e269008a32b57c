//! Files as people save them, names that could pass for something else, and the limits.

use lab::{Lab, Value, configmap, exec, json, object, rollout};

use crate::support::{PLUGIN, lab};

const MANIFEST: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

#[test]
fn files_from_windows_with_comments_anchors_and_odd_paths_give_the_same_result() {
    let lab = lab();
    let save = |path: &str, text: &str| lab.write(path, format!("\u{feff}{}", text.replace('\n', "\r\n")));
    save("cue.mod/module.cue", "module: \"example.test/lab\"\nlanguage: version: \"v0.9.0\"\n");
    save(
        "min databas/yconverge.cue",
        "// först\npackage db\nstep: checks: [{kind: \"exec\", command: \"true\"}]\n",
    );
    save("räksmörgås/kustomization.yaml", "---\n# all of it\nresources:\n- mina objekt.yaml\n- empty.yaml\n");
    save("räksmörgås/empty.yaml", "# nothing yet\n");
    save(
        "räksmörgås/mina objekt.yaml",
        &format!(
            "---\n---\n{MANIFEST}  labels: &shared\n    team: a\ndata:\n  <<: *shared\n  key: |\n    å\n    ---\n---\n"
        ),
    );
    save(
        "räksmörgås/yconverge.yaml",
        "---\ndependsOn:\n- ../min databas # first\nchecks:\n- &check\n  kind: exec\n  command: |\n    true\n    true\n- <<: *check\n  timeout: 1m\n---\n",
    );

    lab.run("-k räksmörgås").succeeds().prints([
        "yconverge dependency min databas",
        "yconverge check 1/1 exec",
        "yconverge target räksmörgås",
        "configmap/a created",
        "yconverge check 1/2 exec",
        "yconverge check 2/2 exec",
    ]);
    assert_eq!(lab.get("configmap/a")["data"], json!({"team": "a", "key": "å\n---\n"}));
}

#[test]
fn empty_files_and_lists_are_nothing_to_do() {
    let lab = Lab::offline(PLUGIN);
    lab.may_warn("kustomization.yaml is empty");
    for (dir, kustomization, settings) in [
        ("a", "", ""),
        ("b", "resources: []", "dependsOn: []\nchecks: []"),
        ("c", "resources:", "dependsOn:\nchecks:"),
    ] {
        lab.write(format!("{dir}/kustomization.yaml"), kustomization);
        lab.write(format!("{dir}/yconverge.yaml"), settings);

        lab.run(&format!("-k {dir} --dry-run=client")).succeeds().prints_nothing();
    }
}

#[test]
fn strings_that_look_like_other_things_arrive_as_strings_by_every_way() {
    let lab = lab();
    let data = json!({"a": "=", "b": "<<", "c": "1e999", "d": "on", "e": "0755", "y": "😀", "g": "~"});
    let object = configmap("a", "1").set("/data", data.clone());

    for object in [object.clone().mode("serverside"), object] {
        lab.step("app").objects([object]);
        lab.run("-k app").succeeds();
        assert_eq!(lab.get("configmap/a")["data"], data);
    }
}

#[test]
fn a_utf16_file_is_refused_by_name() {
    for file in ["objects.yaml", "kustomization.yaml", "yconverge.yaml", "patch.yaml", "values.env"] {
        let lab = Lab::offline(PLUGIN);
        lab.write("app/patch.yaml", MANIFEST);
        lab.write("app/values.env", "KEY=1\n");
        lab.step("app")
            .objects([configmap("a", "1"), configmap("b", "1")])
            .kustomize("patches", json!([{"path": "patch.yaml"}]))
            .kustomize("configMapGenerator", json!([{"name": "c", "envs": ["values.env"]}]))
            .checks([]);
        let path = format!("app/{file}");
        let text = format!("\u{feff}{}", lab.read(&path));
        lab.write_bytes(&path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());

        lab.run("-k app --dry-run=client").fails().stderr_has(&format!("{path} is saved as UTF-16"));
    }
}

#[test]
fn a_later_document_is_never_dropped_without_a_word() {
    let second = MANIFEST.replace("name: a", "name: b");
    let in_json = |name| Value::from(configmap(name, "1"));

    for (file, text) in [
        ("objects.yaml", format!("{}\n{}\n", in_json("a"), in_json("b"))),
        ("objects.yaml", format!("{MANIFEST}...\n{second}")),
        ("objects.yaml", format!("{MANIFEST}---\n{second}").replace('\n', "\r")),
        ("kustomization.yaml", "namespace: shop\n---\nresources: [objects.yaml]\n".into()),
    ] {
        let lab = Lab::offline(PLUGIN);
        lab.step("app").objects([configmap("a", "1")]);
        lab.write(format!("app/{file}"), text);

        lab.run("-k app --dry-run=client").fails().stderr_has(&format!("app/{file}"));
    }
}

#[test]
fn a_duplicate_key_is_refused_by_name() {
    for (file, text, key) in [
        ("objects.yaml", format!("{MANIFEST}data:\n  twice: a\n  twice: b\n"), "twice"),
        ("objects.yaml", format!("{MANIFEST}  labels:\n    twice: a\n    twice: b\n"), "twice"),
        ("objects.yaml", format!("{MANIFEST}  annotations:\n    twice: a\n    twice: b\n"), "twice"),
        ("objects.yaml", format!("{MANIFEST}{}", MANIFEST.replace("name: a", "name: b")), "apiVersion"),
        ("kustomization.yaml", "resources: [objects.yaml]\nresources: []\n".into(), "resources"),
        ("yconverge.yaml", "checks: []\nchecks: []\n".into(), "checks"),
    ] {
        let lab = Lab::offline(PLUGIN);
        lab.step("app").objects([configmap("a", "1")]);
        lab.write(format!("app/{file}"), text);

        lab.run("-k app --dry-run=client").fails().stderr_has(&format!("app/{file}")).stderr_has(key);
    }
}

#[test]
fn names_are_neither_flags_nor_shell_text() {
    let lab = lab();
    let role = |name: &str| object("rbac.authorization.k8s.io/v1", "Role", name).mode("replace");
    lab.create(role("bystander"));
    lab.step("--help $(touch ran)").objects([role("--all"), role("a b; touch ran"), role("q?\"x#")]);
    lab.step("app").depends_on(["../--help $(touch ran)"]);
    lab.run("-k app").succeeds();

    lab.run("-k app").succeeds().stdout_has("\"--all\" deleted").stdout_has("/a b; touch ran created");

    assert!(lab.has("role/bystander") && !lab.path("ran").exists());
}

#[test]
fn a_checks_resource_is_never_a_flag() {
    let lab = Lab::offline(PLUGIN);
    lab.step("app").checks([rollout("--help")]);

    lab.run("-k app --dry-run=client").fails().stderr_has("app/yconverge.yaml").stderr_has("--help");
}

#[test]
fn settings_past_a_limit_are_refused() {
    let lab = Lab::offline(PLUGIN);
    let aliases = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect::<String>();

    for (text, said) in [
        ("# padding\n".repeat(110_000), "limit of 1 MiB"),
        (format!("checks: {}", "[".repeat(200_000)), "limit of 128 levels"),
        (format!("checks:\n{}x", "- ".repeat(1000)), "limit of 128 levels"),
        (format!("a0: &a0 x\n{aliases}"), "limit"),
    ] {
        lab.write("app/yconverge.yaml", text);
        lab.run("-k app --print-deps").fails().stderr_has("app/yconverge.yaml").stderr_has(said);
    }
}

#[test]
fn a_plan_may_have_a_thousand_steps_and_no_more() {
    let lab = Lab::offline(PLUGIN);
    lab.step("0").checks([exec("true")]);
    for step in 1..=1000 {
        lab.step(&step.to_string()).depends_on([format!("../{}", step - 1)]);
    }

    lab.run("-k 999 --print-deps").succeeds().prints((0..1000).map(|step| format!("<root>/{step}")));
    lab.run("-k 1000 --print-deps").fails().stderr_has("limit of 1000 steps");
}
