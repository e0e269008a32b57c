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
fn settings_name_the_manifests_and_get_a_warning_if_they_do_not() {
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
    lint(json!({})).succeeds().prints_nothing().stderr_has("`manifests:");
    lint(json!({"before": action("true")})).succeeds().stderr_lacks("manifests");
    lint(json!({"manifests": ["*.yaml", "depe/*.yaml"]})).fails().stderr_has("depe/*.yaml does not exist");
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
        ("replicas: 3".into(), "no Kubernetes manifest"),
        (good.clone(), "given twice, first at app/all.yaml:1"),
        (text(configmap("b", "1").set("/dta", 1)), "unknown field"),
        ("a: b: c".into(), "not allowed"),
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
