//! A chart with hooks goes through `helm upgrade --install` and through the plugin, and both have to write in the same order.

use lab::{Lab, Manifest, Outcome, Pod, Value, configmap, job, json, namespace, object};

use crate::support::lab;
use crate::support::writes_to;

const SETTINGS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data:
  version: "{{ .Values.version }}"
  found: "{{ (lookup "v1" "ConfigMap" .Release.Namespace "outside").data.key }}"
  {{- if .Release.IsInstall }}
  gate: open
  {{- end }}
"#;

/// It keeps its password, and shares it with a Secret that comes with version 2.
const LOGINS: &str = r#"
{{- $pass := ((lookup "v1" "Secret" .Release.Namespace "server").data).pass | default (randAlphaNum 12 | b64enc) }}
{{- range $name := splitList " " (ternary "server client" "server" (eq .Values.version "2")) }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ $name }}}, data: {pass: "{{ $pass }}"}}
{{- end }}
"#;

fn with_chart(lab: &Lab) {
    let hook = |object: Manifest, events, weight, policy| {
        let object = object.annotation("helm.sh/hook", events).annotation("helm.sh/hook-weight", weight);
        Value::from(object.annotation("helm.sh/hook-delete-policy", policy)).to_string()
    };
    let (both, always) =
        ("before-hook-creation,hook-succeeded", "pre-install,pre-upgrade,post-install,post-upgrade");
    let hooks = [
        hook(object("v1", "ServiceAccount", "runner"), always, "-10", both),
        hook(job("b-migrate"), "pre-install,pre-upgrade", "2", "before-hook-creation"),
        hook(job("a-backup"), "pre-upgrade", "2", both),
        hook(configmap("script", "1"), "pre-install,pre-upgrade", "10", both),
        hook(job("seed"), "post-install", "0", both),
        hook(job("notify"), "post-upgrade", "0", both),
        hook(job("probe"), "test", "0", both),
    ];
    lab.write("app/charts/shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    lab.write("app/charts/shop/values.yaml", "version: '1'");
    lab.write("app/charts/shop/templates/hooks.yaml", hooks.join("\n---\n"));
    lab.write("app/charts/shop/templates/main.yaml", SETTINGS);
    lab.write("app/charts/shop/templates/logins.yaml", LOGINS);
    let entry = json!([{"name": "shop", "releaseName": "one"}]);
    lab.step("app")
        .kustomize("helmCharts", entry)
        .setting("enableHelm", true)
        .setting("inventory", "<ns>/list");
    lab.node().runs_everything();
}

fn helm(lab: &Lab) -> Outcome {
    lab.program("helm", "upgrade --install one app/charts/shop -n <ns>-helm").run().succeeds()
}

/// Helm also tries to delete hooks that are not there.
fn order(outcome: &Outcome) -> Vec<String> {
    let landed = outcome
        .requests()
        .into_iter()
        .filter(|request| request.is_write() && request.code != Some(404))
        .map(|it| it.to_string());
    let writes = writes_to(outcome, "jobs serviceaccounts configmaps");
    landed.filter(|request| writes.contains(request)).collect()
}

fn state(lab: &Lab, namespace: &str) -> (String, Value, bool) {
    let get = |what: &str| lab.kubectl(&format!("get {what} -n {namespace}"));
    let names = get("jobs,serviceaccounts,configmaps -l !yconverge/inventory -o name")
        + &get("secrets -l owner!=helm -o name");
    let passwords = get("secrets -l owner!=helm -o jsonpath={.items[*].data.pass}");
    let are_equal = passwords.split(' ').all(|password| passwords.starts_with(password));
    (names, serde_json::from_str(&get("configmap main -o jsonpath={.data}")).unwrap(), are_equal)
}

#[test]
fn a_chart_is_installed_rerun_and_upgraded_as_helm_does_it() {
    let lab = lab();
    with_chart(&lab);
    for name in ["<ns>-helm", "<ns>-ours"] {
        lab.create(namespace(name));
        lab.create(configmap("outside", "there").namespace(name));
    }

    for version in ["1", "2"] {
        lab.write("app/charts/shop/values.yaml", format!("version: '{version}'"));
        let (theirs, ours) = (helm(&lab), lab.run("-k app -n <ns>-ours").succeeds());

        assert_eq!(order(&ours), order(&theirs));
        assert_eq!(state(&lab, "<ns>-ours"), state(&lab, "<ns>-helm"));
    }
    assert!(order(&lab.run("-k app -n <ns>-ours").succeeds()).is_empty());

    let takeover = order(&lab.run("-k app -n <ns>-helm --inventory=<ns>-helm/list").succeeds());
    assert!(
        takeover.contains(&"create jobs/notify".into()) && !takeover.contains(&"create jobs/seed".into())
    );
    assert_eq!(state(&lab, "<ns>-helm"), state(&lab, "<ns>-ours"));
}

#[test]
fn a_chart_stays_a_first_install_while_an_upgrade_would_hide_a_pending_hook() {
    let lab = lab();
    with_chart(&lab);
    let seed = Value::from(job("gated").annotation("helm.sh/hook", "post-install"));
    lab.write(
        "app/charts/shop/templates/gated.yaml",
        format!("{{{{ if .Release.IsInstall }}}}{seed}{{{{ end }}}}"),
    );
    lab.create(configmap("outside", "there"));
    lab.node().mark("gated", Pod::Failed);
    lab.run("-k app").fails();

    lab.node().mark("gated", Pod::Succeeded);
    lab.run("-k app")
        .succeeds()
        .prints_in_order(["b-migrate created", "gated created", "seed created"])
        .stdout_lacks("backup");

    assert_eq!(lab.get("configmap/main")["data"]["gate"], "open");
}

#[test]
fn a_new_version_after_a_failed_install_hook_is_still_an_install() {
    let lab = lab();
    with_chart(&lab);
    lab.create(configmap("outside", "there"));
    lab.node().mark("seed", Pod::Failed);
    lab.run("-k app").fails();

    lab.write("app/charts/shop/values.yaml", "version: '2'");
    lab.node().mark("seed", Pod::Succeeded);

    let lines = ["b-migrate created", "main configured", "seed created"];
    lab.run("-k app").succeeds().prints_in_order(lines).stdout_lacks("notify");
}

#[test]
fn a_hook_that_only_an_install_renders_is_not_pruned() {
    let lab = lab();
    crate::support::with_chart(&lab);
    let key = Value::from(lab::secret("key", "made-up").annotation("helm.sh/hook", "pre-install"));
    lab.write(
        "app/charts/shop/templates/key.yaml",
        format!("{{{{ if .Release.IsInstall }}}}{key}{{{{ end }}}}"),
    );
    lab.step("app").setting("enableHelm", true).setting("inventory", "<ns>/list");
    lab.run("-k app").succeeds();

    lab.run("-k app --status").succeeds();
    lab.run("-k app --prune").succeeds().stdout_lacks("pruned");
    lab.run("-k app --delete").succeeds().stdout_has("secret/key deleted");
}
