//! Helm charts, and `--load-restrictor`.

use lab::{Lab, Value, configmap, crd, deployment, json, namespace};

use crate::support::{PLUGIN, code_blocks, lab, with_chart};

#[test]
fn a_chart_converges_with_its_crd_in_one_run_and_is_pruned_like_any_source() {
    let lab = lab();
    with_chart(&lab);
    lab.write("app/charts/shop/crds/things.yaml", Value::from(crd("<ns>.example.test")).to_string());
    lab.write(
        "app/charts/shop/templates/thing.yaml",
        "apiVersion: <ns>.example.test/v1\nkind: Thing\nmetadata:\n  name: t\n",
    );
    lab.step("app").setting("inventory", "<ns>/list");

    lab.run("-k app --enable-helm --dry-run=server").succeeds().wrote_nothing();
    lab.run("-k app --enable-helm").succeeds().prints([
        "customresourcedefinition.apiextensions.k8s.io/things.<ns>.example.test created",
        "configmap/one created",
        "thing.<ns>.example.test/t created",
    ]);
    assert_eq!(lab.value("one"), "hello");

    lab.write("app/charts/shop/templates/thing.yaml", "");
    lab.run("-k app --enable-helm --prune").succeeds().stderr_has("2 unchanged, 1 pruned");
}

#[test]
fn a_chart_without_the_flag_is_an_error_that_names_it_also_through_an_overlay() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    lab.step("prod").resource("../app");

    lab.run("-k prod --dry-run=client").fails().stderr_has("needs --enable-helm");
    lab.run("-k prod --dry-run=client --enable-helm").succeeds().stdout_has("configmap/one");
}

#[test]
fn a_broken_template_is_named() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    lab.write("app/charts/shop/templates/bad.yaml", "{{ .Values.no.such }}");

    lab.run("-k app --dry-run=client --enable-helm")
        .fails()
        .stderr_has("templates/bad.yaml")
        .stderr_lacks("--namespace");
    lab.run("app/charts/shop --dry-run=client").fails().stderr_has("name it under `helmCharts`");
}

#[test]
fn a_missing_helm_is_named() {
    let lab = Lab::offline(PLUGIN).without("helm");
    with_chart(&lab);

    lab.run("-k app --dry-run=client --enable-helm").fails().stderr_has("helm is not on PATH");
}

#[test]
fn a_file_outside_the_directory_needs_the_load_restrictor_lifted_and_the_error_says_so() {
    let lab = lab();
    lab.write("common.yaml", Value::from(configmap("shared", "1")).to_string());
    lab.step("app").resource("../common.yaml");

    lab.run("-k app --load-restrictor=LoadRestrictionsRootOnly").fails().stderr_has("common.yaml");
    lab.run("-k app --load-restrictor=none").exits(2).stderr_has("LoadRestrictionsNone");
    lab.run("-k app --load-restrictor LoadRestrictionsNone").succeeds().prints(["configmap/shared created"]);
    lab.run("-k app").fails().stderr_has("--load-restrictor");
}

fn template(lab: &Lab, name: &str, text: impl AsRef<str>) {
    lab.write(format!("app/charts/shop/templates/{name}.yaml"), text);
}

#[test]
fn a_generated_password_stays_while_the_rest_of_its_secret_changes() {
    let lab = lab();
    with_chart(&lab);
    let login = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {pass: x{{ randAlphaNum 20 }}, user: {{ .Values.greeting }} }}";
    template(&lab, "login", login);
    lab.run("-k app --enable-helm").succeeds();
    let password = lab.get("secret/login")["data"]["pass"].clone();

    lab.run("-k app --enable-helm --diff").succeeds().stderr_has("keeps its live stringData.pass");
    lab.write("app/values.yaml", "greeting: hej");
    lab.run("-k app --enable-helm").succeeds();

    assert_eq!(lab.get("secret/login")["data"], json!({"pass": password, "user": "aGVq"}));
}

#[test]
fn a_chart_sees_the_runs_namespace_the_servers_version_and_the_apis_of_the_plan() {
    let lab = lab();
    with_chart(&lab);
    lab.create(namespace("<ns>-b"));
    lab.step("crds").objects([crd("<ns>.example.test")]);
    let facts = r#"{{ .Release.Namespace }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "<ns>.example.test/v1/Thing" }}"#;
    template(
        &lab,
        "facts",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: facts\ndata:\n  key: {facts}"),
    );
    lab.write("app/yconverge.yaml", "{enableHelm: true, dependsOn: [../crds]}");
    let version: Value = serde_json::from_str(&lab.kubectl("get --raw /version")).unwrap();
    let expected = format!("key: <ns>-b {} true", version["gitVersion"].as_str().unwrap());

    lab.run("-k app -n <ns>-b --diff").exits(1).stdout_has(&expected);
}

#[test]
fn the_example_of_the_manual_installs_and_then_renders_once() {
    let lab = lab();
    lab.write("cache/charts/redis/Chart.yaml", "{apiVersion: v2, name: redis, version: 1.0.0}");
    lab.write("cache/charts/redis/values.yaml", "maxMemory: 1gb");
    lab.write(
        "cache/charts/redis/templates/a.yaml",
        Value::from(configmap("redis", "{{ .Values.maxMemory }}")).to_string(),
    );
    for block in code_blocks(include_str!("../../docs/helm.md")) {
        match block {
            ("yaml", file) => lab.write(
                file.lines().next().unwrap().strip_prefix("# ").unwrap(),
                file.replace(": cache", ": <ns>"),
            ),
            (_, script) => _ = lab.sh(&format!("set -e\n{script}")).succeeds(),
        }
    }
    assert_eq!(lab.value("redis"), "64mb");

    let helm = lab.spy("helm");
    lab.run("cache").succeeds();
    assert_eq!(helm.calls_with("template").len(), 1);
    lab.kubectl("delete configmap redis");
    lab.run("release").succeeds();
    assert_eq!(lab.value("redis"), "1gb");
}

#[test]
fn each_entry_has_its_own_namespace_state_and_apis() {
    let lab = lab();
    with_chart(&lab);
    let facts = r#"{{ .Release.Namespace }} {{ .Release.IsUpgrade }} {{ .Capabilities.APIVersions.Has `own.test/v1` }}"#;
    template(&lab, "facts", Value::from(configmap("facts", facts)).to_string());
    let entry = json!([{"name": "shop", "releaseName": "one", "apiVersions": ["own.test/v1"]}]);
    lab.step("app").kustomize("helmCharts", entry);
    for name in ["a", "b"] {
        lab.create(namespace(&format!("<ns>-{name}")));
        lab.step(name)
            .resource("../app")
            .kustomize("namespace", format!("<ns>-{name}"))
            .kustomize("namePrefix", "x-");
    }
    lab.run("-k a --enable-helm").succeeds();

    lab.step("both").resource("../a").resource("../b");
    lab.run("-k both --enable-helm").succeeds();

    let told = |name| lab.kubectl(&format!("get configmap x-facts -n <ns>-{name} -o jsonpath={{.data.key}}"));
    let ns = lab.namespace();
    assert_eq!([told("a"), told("b")], [format!("{ns}-a true true"), format!("{ns}-b false true")]);
}

#[test]
fn a_lookup_sees_what_a_dependency_has_written_and_has_the_rights_of_the_run() {
    let lab = lab();
    with_chart(&lab);
    let found = "{{ ((lookup `v1` `Secret` .Release.Namespace `key`).data).key }}";
    let refusal = "{{ if and .Release.IsUpgrade (not (lookup `v1` `ConfigMap` .Release.Namespace `one`)) }}{{ fail `lost` }}{{ end }}";
    template(&lab, "found", Value::from(configmap("found", found)).to_string() + refusal);
    lab.step("app").setting("enableHelm", true).depends_on(["../keys"]);
    for (value, encoded) in [("a", "YQ=="), ("b", "Yg==")] {
        lab.step("keys").objects([lab::secret("key", value)]);
        lab.command("-k app").env("HELM_KUBECONTEXT", "other").run().succeeds();
        assert_eq!(lab.value("found"), encoded);
    }

    let as_user = format!("-k app --skip-deps --as={}", lab.allow("*", "configmaps").confined_user());
    lab.run(&as_user).fails().stderr_has("the chart app/charts/shop failed").stderr_has("forbidden");
}

#[test]
fn crds_that_are_not_there_have_to_be_included_or_declined() {
    let lab = lab();
    with_chart(&lab);
    lab.write("app/charts/shop/crds/things.yaml", Value::from(crd("<ns>.example.test")).to_string());
    lab.step("app").kustomize("helmCharts", json!([{"name": "shop", "releaseName": "one"}]));
    lab.run("-k app --enable-helm").fails().stderr_has("add `includeCRDs: true`").wrote_nothing();
    lab.step("declined")
        .kustomize("helmGlobals", json!({"chartHome": "../app/charts"}))
        .kustomize("helmCharts", json!([{"name": "shop", "releaseName": "one", "includeCRDs": false}]));
    lab.run("declined --enable-helm --load-restrictor=LoadRestrictionsNone --dry-run=server").succeeds();

    lab.step("crds").objects([crd("<ns>.example.test")]);
    lab.step("app").depends_on(["../crds"]);
    lab.run("-k app --enable-helm").succeeds().stderr_lacks("includeCRDs");
}

#[test]
fn a_kept_password_reaches_a_new_secret_and_a_checksum_follows_an_edit() {
    let lab = lab();
    with_chart(&lab);
    let logins = "{{ $pass := randAlphaNum 20 }}
{apiVersion: v1, kind: Secret, metadata: {name: server}, stringData: {pass: '{{ $pass }}', url: 'db://{{ $pass }}@{{ .Values.greeting }}'}}
{{ if eq .Values.greeting `hej` }}
---
{apiVersion: v1, kind: Secret, metadata: {name: client}, data: {pass: '{{ b64enc $pass }}'}}
{{ end }}";
    template(&lab, "logins", logins);
    let checksum = "{{ include (print .Template.BasePath `/logins.yaml`) . | sha256sum }}";
    template(
        &lab,
        "web",
        Value::from(deployment("web").set("/spec/template/metadata/annotations/sum", checksum)).to_string(),
    );
    lab.run("-k app --enable-helm").succeeds();
    lab.run("-k app --enable-helm").succeeds().wrote_nothing();
    let before = lab.get("secret/server")["data"].take();

    lab.write("app/values.yaml", "greeting: hej");
    lab.run("-k app --enable-helm").succeeds().stdout_has("deployment.apps/web configured");

    let after = lab.get("secret/server")["data"].take();
    assert_eq!([&after["pass"], &lab.get("secret/client")["data"]["pass"]], [&before["pass"]; 2]);
    assert_ne!(after["url"], before["url"]);
}

#[test]
fn a_generated_certificate_stays_and_is_refused_once_its_host_changes() {
    let lab = lab();
    with_chart(&lab);
    let tls = "{{ $tls := genSelfSignedCert `shop` nil (list (print .Values.greeting `.example.test`)) 30 }}
{apiVersion: v1, kind: Secret, metadata: {name: tls}, data: {crt: '{{ b64enc $tls.Cert }}', key: '{{ b64enc $tls.Key }}'}}";
    template(&lab, "tls", tls);
    lab.run("-k app --enable-helm").succeeds();
    lab.run("-k app --enable-helm --diff").succeeds();

    lab.write("app/values.yaml", "greeting: elsewhere");
    lab.run("-k app --enable-helm")
        .fails()
        .stderr_has("Secret <ns>/tls: the chart has changed data.crt")
        .wrote_nothing();
}

#[test]
fn a_password_stays_although_a_prefix_hides_it_from_the_charts_lookup() {
    let lab = lab();
    with_chart(&lab);
    let login = "{{ $old := (lookup `v1` `Secret` .Release.Namespace `login`).data }}
{{ if and .Release.IsUpgrade (not $old) }}{{ fail `give the old password` }}{{ end }}
{apiVersion: v1, kind: Secret, metadata: {name: login}, data: {pass: '{{ ($old).pass | default (randAlphaNum 12 | b64enc) }}'}}";
    template(&lab, "login", login);
    lab.step("dev").resource("../app").kustomize("namePrefix", "dev-");
    lab.run("-k dev --enable-helm").succeeds();

    lab.run("-k dev --enable-helm").succeeds().wrote_nothing();
}

#[test]
fn what_is_taken_over_from_the_same_release_is_no_addition() {
    let lab = lab();
    crate::support::with_chart(&lab);
    lab.write(
        "app/charts/shop/templates/account.yaml",
        "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: shop}\n",
    );
    lab.sh("helm install one app/charts/shop").succeeds();
    lab.run("app --enable-helm").succeeds();
    lab.run("app --enable-helm --delete").succeeds().stdout_has("serviceaccount/shop deleted");
}

#[test]
fn a_helm_with_no_server_dry_run_is_refused() {
    let lab = lab();
    crate::support::with_chart(&lab);
    lab.shim("helm", "echo v3.12.3+g3a31588");
    lab.run("app --enable-helm").fails().stderr_has("needs Helm 3.13 or later").wrote_nothing();
}

#[test]
fn an_error_of_kustomize_names_the_templates_and_one_in_the_values_names_their_file() {
    let lab = Lab::offline(PLUGIN);
    with_chart(&lab);
    template(&lab, "again", Value::from(configmap("one", "2")).to_string());
    let lint = || lab.run("app --enable-helm --dry-run=client").fails();
    lint().stderr_has("shop/templates/again.yaml").stderr_has("shop/templates/greeting.yaml");

    lab.write("app/values.yaml", "greeting: [");
    lint().stderr_has("app/values.yaml");
    lab.edit("app/kustomization.yaml", "\"includeCRDs\": true", "\"valuesInline\": {\"a\": 1}");
    lint().stderr_has("app/values.yaml");
}

#[test]
fn a_gateways_404_is_no_answer_to_a_lookup() {
    let lab = lab();
    with_chart(&lab);
    template(
        &lab,
        "found",
        Value::from(configmap(
            "found",
            "{{ (lookup `v1` `ConfigMap` .Release.Namespace `theirs`).data.key }}",
        ))
        .to_string(),
    );
    lab.create(configmap("theirs", "there"));
    let (proxy, has_failed) = (lab.reverse_proxy(""), std::sync::Once::new());
    proxy.handle(move |request| {
        let mut is_first = false;
        if request.path.ends_with("/theirs") {
            has_failed.call_once(|| is_first = true);
        }
        if is_first { request.reply_not_found() } else { request.forward() }
    });

    lab.run("app --enable-helm").succeeds();

    assert_eq!(lab.value("found"), "there");
}

#[test]
fn a_chart_that_looks_something_else_up_keeps_its_password() {
    let lab = lab();
    with_chart(&lab);
    let login = "{{ $dns := lookup `v1` `ConfigMap` `kube-system` `coredns` }}
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {pass: x{{ randAlphaNum 20 }} }}";
    template(&lab, "login", login);
    lab.run("app --enable-helm").succeeds();

    lab.run("app --enable-helm").succeeds().wrote_nothing();
}
